//! `cargo demo`: real clusters and a hub, with one cluster cut off and restored, and one that
//! joins through its agent.

use std::time::{Duration, Instant};

use clap::Parser;
use rustix::process::Signal;
use serde_json::json;
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Kubectl, Proxy, Sidecar, agent::Agent, fixtures::*, hub,
};

/// The hub dials the first three. It is never told where the last one is.
const STORES: [(&str, &str); 4] = [
    ("store-1", "north"),
    ("store-2", "north"),
    ("store-3", "south"),
    ("store-4", "south"),
];
const BEHIND_NAT: usize = 3;

/// Starts four real clusters and a hub, cuts one off and restores it, and stays until Ctrl-C
#[derive(Parser)]
struct Demo {
    /// Stop this long after the hub is up, such as 1m
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// The hub's address; by default a free port on loopback
    #[arg(long, default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
}

#[tokio::main]
async fn main() {
    let demo = Demo::parse();
    // Returning drops every process and folder.
    tokio::select! { () = demo.run() => {}, _ = tokio::signal::ctrl_c() => println!() }
}

impl Demo {
    async fn run(&self) {
        let binary = hub::build_for_tests();
        println!(
            "Starting a management cluster and four workload clusters (etcd and kube-apiserver \
             each)..."
        );
        let (management, stores) = tokio::join!(
            ApiServer::start(),
            futures::future::join_all(STORES.map(|_| ApiServer::start()))
        );
        let api = management.api();
        let links: Vec<Proxy> = stores[..BEHIND_NAT]
            .iter()
            .map(|store| Proxy::to(store.address))
            .collect();
        install_own(&api, &binary).await;
        for store in &stores {
            store.api().post_all(NODES, (0..3).map(node)).await;
        }
        for ((name, region), link) in STORES.iter().zip(&links) {
            register(
                &api,
                name,
                &Kubeconfig::for_go(link.address, "clusterhub"),
                json!({"region": region}),
            )
            .await;
        }
        put_set(&api, "prices", &config_maps(["prices"], "1"), json!({})).await;
        let hub = Hub::start(
            &binary,
            &Kubeconfig::of(&management.url(), "clusterhub"),
            &[
                "--listen",
                &self.listen,
                "--proxy-listen=127.0.0.1:0",
                "--tunnel-listen=127.0.0.1:0",
            ],
            &[],
        )
        .await;
        let url = &hub.url;
        let sidecar = Sidecar::start(&binary, Some(&hub.caller().await)).await;
        let kubectl = Kubectl::new(
            &Kubeconfig::for_go(links[2].address, "visitor"),
            &sidecar.caller,
        );
        let kubeconfig = hub.folder.path("kubeconfig");
        let command = hub.folder.path("clusterhub");
        std::os::unix::fs::symlink(&binary, &command).unwrap();
        println!("\n  Dashboard:  {url}");
        println!("  Try:        {command} status --server {url}");
        println!("              kubectl --kubeconfig {kubeconfig} get wlc,manifestsets\n");

        let started = Instant::now();
        let say = |text: &str| println!("{:>5.1}s  {text}", started.elapsed().as_secs_f64());
        let tell = async |index: usize, state: &str| {
            let cluster = hub.reaches(STORES[index].0, state).await;
            say(&format!(
                "{} is {state}: {}",
                STORES[index].0,
                cluster["message"].as_str().unwrap_or_default()
            ));
        };
        let delivered = async |index: usize, prices: &str| {
            stores[index]
                .api()
                .shows(
                    &format!("{CONFIG_MAPS}/prices"),
                    json!({"data": {"value": prices}}),
                )
                .await;
            say(&format!("{} has price list {prices}", STORES[index].0));
        };
        let count_nodes = async || {
            let asked = Instant::now();
            let outcome = kubectl.run(&["get", "nodes", "-o=name"]).await;
            let waited = format!("{:.1}s", asked.elapsed().as_secs_f64());
            say(&match outcome {
                Ok(nodes) => format!(
                    "kubectl got store-3's {} nodes through its sidecar in {waited}",
                    nodes.lines().count()
                ),
                Err(errors) => format!(
                    "kubectl was released after {waited}: {}",
                    errors.lines().last().unwrap_or_default()
                ),
            });
        };
        let story = async {
            for index in 0..BEHIND_NAT {
                tell(index, "Healthy").await;
                delivered(index, "1").await;
            }
            let (name, region) = STORES[BEHIND_NAT];
            say(&format!(
                "-- Joining {name}, which the hub cannot dial: its agent dials the hub."
            ));
            let args = [
                &format!("--hub-url=wss://{}", hub.tunnel_address().await),
                &format!("--label=region={region}"),
                "--allow=delivery",
            ];
            let _agent = Agent::join(&binary, &management, &stores[BEHIND_NAT], name, &args).await;
            tell(BEHIND_NAT, "Healthy").await;
            delivered(BEHIND_NAT, "1").await;
            count_nodes().await;
            say("-- Cutting off store-3: its packets now vanish.");
            links[2].set(Fault::BlackHole);
            let verdicts = async {
                tell(2, "Degraded").await;
                tell(2, "Unreachable").await;
            };
            tokio::join!(count_nodes(), verdicts);
            count_nodes().await;
            say("-- Changing the ManifestSet to price list 2.");
            put_source(&api, "prices", &config_maps(["prices"], "2")).await;
            for index in [0, 1, BEHIND_NAT] {
                delivered(index, "2").await;
            }
            let queue = hub.get("/api/v1/clusters/default/store-3").await["queue"].take();
            say(&format!(
                "store-3's work is parked: {} keys wait, and {} run",
                queue["parked"], queue["running"]
            ));
            say("-- Restoring store-3's network.");
            links[2].set(Fault::None);
            tell(2, "Healthy").await;
            delivered(2, "2").await;
            count_nodes().await;
            say("-- Stopping the hub's process.");
            hub.process.signal(Signal::STOP);
            count_nodes().await;
            say("-- Letting the hub run again.");
            hub.process.signal(Signal::CONT);
            println!("\nThe dashboard stays at {url}. Press Ctrl-C to stop.");
            std::future::pending::<()>().await;
        };
        let _ = tokio::time::timeout(self.duration.unwrap_or(Duration::MAX), story).await;
    }
}
