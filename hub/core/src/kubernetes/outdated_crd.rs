//! Notices that a CRD is older than this program. The API server then drops the fields that the CRD
//! lacks, and still reports success.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the CRD is too old to hold {field}; upgrade the chart, or apply `clusterhub crds`")]
pub struct OutdatedCrd {
    field: String,
}

/// Checks that the server kept every field that was written to `part`, such as `spec`.
pub fn check_kept(
    part: &str,
    sent: &impl Serialize,
    stored: &impl Serialize,
) -> Result<(), OutdatedCrd> {
    match dropped_field(&json!(sent), &json!(stored)) {
        Some(path) => Err(OutdatedCrd {
            field: format!("{part}.{path}"),
        }),
        None => Ok(()),
    }
}

fn dropped_field(sent: &Value, stored: &Value) -> Option<String> {
    // In a patch a null removes the field.
    let mut fields = sent
        .as_object()?
        .iter()
        .filter(|(_, value)| !value.is_null());
    fields.find_map(|(name, value)| match &stored[name] {
        Value::Null => Some(name.clone()),
        kept => Some(format!("{name}.{}", dropped_field(value, kept)?)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_was_dropped_is_named_and_one_that_was_removed_is_not() {
        let sent = json!({"agent": {"publish": ["ArgoCD"]}, "renewToken": null});
        let check = |stored: Value| check_kept("spec", &sent, &stored).map_err(|old| old.field);
        assert_eq!(check(json!({})), Err("spec.agent".into()));
        assert_eq!(
            check(json!({"agent": {}})),
            Err("spec.agent.publish".into())
        );
        assert_eq!(check(json!({"agent": {"publish": ["ArgoCD"]}})), Ok(()));
    }
}
