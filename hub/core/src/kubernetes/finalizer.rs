//! The finalizer that a hub puts on its custom resources.

use cluster_tracker::{Cache, Cached, Error, Projection};
use serde_json::json;

use super::Meta;

fn name(hub: &str) -> String {
    format!("clusterhub.dev/{hub}")
}

pub fn is_on(metadata: &Meta, hub: &str) -> bool {
    metadata.finalizers.contains(&name(hub))
}

/// Adds or removes the finalizer, unless that is already so. The write applies only to the object
/// as it is cached.
pub async fn set<P: Projection>(
    cache: &Cache<P>,
    object: &Cached<P>,
    metadata: &Meta,
    hub: &str,
    wanted: bool,
) -> Result<(), Error> {
    if is_on(metadata, hub) == wanted {
        return Ok(());
    }
    let ours = name(hub);
    let mut finalizers = metadata.finalizers.clone();
    if wanted {
        finalizers.push(ours);
    } else {
        finalizers.retain(|finalizer| *finalizer != ours);
    }
    let patch = json!({"metadata": {"finalizers": finalizers}});
    cache.patch_unchanged(object, patch).await?;
    Ok(())
}
