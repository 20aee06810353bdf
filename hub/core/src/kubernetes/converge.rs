//! Makes one object what it should be, with no write if it already is.

use cluster_tracker::{Cache, Cached, Error, ObjectKey, Projection};
use serde::Serialize;
use serde_json::{Value, json};

/// A projection that holds exactly the fields that the hub manages, and so can be written back.
pub trait Managed: Projection + Serialize {
    const KIND: &'static str;
}

/// Creates, patches or deletes. A patch and a delete apply only to the object as it is cached.
/// `wanted` has the projection's fields, and need not have its form.
pub async fn converge<P: Managed + PartialEq<W>, W: Serialize>(
    cache: &Cache<P>,
    key: &ObjectKey,
    existing: Option<&Cached<P>>,
    wanted: Option<&W>,
) -> Result<(), Error> {
    match (existing, wanted) {
        (None, Some(wanted)) => {
            let mut object = serde_json::to_value(wanted)?;
            object["apiVersion"] = json!(cache.source().api_version());
            object["kind"] = json!(P::KIND);
            object["metadata"]["name"] = json!(key.name());
            cache.create(key.namespace(), &object).await?;
        }
        (Some(existing), Some(wanted)) if **existing != *wanted => {
            let old = serde_json::to_value(&**existing)?;
            let patch = difference(&old, serde_json::to_value(wanted)?);
            cache.patch_unchanged(existing, patch).await?;
        }
        (Some(existing), None) => cache.delete(existing).await?,
        _ => {}
    }
    Ok(())
}

/// The JSON merge patch from `old` to `new`.
fn difference(old: &Value, new: Value) -> Value {
    let (old, new) = match (old, new) {
        (Value::Object(old), Value::Object(new)) => (old, new),
        (_, new) => return new,
    };
    let mut patch = serde_json::Map::new();
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        patch.insert(key.clone(), Value::Null);
    }
    for (key, value) in new {
        let old_value = old.get(&key);
        if old_value != Some(&value) {
            patch.insert(key, difference(old_value.unwrap_or(&Value::Null), value));
        }
    }
    patch.into()
}
