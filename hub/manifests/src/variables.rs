//! Replaces `${cluster.name}` and its like inside strings. Keys, `apiVersion` and `kind` are left
//! alone, and a value is never read again, so no value can add a field or an object.

use std::collections::{BTreeMap, BTreeSet};

use super::json::Json;

const KEPT_AS_WRITTEN: [&str; 2] = ["apiVersion", "kind"];

/// One WorkloadCluster's values.
pub struct Values<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub annotations: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Variable {
    #[display("name")]
    Name,
    #[display("namespace")]
    Namespace,
    #[display("label {_0}")]
    Label(String),
    #[display("annotation {_0}")]
    Annotation(String),
}

/// One `${...}` in a string.
struct Reference<'a> {
    before: &'a str,
    variable: Variable,
    default: Option<&'a str>,
    after: &'a str,
}

impl Values<'_> {
    pub fn get(&self, variable: &Variable) -> Option<&str> {
        match variable {
            Variable::Name => Some(self.name),
            Variable::Namespace => Some(self.namespace),
            Variable::Label(key) => self.labels.get(key).map(String::as_str),
            Variable::Annotation(key) => self.annotations.get(key).map(String::as_str),
        }
    }
}

impl Variable {
    fn named(name: &str) -> Option<Self> {
        match name.split_once('.')? {
            ("cluster", "name") => Some(Self::Name),
            ("cluster", "namespace") => Some(Self::Namespace),
            (_, "") => None,
            ("labels", key) => Some(Self::Label(key.into())),
            ("annotations", key) => Some(Self::Annotation(key.into())),
            _ => None,
        }
    }
}

fn first_reference(text: &str) -> Option<Reference<'_>> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    for (start, opening) in text.match_indices("${") {
        let inside = &text[start + opening.len()..];
        let rest = inside.trim_start_matches(is_in_name);
        let Some(variable) = Variable::named(&inside[..inside.len() - rest.len()]) else {
            continue;
        };
        let (default, after) = if let Some(after) = rest.strip_prefix('}') {
            (None, after)
        } else if let Some(rest) = rest.strip_prefix(":-") {
            let (default, after) = rest.split_once('}')?;
            (Some(default), after)
        } else {
            continue;
        };
        return Some(Reference {
            before: &text[..start],
            variable,
            default,
            after,
        });
    }
    None
}

/// Replaces a string.
type Edit<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

/// Edits the strings of an object that may have a variable.
fn edit_strings(object: &mut Json, edit: &mut Edit) -> Result<(), String> {
    for (key, value) in object.fields().into_iter().flatten() {
        if !KEPT_AS_WRITTEN.contains(&key.as_str()) {
            edit_within(value, edit)?;
        }
    }
    Ok(())
}

fn edit_within(value: &mut Json, edit: &mut Edit) -> Result<(), String> {
    if value.text().is_some_and(|text| !text.contains("${")) {
        return Ok(());
    }
    if let Some(text) = value.as_string() {
        *value = Json::of(&edit(&text)?);
        return Ok(());
    }
    for item in value.items().into_iter().flatten() {
        edit_within(item, edit)?;
    }
    for field in value
        .fields()
        .into_iter()
        .flat_map(|fields| fields.values_mut())
    {
        edit_within(field, edit)?;
    }
    // Turned back into text, so that only one path is decoded at a time.
    *value = Json::of(value);
    Ok(())
}

pub fn used_in(mut object: Json) -> BTreeSet<Variable> {
    let mut used = BTreeSet::new();
    // This edit never fails.
    let _ = edit_strings(&mut object, &mut |text| {
        let mut rest = text;
        while let Some(reference) = first_reference(rest) {
            used.insert(reference.variable);
            rest = reference.after;
        }
        Ok(text.into())
    });
    used
}

/// `room` is how many bytes the values may still add to the set.
pub fn substitute(object: &mut Json, values: &Values, room: &mut usize) -> Result<(), String> {
    edit_strings(object, &mut |text| {
        let mut replaced = String::new();
        let mut rest = text;
        while let Some(Reference {
            before,
            variable,
            default,
            after,
        }) = first_reference(rest)
        {
            // As in a shell, the default also replaces an empty value.
            let value = match (values.get(&variable), default) {
                (None | Some(""), Some(default)) => default,
                (Some(value), _) => value,
                (None, None) => return Err(format!("the WorkloadCluster has no {variable}")),
            };
            *room = room
                .checked_sub(value.len())
                .ok_or_else(|| format!("the {variable} makes the set too large"))?;
            replaced.extend([before, value]);
            rest = after;
        }
        Ok(replaced + rest)
    })
}
