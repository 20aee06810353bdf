//! Rollouts over three clusters, each a server of its own.

use serde_json::{Value, json};
use testbed::{Api, ApiServer, Fault, Hub, Proxy, fixtures::*};

use super::{
    WEB,
    health::{self, AVAILABLE, STUCK},
};
use crate::{bed::*, support::pooled_server};

struct Workload {
    api: Api,
    link: Proxy,
}

impl Workload {
    async fn register(bed: &Bed, name: &str, server: &ApiServer) -> Self {
        Self {
            api: server.api(),
            link: bed.register(name, server).await,
        }
    }

    async fn image(&self) -> Value {
        health::image(&self.api).await
    }

    async fn report(&self, image: &str, reason: &str) {
        health::report(&self.api, image, reason).await;
    }
}

/// The rollout of `web:1`, one cluster at a time. `a` is offline, and `b` has just been updated.
struct Rollout {
    bed: Bed,
    hub: Hub,
    a: Workload,
    b: Workload,
    c: Workload,
}

async fn begin_rollout() -> Rollout {
    let (bed, second, third) = tokio::join!(Bed::new(&[]), pooled_server(), pooled_server());
    let a = Workload::register(&bed, "a", &bed.server).await;
    let b = Workload::register(&bed, "b", &second).await;
    let c = Workload::register(&bed, "c", &third).await;
    a.link.set(Fault::Refuse);
    let hub = bed.hub(&[]).await;
    for (name, state) in [("a", "Unreachable"), ("b", "Healthy"), ("c", "Healthy")] {
        bed.status(name, json!({"state": state})).await;
    }
    let spec = json!({"rollout": {"maxUnavailable": "1%"}});
    put_set(&bed, "web", &deployment("web:1"), spec).await;
    let begun = json!({"clusters": {"selected": 3, "applied": 1, "healthy": 0, "waiting": 2}});
    bed.set_status("web", begun).await;
    Rollout { bed, hub, a, b, c }
}

#[tokio::test]
async fn a_cluster_that_is_lost_after_its_update_keeps_its_slot_and_an_offline_one_takes_none() {
    let Rollout { bed, hub, b, c, .. } = &begin_rollout().await;
    b.link.set(Fault::Refuse);
    bed.status("b", json!({"state": "Unreachable"})).await;
    settle(hub, "c").await;
    assert_eq!(c.image().await, Value::Null);

    b.link.set(Fault::None);
    b.report("web:1", AVAILABLE).await;
    c.report("web:1", AVAILABLE).await;
    let all_that_are_online = json!({"clusters": {"healthy": 2, "waiting": 1}});
    bed.set_status("web", all_that_are_online).await;
    let explained = json!({"deliveries": {
        "a": {"state": "Waiting", "message": "the cluster is Unreachable"},
    }});
    hub.shows("/api/v1/manifestsets/default/web", explained)
        .await;
}

#[tokio::test]
async fn a_failure_halts_the_rollout_for_all_until_a_new_revision_comes() {
    let Rollout {
        bed, hub, a, b, c, ..
    } = &begin_rollout().await;
    b.report("web:1", AVAILABLE).await;
    c.report("web:1", AVAILABLE).await;
    bed.set_status("web", json!({"clusters": {"healthy": 2}}))
        .await;

    put_source(bed, "web", &deployment("web:2")).await;
    b.report("web:2", STUCK).await;
    let halted = json!({
        "failures": [{"cluster": "b"}],
        "conditions": [{"type": "Stalled", "reason": "RolloutHalted"}],
    });
    bed.set_status("web", halted).await;
    a.link.set(Fault::None);
    bed.status("a", json!({"state": "Healthy"})).await;
    settle(hub, "a").await;
    assert_eq!(a.image().await, Value::Null);
    assert_eq!(c.image().await, "web:1");

    put_source(bed, "web", &deployment("web:3")).await;
    for workload in [b, a, c] {
        workload.report("web:3", AVAILABLE).await;
    }
    bed.set_status("web", condition("Ready", "Applied")).await;
    let generation = &a.api.get(WEB).await["metadata"]["generation"];
    assert_eq!(generation, 1, "it got only the newest revision");
}
