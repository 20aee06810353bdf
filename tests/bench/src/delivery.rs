//! ManifestSets over bad links.

use std::{path::Path, time::Duration};

use serde_json::json;
use testbed::{ApiServer, Fault, Hub, Kubeconfig, Kubectl, Proxy, fixtures::*};

use crate::{
    features::managing,
    fleet,
    report::{Report, now, pause},
};

const ONE_WAY: Duration = Duration::from_millis(100);

/// A hub at its defaults, with the healthy cluster `a` behind this link.
pub async fn hub_of(binary: &Path, management: &ApiServer, link: &Proxy) -> Hub {
    let hub = managing(binary, management, &[]).await;
    register(
        &management.api(),
        "a",
        &Kubeconfig::of(&link.url(), "bench"),
        json!({}),
    )
    .await;
    hub.reaches("a", "Healthy").await;
    hub
}

/// Runs `work` while the link's connections are reset at this interval.
pub async fn with_resets<T>(link: &Proxy, seconds: f64, work: impl Future<Output = T>) -> T {
    let resets = async {
        loop {
            pause(seconds).await;
            link.reset_open_connections();
        }
    };
    tokio::select! {
        done = work => done,
        never = resets => never,
    }
}

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(fleet::server(0), fleet::server(0));
    let api = management.api();
    let link = Proxy::to(workload.address);
    link.set(Fault::Delay(ONE_WAY));
    let _hub = hub_of(binary, &management, &link).await;
    let objects = |prefix: &str, count: usize| {
        config_maps((0..count).map(|number| format!("{prefix}-{number}")), "1")
    };
    let deliver = async |name: &str, count: usize| {
        let started = now();
        put_set(&api, name, &objects(name, count), json!({})).await;
        api.shows(
            &format!("{SETS}/{name}"),
            json!({"status": {"clusters": {"applied": 1}}}),
        )
        .await;
        now() - started
    };

    let kubectl = Kubectl::direct(&Kubeconfig::of(&link.url(), "bench"));
    // This fills its caches of discovery and schemas.
    kubectl
        .apply_server_side(&objects("warm", 1), "default")
        .await
        .unwrap();
    let started = now();
    kubectl
        .apply_server_side(&objects("kubectl", 300), "default")
        .await
        .unwrap();
    let theirs = now() - started;
    let ours = deliver("hub", 300).await;
    report.compare(
        "300 new ConfigMaps over 200 ms round trips",
        &[("hub", ours), ("kubectl apply --server-side", theirs)],
        "s",
        Some(("a third of kubectl's time", ours <= theirs / 3.0)),
    );

    let interrupted = with_resets(&link, 10.0, deliver("reset", 600)).await;
    report.one(
        "600 over the same link, reset every 10 s",
        interrupted,
        "s",
        None,
    );
}
