//! A Service that is restricted never gets a load balancer that is open to all.

use serde_json::{Value, json};
use testbed::{fixtures::*, until_eq};

use super::mirrors;
use crate::bed::*;

#[tokio::test]
async fn the_standard_annotation_restricts_a_load_balancer_unless_the_field_does() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let mut service = load_balancer("admin", "Cluster");
    service["metadata"]["annotations"] = json!({
        "service.beta.kubernetes.io/load-balancer-source-ranges": "198.51.100.0/24, 192.0.2.0/24",
    });
    bed.post(SERVICES, &service).await;
    let args = [
        "--load-balancers",
        "--load-balancer-backend-cidrs=198.18.0.0/16",
    ];
    let _hub = bed.hub(&args).await;
    let ranges = async || -> Value {
        let mirror = mirrors(&bed, SERVICES, "admin").await.pop();
        mirror.unwrap_or_default()["spec"]["loadBalancerSourceRanges"].clone()
    };
    until_eq(ranges, json!(["198.51.100.0/24", "192.0.2.0/24"])).await;

    let field = json!({"spec": {"loadBalancerSourceRanges": ["203.0.113.0/24"]}});
    bed.patch(&format!("{SERVICES}/admin"), &field).await;
    until_eq(ranges, json!(["203.0.113.0/24"])).await;
}
