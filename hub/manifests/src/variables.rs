//! Replaces the variables in an object's strings, so that no value can add a field or an object.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    json::Json,
    template::{Template, Values, Variable},
};

const KEPT_AS_WRITTEN: [&str; 2] = ["apiVersion", "kind"];

/// Gives a string's new text, or none to keep it.
type Edit<'a> = dyn FnMut(&Template) -> Result<Option<String>, String> + 'a;

/// Fails if the object would be refused in every cluster.
pub fn used_in(mut object: Json) -> Result<BTreeSet<Variable>, String> {
    let mut used = BTreeSet::new();
    edit_strings(&mut object, &mut |template| {
        used.extend(template.variables().into_iter().cloned());
        Ok(None)
    })?;
    Ok(used)
}

/// `room` is how many bytes the values may still add to the set.
pub fn substitute(object: &mut Json, values: &Values, room: &mut usize) -> Result<(), String> {
    edit_strings(object, &mut |template| {
        template.fill(values, room).map(Some)
    })
}

/// The field whose values are in base64, for a kind that has one.
pub fn encoded_field(api_version: &str, kind: &str) -> Option<&'static str> {
    match (api_version, kind) {
        ("v1", "Secret") => Some("data"),
        ("v1", "ConfigMap") => Some("binaryData"),
        _ => None,
    }
}

fn edit_strings(object: &mut Json, edit: &mut Edit) -> Result<(), String> {
    let [api_version, kind] =
        KEPT_AS_WRITTEN.map(|name| object.string_at(&[name]).unwrap_or_default());
    let encoded = encoded_field(&api_version, &kind);
    for (key, value) in object.fields().into_iter().flatten() {
        if encoded == Some(key) {
            for (key, value) in value.fields().into_iter().flatten() {
                check_key(key)?;
                edit_encoded(value, edit)?;
            }
        } else if !KEPT_AS_WRITTEN.contains(&key.as_str()) {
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
        if let Some(new) = edit_text(&text, edit)? {
            *value = Json::of(&new);
        }
        return Ok(());
    }
    for item in value.items().into_iter().flatten() {
        edit_within(item, edit)?;
    }
    for (key, field) in value.fields().into_iter().flatten() {
        check_key(key)?;
        edit_within(field, edit)?;
    }
    // Turned back into text, so that only one path is decoded at a time.
    *value = Json::of(value);
    Ok(())
}

fn edit_encoded(value: &mut Json, edit: &mut Edit) -> Result<(), String> {
    let written = value.as_string().unwrap_or_default();
    if let Some(text) = decoded(&written) {
        if let Some(new) = edit_text(&text, edit)? {
            *value = Json::of(&STANDARD.encode(new));
        }
    } else if let Some(new) = edit_text(&written, edit)? {
        // A value such as `oslo` is valid base64 too, and would arrive as three odd bytes.
        if decoded(&new).is_none() {
            return Err(
                "a variable stands where base64 belongs, and its value is not encoded text; \
                        use a Secret's stringData or a ConfigMap's data"
                    .into(),
            );
        }
        *value = Json::of(&new);
    }
    Ok(())
}

fn edit_text(text: &str, edit: &mut Edit) -> Result<Option<String>, String> {
    let template = Template::parse(text)?;
    if template.variables().is_empty() {
        return Ok(None);
    }
    edit(&template)
}

/// Like the API server, this ignores line breaks.
fn decoded(encoded: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()?).ok()
}

fn check_key(key: &str) -> Result<(), String> {
    match Template::parse(key)?.variables().first() {
        Some(variable) => Err(format!(
            "the {variable} stands in a key, and only values are replaced"
        )),
        None => Ok(()),
    }
}
