//! How soon one cluster is back among 9,000 dead ones, when something says that it may be.

use std::path::Path;

use serde_json::json;
use testbed::{Fault, Hub, Kubeconfig, Proxy, agent::Agent, fixtures::register, until};

use crate::{
    fleet::{self, reach},
    fronted_fleet::FrontedFleet,
    managed::Management,
    report::{Report, now, pause, percentile},
};

const FLEET: usize = 10_000;
const ROUNDS: usize = 3;
/// Seconds. By then the cluster's first trial has failed, or waits in the queue.
const DOWN_FOR: f64 = 3.0;

struct Bed {
    hub: Hub,
    /// The way to the cluster `direct`.
    link: Proxy,
    /// That of the cluster `joined`.
    agent: Agent,
}

#[derive(Clone, Copy)]
enum Cue {
    Probe,
    Caller,
    Agent,
}

const CUES: [(Cue, &str); 3] = [
    (Cue::Probe, "`clusterhub probe`"),
    (Cue::Caller, "a caller of the proxy"),
    (Cue::Agent, "an agent that starts"),
];

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(Management::new(binary), fleet::server(1));
    let ports = ["--proxy-listen=127.0.0.1:0", "--tunnel-listen=127.0.0.1:0"];
    let hub = management.hub(binary, &ports).await;
    let url = format!("--hub-url=wss://{}", hub.tunnel_address().await);
    let link = Proxy::to(workload.address);
    let kubeconfig = Kubeconfig::of(&link.url(), "bench");
    register(&management.api, "direct", &kubeconfig, json!({})).await;
    let agent = Agent::join(binary, &management.server, &workload, "joined", &[&url]).await;
    let mut bed = Bed { hub, link, agent };
    reach(2, async || fleet::synced(&bed.hub).await).await;
    let among_none = bed.time_each_cue().await;

    let fleet = FrontedFleet::new(FLEET).await;
    fleet.set_dark(true);
    let mut registered = 0;
    let mut among_dead = Vec::new();
    for dead in [fleet.nine_tenths() / 10, fleet.nine_tenths()] {
        management
            .register(registered..dead, |number| fleet.url(number))
            .await;
        registered = dead;
        let summary = async || bed.hub.get("/api/v1/summary").await;
        reach(dead, async || {
            summary().await["states"]["Unreachable"].as_u64().unwrap() as usize
        })
        .await;
        among_dead.push(bed.time_each_cue().await);
    }
    for (index, (_, cue)) in CUES.iter().enumerate() {
        let values = [
            ("among 9,000 dead", among_dead[1][index]),
            ("among 900", among_dead[0][index]),
            ("among none", among_none[index]),
        ];
        let is_met = values[0].1 <= 1.5 * among_none[index] + 250.0;
        let measure = format!("{cue} has a cluster back, worst of {ROUNDS}");
        report.compare(&measure, &values, "ms", Some(("1.5 x + 250 ms", is_met)));
    }
}

impl Bed {
    /// The worst milliseconds for each of [`CUES`].
    async fn time_each_cue(&mut self) -> Vec<f64> {
        let mut worst = Vec::new();
        for (cue, _) in CUES {
            let mut times = Vec::new();
            for _ in 0..ROUNDS {
                times.push(self.time_a_return(cue).await * 1e3);
            }
            worst.push(percentile(times, 100));
        }
        worst
    }

    async fn time_a_return(&mut self, cue: Cue) -> f64 {
        let cluster = if let Cue::Agent = cue {
            self.agent.kill().await;
            "joined"
        } else {
            self.link.set(Fault::Refuse);
            "direct"
        };
        // The hub would otherwise give an agent some time to come back.
        self.hub.act(cluster, "probe").await;
        self.hub.reaches(cluster, "Unreachable").await;
        pause(DOWN_FOR).await;
        self.link.set(Fault::None);
        let started = now();
        match cue {
            Cue::Probe => drop(self.hub.act(cluster, "probe").await),
            Cue::Agent => self.agent.restart().await,
            Cue::Caller => {
                let caller = self.hub.caller().await;
                let target = self.link.address.to_string();
                until(
                    async || caller.connect(&target).await.is_ok(),
                    |is_open| *is_open,
                )
                .await;
            }
        }
        self.hub.reaches(cluster, "Healthy").await;
        now() - started
    }
}
