//! ManifestSets.

mod accidents;
mod applying;
mod commands;
mod health;
mod jobs;
mod links;
mod other_writers;
mod pruning;
mod rollout;
mod sources;
mod values;
mod waves;
mod yaml;

use serde_json::{Value, json};
use testbed::{ApiServer, Hub, Kubeconfig, Kubectl, Proxy, fixtures::put_set, until};

use crate::{bed::*, operator::Operator};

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

fn documents_of(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

fn kubectl(server: &ApiServer) -> Kubectl {
    Kubectl::direct(&Kubeconfig::of(&server.url(), "admin"))
}

/// Waits until the status of the set `base` has these words, and gives all of it.
async fn status_says(bed: &Bed, words: &str) -> String {
    let status = async || bed.get(&set("base")).await["status"].to_string();
    until(status, |status| status.contains(words)).await
}

/// Waits until the set `base` is `Ready` at another revision than `before`, and gives that.
async fn next_revision(bed: &Bed, before: &Value) -> Value {
    let is_next = |set: &Value| {
        let status = &set["status"];
        status["revision"] != *before && status["conditions"][0]["reason"] == "Applied"
    };
    until(async || bed.get(&set("base")).await, is_next).await["status"]["revision"].clone()
}
