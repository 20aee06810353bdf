//! What the shipped LinkProfiles save, and what an edit to the profile of a large fleet costs.

use std::path::Path;

use serde_json::json;
use testbed::{Api, ApiServer, Hub, Kubeconfig, Proxy, fixtures::*};

use crate::{
    fleet::{self, alarms, reach, synced},
    managed::{declaration, patches},
    report::{Report, now, pause},
};

const LINKS: [&str; 3] = ["default", "satellite", "metered"];
const CLUSTERS_ON_A_LINK: usize = 20;
/// Two of the metered profile's probes, and one renewal of a watch on average.
const TRAFFIC_SECONDS: f64 = 570.0;
const LARGE_FLEET: usize = 5000;

/// A link to the server, with a Secret of this name.
async fn link(api: &Api, server: &ApiServer, name: &str) -> Proxy {
    let link = Proxy::to(server.address);
    put_secret(
        api,
        name,
        json!({"value": Kubeconfig::of(&link.url(), "bench").text()}),
    )
    .await;
    link
}

async fn management(binary: &Path) -> ApiServer {
    let management = fleet::server(0).await;
    install_own(&management.api(), binary).await;
    for name in &LINKS[1..] {
        let path = testbed::in_repository(&format!("deploy/link-profiles/{name}.yaml"));
        let profile = documents(&std::fs::read(path).unwrap()).remove(0);
        management.api().post(LINK_PROFILES, &profile).await;
    }
    management
}

pub async fn traffic(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(management(binary), fleet::server(3));
    let api = management.api();
    let mut links = Vec::new();
    for (index, name) in LINKS.into_iter().enumerate() {
        links.push(link(&api, &workload, name).await);
        let numbers = index * CLUSTERS_ON_A_LINK..(index + 1) * CLUSTERS_ON_A_LINK;
        api.post_all(CLUSTERS, numbers.map(|number| declaration(number, name)))
            .await;
    }
    let hub = Hub::start(binary, &Kubeconfig::of(&management.url(), "hub"), &[], &[]).await;
    reach(LINKS.len() * CLUSTERS_ON_A_LINK, async || {
        synced(&hub).await
    })
    .await;
    pause(10.0).await;
    let before: Vec<usize> = links.iter().map(Proxy::bytes).collect();
    pause(TRAFFIC_SECONDS).await;
    let a_day = |(link, before): (&Proxy, usize)| {
        let each = (link.bytes() - before) as f64 / CLUSTERS_ON_A_LINK as f64;
        each / TRAFFIC_SECONDS * 86_400.0 / 1e6
    };
    let megabytes: Vec<(&str, f64)> = LINKS
        .into_iter()
        .zip(links.iter().zip(before).map(a_day))
        .collect();
    report.compare(
        "traffic of an idle cluster, without TCP and IP headers",
        &megabytes,
        "MB a day",
        None,
    );
}

pub async fn edit(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(management(binary), fleet::server(1));
    let api = management.api();
    let link = link(&api, &workload, "satellite").await;
    api.post_all(
        CLUSTERS,
        (0..LARGE_FLEET).map(|number| declaration(number, "satellite")),
    )
    .await;
    // The limit is raised only to shorten the start.
    let kubeconfig = Kubeconfig::of(&management.url(), "hub");
    let hub = Hub::start(binary, &kubeconfig, &["--kube-api-qps=1000"], &[]).await;
    reach(LARGE_FLEET, async || synced(&hub).await).await;
    let mut writes = 0;
    // Until only heartbeats are left.
    while patches(&hub).await > writes + 2 {
        writes = patches(&hub).await;
        pause(5.0).await;
    }
    for route in ["availability", "timeline"] {
        let asked = now();
        hub.get(&format!("/api/v1/{route}")).await;
        report.one(
            &format!("the {route} of 5,000 clusters"),
            (now() - asked) * 1e3,
            "ms",
            None,
        );
    }

    let writes = patches(&hub).await;
    let dials = link.dials().len();
    let alarmed = || alarms(&hub, "Degraded") + alarms(&hub, "Unreachable");
    let alarms_before = alarmed();
    // A new keepalive needs a new connection, so no edit costs more.
    let spec = json!({
        "health": {"keepaliveInterval": "20s"},
        "expectedOffline": [{"from": "00:00", "to": "24:00"}],
    });
    let edited = now();
    api.patch(
        &format!("{LINK_PROFILES}/satellite"),
        &json!({"spec": spec}),
    )
    .await;
    reach(LARGE_FLEET, async || link.dials().len() - dials).await;
    pause(5.0).await;
    let took = now() - edited;
    let redials = &link.dials()[dials..];
    let in_a_second = |(first, at): (usize, &tokio::time::Instant)| {
        redials[first..].partition_point(|later| (*later - *at).as_secs() < 1)
    };
    let busiest = redials.iter().enumerate().map(in_a_second).max().unwrap();
    report.one(
        "an edit has reached 5,000 clusters after",
        took - 5.0,
        "s",
        None,
    );
    report.one("most dials in a second", busiest as f64, "", None);
    let each = redials.len() as f64 / LARGE_FLEET as f64;
    report.one(
        "dials for each cluster",
        each,
        "",
        Some(("one", each < 1.01)),
    );
    let raised = alarmed() - alarms_before;
    report.one(
        "clusters that it made Degraded or Unreachable",
        raised,
        "",
        Some(("none", raised == 0.0)),
    );
    let written = (patches(&hub).await - writes) as f64;
    report.one(
        "writes to the management cluster",
        written,
        "",
        Some(("only heartbeats", written <= took / 5.0 + 2.0)),
    );
}
