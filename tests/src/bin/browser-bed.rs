//! A hub with sign-in and real clusters, for the browser test.
//!
//! `browser-bed N` prints `{"url", "token"}`, obeys the lines `cut REGION`, `refuse REGION` and
//! `restore REGION`, and ends with its input.

use futures::StreamExt;
use serde_json::json;
use testbed::{ApiServer, Fault, Hub, Kubeconfig, Proxy, fixtures::*, hub};

const REGIONS: [&str; 6] = ["north", "south", "east", "west", "central", "islands"];

#[tokio::main]
async fn main() {
    let size: usize = std::env::args()
        .nth(1)
        .and_then(|size| size.parse().ok())
        .expect("the number of clusters");
    let binary = hub::build();
    let server = ApiServer::start().await;
    let api = server.api();
    let links: Vec<Proxy> = (0..size).map(|_| Proxy::to(server.address)).collect();
    install_own(&api, &binary).await;
    install_foreign(&api, "machines.cluster.x-k8s.io").await;
    api.post_all(NODES, (0..3).map(node)).await;
    let hostile = json!({"status": {"nodeInfo": {"kubeletVersion": "<img src=x>"}}});
    api.patch(&format!("{NODES}/node-2/status"), &hostile).await;
    let add = async |(number, link): (usize, &Proxy)| {
        let labels =
            json!({"region": REGIONS[number % REGIONS.len()], "store": number.to_string()});
        register(
            &api,
            &format!("store-{number}"),
            &Kubeconfig::of(&link.url(), "hub"),
            labels,
        )
        .await;
    };
    futures::stream::iter(links.iter().enumerate())
        .for_each_concurrent(8, add)
        .await;
    capi_machine(&api, "store-1", 0).await;
    put_set(
        &api,
        "prices",
        &config_maps(["prices"], "1"),
        json!({"clusterSelector": {"matchLabels": {"store": "1"}}}),
    )
    .await;
    let token = api
        .account(
            "on-call",
            json!([
                {"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": ["list", "patch"]},
            ]),
        )
        .await;
    let hub = Hub::start(
        &binary,
        &Kubeconfig::of(&server.url(), "hub"),
        &[
            "--auth=kubernetes",
            "--backoff-max=5s",
            "--proxy-listen=127.0.0.1:0",
        ],
        &[],
    )
    .await;
    println!("{}", json!({"url": hub.url, "token": token}));

    for line in std::io::stdin().lines().map_while(Result::ok) {
        let (fault, region) = match line.split_once(' ') {
            Some(("cut", region)) => (Fault::BlackHole, region),
            Some(("refuse", region)) => (Fault::Refuse, region),
            Some(("restore", region)) => (Fault::None, region),
            Some(("call", number)) => {
                let link = &links[number.parse::<usize>().unwrap()];
                hub.caller().await.refusal(&link.address.to_string()).await;
                continue;
            }
            _ => return,
        };
        for (link, at) in links.iter().zip(REGIONS.iter().cycle()) {
            if *at == region {
                link.set(fault);
            }
        }
    }
}
