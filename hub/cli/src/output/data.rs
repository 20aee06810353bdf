//! JSON and YAML that read back unchanged, and hold no character that a terminal would act on.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::is_unsafe;

pub fn json(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(escaped(&serde_json::to_string_pretty(value)?) + "\n")
}

pub fn yaml(value: &Value) -> anyhow::Result<String> {
    // A key cannot be made to take quotes, but a line of JSON is YAML too.
    let text = match value {
        _ if !has_key_to_escape(value) => serde_saphyr::to_string(&Quoting(value))?,
        Value::Array(items) => items.iter().map(|item| format!("- {item}\n")).collect(),
        _ => format!("{value}\n"),
    };
    Ok(escaped(&text))
}

/// Besides the unsafe characters, those that YAML forbids or takes for a line break.
fn needs_escape(c: char) -> bool {
    let is_special = matches!(
        c,
        '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    );
    is_special || (is_unsafe(c) && c != '\n')
}

/// Right only if those characters stand in double quotes.
fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, found) in text.match_indices(needs_escape) {
        escaped += &text[copied..start];
        escaped.extend(found.chars().map(|c| format!("\\u{:04x}", u32::from(c))));
        copied = start + found.len();
    }
    escaped + &text[copied..]
}

fn has_key_to_escape(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_key_to_escape),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, value)| key.contains(needs_escape) || has_key_to_escape(value)),
        _ => false,
    }
}

/// Puts the strings that need an escape into double quotes.
struct Quoting<'a>(&'a Value);

impl Serialize for Quoting<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(needs_escape) => DoubleQuoted(text).serialize(out),
            Value::Array(items) => out.collect_seq(items.iter().map(Quoting)),
            Value::Object(fields) => {
                out.collect_map(fields.iter().map(|(key, value)| (key, Quoting(value))))
            }
            other => other.serialize(out),
        }
    }
}
