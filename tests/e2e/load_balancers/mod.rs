//! Load balancers. The one server holds both the workload Services and their mirrors.

mod lifecycle;
mod source_ranges;
mod writes;

use serde_json::Value;

use crate::bed::*;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

#[derive(Clone, Debug, PartialEq)]
struct Backend {
    address: String,
    ready: bool,
}

/// What the hub has made in a collection for the cluster `a`.
async fn all_mirrors(bed: &Bed, collection: &str) -> Vec<Value> {
    let path = format!("{collection}?labelSelector=clusterhub.dev/cluster%3Da");
    bed.items(&path).await
}

/// What the hub has made in a collection for one Service.
async fn mirrors(bed: &Bed, collection: &str, service: &str) -> Vec<Value> {
    let service = format!("default/{service}");
    let mut all = all_mirrors(bed, collection).await;
    all.retain(|object| object["metadata"]["annotations"]["clusterhub.dev/service"] == service);
    all
}

async fn backends(bed: &Bed, service: &str) -> Vec<Backend> {
    let mut backends = Vec::new();
    for slice in mirrors(bed, SLICES, service).await {
        for endpoint in slice["endpoints"].as_array().unwrap() {
            backends.push(Backend {
                address: endpoint["addresses"][0].as_str().unwrap().into(),
                ready: endpoint["conditions"]["ready"] == true,
            });
        }
    }
    backends
}
