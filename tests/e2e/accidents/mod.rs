//! Restores, moves, renames and typos, none of which may damage the fleet.

mod adoption;
mod confirmations;
mod histories;
mod names;
mod removal;
mod restores;
mod two_hubs;

use std::sync::Arc;

use serde_json::{Value, json};
use testbed::{ApiServer, Hub, Kubeconfig, fixtures::*, until, until_eq};

use crate::{bed::*, operator::Operator, support::*};

const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";

/// A management cluster, and one other server that plays the workload clusters.
async fn with_site(foreign_crds: &[&str]) -> (Bed, Arc<ApiServer>) {
    tokio::join!(Bed::new(foreign_crds), pooled_server())
}

/// The deletes that the hub has sent to a server as this user.
fn deletes(server: &ApiServer, user: &str) -> Vec<String> {
    let mut writes = writes(server, user);
    writes.retain(|write| write.verb == "delete");
    writes.into_iter().map(|write| write.name).collect()
}

async fn uid(api: &testbed::Api, path: &str) -> Value {
    api.shows(path, json!({})).await["metadata"]["uid"].take()
}

/// Waits for a Warning Event with this reason, and gives its note.
async fn warning(bed: &Bed, reason: &str) -> Value {
    let event = json!({"reason": reason, "type": "Warning"});
    let list = bed.shows(EVENTS, json!({"items": [event]})).await;
    let mut events = list["items"].as_array().unwrap().iter();
    events.find(|event| event["reason"] == reason).unwrap()["note"].clone()
}

/// Waits until the set `base` is stalled with these words.
async fn awaits_confirmation(bed: &Bed, words: &str) {
    let is_it = |set: &Value| {
        let mut conditions = set["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| {
            condition["type"] == "Stalled"
                && condition["reason"] == "ConfirmationRequired"
                && condition["message"].as_str().unwrap().contains(words)
        })
    };
    until(async || bed.get(&set("base")).await, is_it).await;
}

/// Four clusters with the label `site=shop`, of which `a` is the canary. The set `base` has given
/// each a ConfigMap `of-NAME`, and deletes what it leaves.
struct Shops {
    bed: Bed,
    hub: Hub,
    operator: Operator,
}

const SHOPS: [&str; 4] = ["a", "b", "c", "d"];

fn per_shop(names: &[&str], value: &str) -> String {
    config_maps(
        names
            .iter()
            .map(|name| format!("\"{name}-${{cluster.name}}\"")),
        value,
    )
}

impl Shops {
    async fn start() -> Self {
        let bed = Bed::new(&[]).await;
        for name in SHOPS {
            let labels = json!({"site": "shop", "name": name});
            register(&bed, name, &Kubeconfig::of(&bed.server.url(), name), labels).await;
        }
        let spec = json!({
            "clusterSelector": {"matchLabels": {"site": "shop"}},
            "deletionPolicy": "Delete",
            "substitute": true,
        });
        put_set(&bed, "base", &per_shop(&["of"], "1"), spec).await;
        let hub = bed.hub(&[]).await;
        bed.set_status("base", json!({"clusters": {"healthy": 4}}))
            .await;
        let operator = Operator::of(&bed);
        Self { bed, hub, operator }
    }

    /// One slot, and a first wave of the cluster `a`.
    async fn set_soak(&self, soak: Value) {
        let wave = json!({"clusterSelector": {"matchLabels": {"name": "a"}}, "soak": soak});
        let rollout = json!({"maxUnavailable": 1, "waves": [wave]});
        self.bed
            .patch(&set("base"), &json!({"spec": {"rollout": rollout}}))
            .await;
    }

    /// The clusters that have their ConfigMap `PREFIX-NAME`.
    async fn having(&self, prefix: &str) -> String {
        let mut names = String::new();
        for name in SHOPS {
            if self
                .bed
                .code("GET", &config_map(&format!("{prefix}-{name}")))
                .await
                == 200
            {
                names += name;
            }
        }
        names
    }

    async fn until_having(&self, prefix: &str, names: &str) {
        until_eq(async || self.having(prefix).await, names).await;
    }
}
