//! What callers of the proxy, the gateway and the agents' port that flood or never read do to the
//! fleet.

use std::{net::SocketAddr, path::Path, thread::available_parallelism};

use futures::{StreamExt, future::join_all};
use http_body_util::BodyExt;
use serde_json::json;
use testbed::{
    Api, Caller, Kubeconfig,
    agent::{Manifests, flood_as_a_stranger},
    fixtures::*,
    hub::gateway_flags,
    mock::{Mock, Reply, reply},
    process::Scratch,
};
use tokio::{io, net::TcpListener, task::JoinSet};

use crate::{
    bad_inputs::{empty_cluster, lags, report_growth, report_lag},
    fleet::{self, mebibytes, reach, synced},
    managed::Management,
    outside::Outside,
    report::{Report, pause},
};

/// Of each kind of caller that holds on to something.
const CROWD: usize = 200;
const SECONDS: f64 = 10.0;
const DOWNLOAD: &str = "/clusters/default/endless/api/v1/namespaces/default/pods/a/log?follow=true";

/// Tasks that end when it is dropped.
type Load = JoinSet<()>;

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, healthy) = tokio::join!(Management::new(binary), fleet::server(1));
    let api = &management.api;
    let outside = Outside::new();
    let endless = outside.run(Mock::new(endless_logs)).await;
    for (name, url) in [("healthy", healthy.url()), ("endless", endless.url())] {
        register(api, name, &Kubeconfig::of(&url, "bench"), json!({})).await;
    }
    let (source, _sending) = outside.run(endless_bytes()).await;
    let folder = Scratch::default();
    let allow = format!("--proxy-allow={source}");
    let gateway = gateway_flags(&folder);
    let mut args = vec![
        "--proxy-listen=127.0.0.1:0",
        "--tunnel-listen=127.0.0.1:0",
        &allow,
    ];
    args.extend(gateway.iter().map(String::as_str));
    let hub = management.hub(binary, &args).await;
    reach(2, async || synced(&hub).await).await;
    let rules = json!([{"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": ["*"]}]);
    let token = api.account("caller", rules).await;

    let workload = healthy.api();
    let calm = lags(&hub, &workload, SECONDS).await;
    let before = mebibytes(&hub.process, "VmRSS");
    let mut measure = async |label: &str, load: Load| {
        let loaded = lags(&hub, &workload, SECONDS).await;
        drop(load);
        report_lag(label, loaded, calm.clone(), report);
    };
    let load = load_the_proxy(hub.caller().await, source);
    measure("proxy", outside.run(load).await).await;
    let load = load_the_gateway(hub.gateway_url().await, token);
    measure("gateway", outside.run(load).await).await;
    let port = hub.tunnel_address().await;
    // The hub accepts nobody before it has a CA.
    let url = format!("--hub-url=ws://{port}");
    Manifests::join(binary, &management.server, &["unused", &url]).await;
    let load = load_the_agents_port(port);
    measure("agents' port", outside.run(load).await).await;
    report_growth("with all three", &hub, before, report);
}

fn cores() -> usize {
    available_parallelism().unwrap().get()
}

fn endless_logs(line: &str) -> Option<Reply> {
    if line.contains("/selfsubjectreviews") {
        let caller = json!({"username": "clusterhub:system:serviceaccount:default:caller"});
        return Some(reply(201, json!({"status": {"userInfo": caller}})));
    }
    if !line.contains("/log?") {
        return empty_cluster(line, "");
    }
    Some(Reply {
        repeats: true,
        ..reply(200, "x".repeat(16 << 10))
    })
}

async fn endless_bytes() -> (SocketAddr, Load) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut sending = Load::new();
    sending.spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                // Nothing may follow the proxy's own answer at once.
                pause(0.5).await;
                io::copy(&mut io::repeat(0), &mut socket).await
            });
        }
    });
    (address, sending)
}

/// A download at full speed for each core, and a crowd that reads nothing.
async fn load_the_proxy(caller: Caller, source: SocketAddr) -> Load {
    let mut load = Load::new();
    for number in 0..cores() + CROWD {
        let mut stream = caller.tunnel(&source.to_string()).await.unwrap();
        load.spawn(async move {
            if number >= cores() {
                std::future::pending::<()>().await;
            }
            io::copy(&mut stream, &mut io::sink()).await.unwrap();
        });
    }
    load
}

/// The same.
async fn load_the_gateway(url: String, token: String) -> Load {
    let open = |_: usize| {
        let caller = Api::new(&url, None).with_token(&token);
        async move {
            let answer = caller.open("GET", DOWNLOAD, None).await.unwrap();
            (answer.status() == 200).then_some(answer)
        }
    };
    let readers = join_all((0..cores()).map(open)).await;
    // Some are refused, since one caller may have only so many streams.
    let idlers = join_all((0..CROWD).map(open)).await;
    assert!(idlers.iter().flatten().count() >= CROWD / 4);
    let mut load = Load::new();
    for answer in readers {
        let pieces = answer.unwrap().into_body().into_data_stream();
        load.spawn(pieces.for_each(async |piece| drop(piece.unwrap())));
    }
    load.spawn(async move {
        let _held = idlers;
        std::future::pending().await
    });
    load
}

/// A crowd of strangers that send empty frames, and come back when they are dropped.
async fn load_the_agents_port(port: SocketAddr) -> Load {
    let mut load = Load::new();
    for _ in 0..CROWD {
        load.spawn(async move {
            loop {
                flood_as_a_stranger(port, 1 << 20).await;
            }
        });
    }
    load
}
