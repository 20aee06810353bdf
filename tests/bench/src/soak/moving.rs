//! What a move of the soak's fleet to a new management cluster must keep.

use serde_json::{Value, json};
use testbed::{Api, Hub, fixtures::*, until};

pub struct Kept {
    /// Parts of each collection, by its path.
    objects: Vec<(&'static str, Value)>,
    /// The query for a range that ended before the move.
    range: String,
    availability: Vec<Value>,
}

impl Kept {
    pub async fn of(api: &Api, hub: &Hub) -> Self {
        let mut objects = Vec::new();
        for collection in [CLUSTERS, SETS, LINK_PROFILES, SECRETS, CONFIG_MAPS] {
            let lasting = |object: &Value| {
                let metadata = &object["metadata"];
                json!({
                    "metadata": {"name": metadata["name"], "labels": metadata["labels"]},
                    "spec": object["spec"],
                    "status": {"revisions": object["status"]["revisions"]},
                })
            };
            let items = api.items(collection).await;
            objects.push((collection, items.iter().map(lasting).collect()));
        }
        // Both ends are fixed, so that the same outages are in the range after the move.
        let until = jiff::Timestamp::now();
        let since = until - jiff::SignedDuration::from_hours(24);
        let range = format!("since={since:.0}&until={until:.0}");
        Self {
            objects,
            availability: availability(hub, &range).await,
            range,
        }
    }

    pub async fn assert_is_in(&self, api: &Api, hub: &Hub) {
        for (collection, items) in &self.objects {
            api.shows(collection, json!({"items": items})).await;
        }
        let changed = async || {
            let now = availability(hub, &self.range).await;
            let before = self.availability.iter();
            let changed = before.filter(|cluster| !now.contains(cluster));
            let with_present = |before: &Value| {
                let now = now.iter().find(|now| now["name"] == before["name"]);
                json!({"before": before, "now": now})
            };
            changed.map(with_present).collect::<Vec<Value>>()
        };
        until(changed, Vec::is_empty).await;
    }
}

/// Each cluster's outages and downtime.
async fn availability(hub: &Hub, range: &str) -> Vec<Value> {
    let all = hub.items(&format!("/api/v1/availability?{range}")).await;
    let figures = |cluster: &Value| json!({"name": cluster["name"], "outages": cluster["outages"], "downSeconds": cluster["downSeconds"]});
    all.iter().map(figures).collect()
}
