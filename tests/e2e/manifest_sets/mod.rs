//! ManifestSets.

mod applying;
mod pruning;
mod rollout;
mod sources;

use serde_json::{Value, json};
use testbed::{Hub, Proxy, fixtures::put_set};

use crate::bed::*;

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

/// A hub that has applied the set `base` to its one cluster, `a`.
struct Delivered {
    bed: Bed,
    link: Proxy,
    hub: Hub,
}

async fn deliver(manifests: &str, spec: Value) -> Delivered {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    put_set(&bed, "base", manifests, spec).await;
    let hub = bed.hub(&[]).await;
    bed.set_status("base", applied_once()).await;
    Delivered { bed, link, hub }
}

fn applied_once() -> Value {
    json!({"clusters": {"selected": 1, "applied": 1}})
}

/// What a ConfigMap of `fixtures::config_maps` holds.
fn value(value: &str) -> Value {
    json!({"data": {"value": value}})
}
