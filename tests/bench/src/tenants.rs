//! What a list costs a caller who has rights in only a few of many namespaces.

use std::path::Path;

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use testbed::Api;

use crate::{
    features::managing,
    fleet::{self, name, reach},
    managed::declaration,
    report::{Report, now, pause, percentile},
};

const NAMESPACES: usize = 1000;
const TENANTS: usize = 5;
/// Longer than a refusal counts as new.
const SECONDS_BETWEEN_ROUNDS: f64 = 11.0;
const ROUNDS: usize = 5;

pub async fn run(binary: &Path, report: &mut Report) {
    let server = fleet::server(0).await;
    let api = server.api();
    let hub = managing(binary, &server, &["--auth=kubernetes"]).await;
    let declare = async |number: usize| {
        let namespace = name(number);
        api.namespace(&namespace).await;
        let path = format!("/apis/clusterhub.dev/v1alpha1/namespaces/{namespace}/workloadclusters");
        api.post(&path, &declaration(number, "absent")).await;
    };
    stream::iter(0..NAMESPACES)
        .for_each_concurrent(8, declare)
        .await;
    let rules = json!([{"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": ["list"]}]);
    let administrator = hub.with_token(&api.account("viewer", rules).await);
    let mut tenants = Vec::new();
    for number in 0..=TENANTS {
        let account = format!("tenant-{number}");
        tenants.push(hub.with_token(&api.account(&account, json!([])).await));
        for namespace in [number, NAMESPACES - 1 - number] {
            api.bind(&account, "viewer", &name(namespace)).await;
        }
    }
    reach(NAMESPACES, async || {
        administrator.items("/api/v1/clusters").await.len()
    })
    .await;
    // The hub writes the statuses meanwhile.
    pause(20.0).await;

    let alone = time_a_list(&tenants[0], 2).await;
    let together = join_all(tenants[1..].iter().map(|tenant| time_a_list(tenant, 2))).await;
    let together = percentile(together, 100);
    report.compare(
        "the first list of a caller with rights in 2 of 1,000 namespaces",
        &[("the last of five at once", together), ("alone", alone)],
        "ms",
        Some(("1.5 × alone", together <= 1.5 * alone)),
    );

    let mut of_tenants = Vec::new();
    let mut of_administrator = Vec::new();
    for _ in 0..ROUNDS {
        pause(SECONDS_BETWEEN_ROUNDS).await;
        for tenant in &tenants {
            of_tenants.push(time_a_list(tenant, 2).await);
            of_administrator.push(time_a_list(&administrator, NAMESPACES).await);
        }
    }
    let [tenant, all] = [of_tenants, of_administrator].map(|times| percentile(times, 100));
    report.compare(
        "a later list, worst of 30",
        &[("such a caller", tenant), ("an administrator", all)],
        "ms",
        Some(("2 × an administrator's", tenant <= 2.0 * all)),
    );
}

/// In milliseconds. The caller's parsing is left out, since it would flatter the short list.
async fn time_a_list(caller: &Api, expected: usize) -> f64 {
    let started = now();
    let response = caller.open("GET", "/api/v1/clusters", None).await.unwrap();
    let body = response.into_body().collect_bytes().await.unwrap();
    let took = (now() - started) * 1e3;
    let list: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(list["items"].as_array().unwrap().len(), expected);
    took
}
