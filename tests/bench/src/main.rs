//! `cargo bench-fleet`: measures the hub on real API servers, beside its peers.

mod add_ons;
mod agents;
mod bad_callers;
mod bad_inputs;
mod baseline;
mod caching_front;
mod callers;
mod contender;
mod controllers;
mod delivery;
mod detection;
mod features;
mod fleet;
mod footprint;
mod fronted_fleet;
mod gateway;
mod go;
mod greedy_namespace;
mod installed;
mod isolation;
mod large_fleet;
mod managed;
mod many_sets;
mod outside;
mod partitions;
mod peers;
mod profiles;
mod projected_node;
mod relay;
mod report;
mod restart;
mod returns;
mod rolling_restart;
mod scale;
mod sidecar;
mod soak;
mod steady;
mod tenants;
mod tunnels;
mod unowned;

use std::{
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::{Parser, ValueEnum};
use controllers::{Choice, Work};
use futures::FutureExt;
use installed::Installed;
use report::Report;

/// The Rust peers run in this program, and get the allocator that the hub has.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Measures the hub on real API servers; without a scenario, all but the soak
#[derive(Parser)]
struct Bench {
    scenarios: Vec<Scenario>,
    /// Where to write results.json, results.md and the plots
    #[arg(long, default_value = "target/bench-fleet")]
    out: PathBuf,
    /// A `clusterhub` binary to measure, such as an earlier release; by default this one is built
    #[arg(long)]
    hub: Option<PathBuf>,
    /// An `argocd` binary, as its releases publish; without one, a full run leaves Argo CD out
    #[arg(long, required_if_eq_any([("scenarios", "argocd"), ("scenarios", "argocd-closing-time")]))]
    argocd: Option<PathBuf>,
    /// Only these trials of a real controller, separated by commas
    #[arg(long, value_delimiter = ',')]
    trials: Vec<String>,
    /// The soak's seed
    #[arg(long, default_value = "1")]
    seed: u64,
    /// How long the soak causes faults
    #[arg(long, default_value = "60m", value_parser = humantime::parse_duration)]
    duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    /// 10 clusters, some black-holed, beside stock kube-rs
    Isolation,
    /// The same with 1,000 clusters of 40 objects, beside every peer
    IsolationLarge,
    /// How soon a silent failure and a recovery are noticed
    Detection,
    /// A new Cluster API cluster while others are black-holed
    Discovery,
    /// 10,000 clusters with a management cluster: memory, and an outage of 9,000
    LargeFleet,
    /// A restart with 10,000 clusters, beside a standalone start
    Restart,
    /// How soon a cluster is back among 9,000 dead ones
    Returns,
    /// What a replica holds for 100,000 clusters that it does not own
    Unowned,
    /// How long one of 1,000 clusters goes unobserved while both replicas are replaced
    RollingRestart,
    /// 30 ManifestSets on 300 clusters
    ManySets,
    /// Costly manifests, kubeconfigs, watches and caches that are within the limits
    BadInputs,
    /// Callers of the proxy, the gateway and the agents' port that flood or never read
    BadCallers,
    /// Lists by callers who have rights in 2 of 1,000 namespaces
    Tenants,
    /// One namespace that uses every stated limit to the full, beside another
    GreedyNamespace,
    /// A new node's HostEndpoint behind a backlog
    HostEndpoints,
    /// A ManifestSet change while some clusters are black-holed
    Manifests,
    /// 300 objects over a long link, beside kubectl
    Delivery,
    /// Four real add-ons from install to uninstall, the largest over a bad link
    AddOns,
    /// `clusterhub check` on 100 contexts
    Check,
    /// 1,000 clusters, half of them dead, from a cold start
    Startup,
    /// 1,000 clusters of 100 nodes
    Memory,
    /// CPU for each node heartbeat
    Storm,
    /// 1,000 clusters: idle, returning at once, and with the hub starved of CPU
    Steady,
    /// 5,000 clusters, REST under load, and one cluster of 5,000 nodes
    Scale,
    /// Real Flux under a black hole, a frozen etcd and a failing hub, and when clusters return
    Flux,
    /// The same with real Cluster API
    ClusterApi,
    /// The same with real Argo CD; needs --argocd, and redis-server
    Argocd,
    /// Real Flux while 270 of 300 clusters go dark at once, and when they return
    FluxClosingTime,
    /// The same with real Argo CD
    ArgocdClosingTime,
    /// How soon the proxy releases and readmits callers, and a client-go informer through it
    Callers,
    /// What a dead hub costs a sidecar's callers, and the sidecar's memory
    Sidecar,
    /// The proxy's latency, CPU and memory, beside squid and tinyproxy
    Relay,
    /// The gateway's latency and CPU, beside kubectl proxy
    Gateway,
    /// `clusterhub get` on 1,000 contexts, beside xargs and kubectl
    Get,
    /// The same through the gateway
    GetThroughGateway,
    /// An idle cluster's traffic under each shipped LinkProfile
    ProfileTraffic,
    /// An edit to the LinkProfile of 5,000 clusters
    ProfileEdit,
    /// The memory of 1,000 agents and their tunnels, and their return to a restarted hub
    Agents,
    /// A large list through a tunnel, beside a direct one
    TunnelList,
    /// An idle tunnel's traffic, beside a direct connection's
    TunnelTraffic,
    /// Random faults against the whole product
    Soak,
}

#[tokio::main]
async fn main() -> ExitCode {
    if let [mode, name, work, kubeconfig] = &std::env::args().skip(1).collect::<Vec<_>>()[..]
        && mode == peers::MODE
    {
        peers::run(name, work, kubeconfig).await;
        return ExitCode::SUCCESS;
    }
    let mut bench = Bench::parse();
    if bench.scenarios.is_empty() {
        bench.scenarios = Scenario::value_variants()
            .iter()
            .copied()
            .filter(|scenario| *scenario != Scenario::Soak)
            .filter(|scenario| {
                !matches!(scenario, Scenario::Argocd | Scenario::ArgocdClosingTime)
                    || bench.argocd.is_some()
            })
            .collect();
    }
    let maximum = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let hub = Installed::copy_of(&bench.hub.take().unwrap_or_else(testbed::hub::build));
    let mut report = Report::new(&bench.out);
    for (number, scenario) in bench.scenarios.iter().enumerate() {
        let report = report.start(
            scenario.to_possible_value().unwrap().get_name(),
            number + 1,
            bench.scenarios.len(),
        );
        // One scenario that fails should not cost the hour that the others take.
        let measured = AssertUnwindSafe(bench.measure(*scenario, &hub.binary, report));
        if measured.catch_unwind().await.is_err() {
            report.one("failed checks", 1.0, "", Some(("none", false)));
        }
        if fleet::is_this_program_busy().await {
            eprintln!("this scenario has left work running, which would distort later figures");
            drop(hub);
            // A return would wait for that work.
            std::process::exit(1);
        }
    }
    println!("\n{}\nWritten to {}", report.table(), bench.out.display());
    match report.missed_targets() {
        0 => ExitCode::SUCCESS,
        missed => {
            eprintln!("targets missed: {missed}");
            ExitCode::FAILURE
        }
    }
}

impl Bench {
    async fn measure(&self, scenario: Scenario, hub: &Path, report: &mut Report) {
        let choice = Choice {
            hub,
            work: Work::Trials(&self.trials),
        };
        let closing_times = [300, 30].map(|clusters| Choice {
            hub,
            work: Work::ClosingTime(clusters),
        });
        match scenario {
            Scenario::Isolation => isolation::small(report).await,
            Scenario::IsolationLarge => isolation::large(report).await,
            Scenario::Detection => detection::run(hub, report).await,
            Scenario::Discovery => features::discovery(hub, report).await,
            Scenario::LargeFleet => large_fleet::run(hub, report).await,
            Scenario::Restart => restart::run(hub, report).await,
            Scenario::Returns => returns::run(hub, report).await,
            Scenario::Unowned => unowned::run(hub, report).await,
            Scenario::RollingRestart => rolling_restart::run(hub, report).await,
            Scenario::ManySets => many_sets::run(hub, report).await,
            Scenario::BadInputs => bad_inputs::run(hub, report).await,
            Scenario::BadCallers => bad_callers::run(hub, report).await,
            Scenario::GreedyNamespace => greedy_namespace::run(hub, report).await,
            Scenario::Tenants => tenants::run(hub, report).await,
            Scenario::HostEndpoints => features::host_endpoints(hub, report).await,
            Scenario::Manifests => features::manifests(hub, report).await,
            Scenario::Delivery => delivery::run(hub, report).await,
            Scenario::AddOns => add_ons::run(hub, report).await,
            Scenario::Check => features::check(hub, report).await,
            Scenario::Startup => footprint::startup(hub, report).await,
            Scenario::Memory => footprint::memory(hub, report).await,
            Scenario::Storm => footprint::storm(hub, report).await,
            Scenario::Steady => steady::run(hub, report).await,
            Scenario::Scale => scale::run(hub, report).await,
            Scenario::Flux => controllers::flux::run(choice, report).await,
            Scenario::Argocd => {
                controllers::argocd::run(self.argocd.as_deref(), choice, report).await
            }
            Scenario::FluxClosingTime => {
                for choice in closing_times {
                    controllers::flux::run(choice, report).await;
                }
            }
            Scenario::ArgocdClosingTime => {
                for choice in closing_times {
                    controllers::argocd::run(self.argocd.as_deref(), choice, report).await;
                }
            }
            Scenario::ClusterApi => controllers::cluster_api::run(choice, report).await,
            Scenario::Callers => callers::run(hub, report).await,
            Scenario::Sidecar => sidecar::run(hub, report).await,
            Scenario::Relay => relay::run(hub, report).await,
            Scenario::Gateway => gateway::latency(hub, report).await,
            Scenario::Get => gateway::get_directly(hub, report).await,
            Scenario::GetThroughGateway => gateway::get_through_gateway(hub, report).await,
            Scenario::ProfileTraffic => profiles::traffic(hub, report).await,
            Scenario::ProfileEdit => profiles::edit(hub, report).await,
            Scenario::Agents => agents::run(hub, report).await,
            Scenario::TunnelList => tunnels::large_list(hub, report).await,
            Scenario::TunnelTraffic => tunnels::idle_traffic(hub, report).await,
            Scenario::Soak => soak::run(hub, self.seed, self.duration, report).await,
        }
    }
}
