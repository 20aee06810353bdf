//! Real, unmodified controllers at their default flags, while 4 of their 10 clusters are black-holed.

mod arrivals;
pub mod cluster_api;
pub mod flux;

use std::{path::Path, process::Command};

use arrivals::Arrivals;
use futures::StreamExt;
use kube::api::ApiResource;
use rustix::process::Signal;
use serde_json::Value;
use testbed::{
    Api, ApiServer, Fault, Hub, Kubeconfig, Sidecar, fixtures,
    kubectl::use_proxy,
    process::{Process, Scratch},
};

use crate::{
    fleet::{self, Fleet},
    report::{Report, now, pause, percentile},
};

const CLUSTERS: usize = 10;
/// The first are healthy, and the rest are black-holed.
const HEALTHY: usize = 6;
const CHANGES_WITHOUT_A_FAULT: usize = 30;
/// Seconds by which a change may take longer when the hub fails.
const EXTRA_WITHOUT_THE_HUB: f64 = 2.0;

/// One controller, and how to give it work.
trait Subject {
    const OBJECTS_IN_A_CLUSTER: usize;
    /// What it writes in a workload cluster. Each has the name of the object that asks for it.
    fn written_kind() -> ApiResource;
    /// Where an object's value ends up in what it writes.
    const LABEL: &str;
    /// Seconds between changes to healthy clusters.
    const PACE: f64;
    const DISCOVER: &str;
    const TARGETS: Targets;

    fn command(&self, folder: &Scratch) -> Command;
    /// The path of an object in the management cluster, and the patch that gives it a value.
    fn change(object: &str, value: u64) -> (String, Value);
}

/// In seconds.
struct Targets {
    /// How much longer than usual a healthy change may take.
    extra: f64,
    /// From how long after the fault it must take about its usual time.
    normal_from: f64,
}

/// The management cluster, and one more server that plays all ten workload clusters.
struct Stage {
    management: ApiServer,
    workload: ApiServer,
    fleet: Fleet,
    api: Api,
}

#[derive(Clone, Copy, PartialEq)]
enum Protection {
    None,
    Pausing,
    /// `HTTPS_PROXY` names the hub.
    Proxy,
    SidecarWithHub,
    SidecarAlone,
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    /// Four of the clusters go silent.
    BlackHole,
    /// The hub gets this signal, and every cluster stays healthy.
    Hub(Signal),
}

impl Protection {
    fn releases_callers(self) -> bool {
        !matches!(self, Self::None | Self::Pausing)
    }
}

/// The order in which the dead clusters' changes are queued.
#[derive(Clone, Copy)]
enum Order {
    /// All of one cluster's come before the next one's, so workers meet the clusters in turn.
    Grouped,
    Interleaved,
}

struct Trial {
    name: &'static str,
    protection: Protection,
    failure: Failure,
    order: Order,
    /// Seconds without work before the fault.
    quiet: f64,
    /// Seconds after the fault for which changes are made and awaited.
    length: f64,
}

/// One change to a healthy cluster, in seconds.
struct Sample {
    /// After the first of its series.
    made: f64,
    /// For one that never arrived, how long it was awaited.
    took: f64,
    arrived: bool,
}

struct Outcome {
    usual: f64,
    samples: Vec<Sample>,
}

fn object_name(cluster: usize, index: usize) -> String {
    format!("{}-{index}", fleet::name(cluster))
}

impl Trial {
    fn through_the_proxy(name: &'static str, order: Order) -> Self {
        Self {
            name,
            protection: Protection::Proxy,
            failure: Failure::BlackHole,
            order,
            quiet: 0.0,
            length: 30.0,
        }
    }
}

impl Order {
    fn objects(self, clusters: std::ops::Range<usize>, each: usize) -> Vec<String> {
        let count = clusters.len();
        let nth = |place: usize| match self {
            Self::Grouped => object_name(clusters.start + place / each, place % each),
            Self::Interleaved => object_name(clusters.start + place % count, place / count),
        };
        (0..count * each).map(nth).collect()
    }
}

impl Stage {
    /// `crds` is a folder of YAML files.
    async fn new(hub: &Path, crds: &Path) -> Self {
        let (management, workload) = tokio::join!(fleet::server(0), fleet::server(0));
        let api = management.api();
        fixtures::install_own(&api, hub).await;
        for file in std::fs::read_dir(crds).unwrap() {
            for crd in fixtures::documents(&std::fs::read(file.unwrap().path()).unwrap()) {
                api.install_crd(&crd).await;
            }
        }
        Self {
            fleet: Fleet::new(&workload, CLUSTERS),
            management,
            workload,
            api,
        }
    }

    fn kubeconfig(&self, cluster: usize) -> String {
        Kubeconfig::for_go(self.fleet.links[cluster].address, "controller").text()
    }

    async fn measure<S: Subject>(
        &self,
        subject: &S,
        hub: &Path,
        trials: &[Trial],
        report: &mut Report,
    ) {
        let mut arrivals = Arrivals::watch(self.workload.api(), S::written_kind(), S::LABEL);
        let mut worst = Vec::new();
        let mut are_within_target = true;
        for trial in trials {
            let outcome = self.run(subject, hub, trial, &mut arrivals).await;
            outcome.report(trial, &S::TARGETS, report);
            let longest = outcome.longest(0.0);
            worst.push((trial.name, longest));
            if trial.protection.releases_callers() {
                let extra = match trial.failure {
                    Failure::BlackHole => S::TARGETS.extra,
                    Failure::Hub(_) => EXTRA_WITHOUT_THE_HUB,
                };
                are_within_target &= longest <= outcome.usual + extra;
            }
        }
        let target = format!(
            "if protected, at most {} s over the usual, or {EXTRA_WITHOUT_THE_HUB} s if the hub fails",
            S::TARGETS.extra
        );
        report.compare(
            "the longest change to a healthy cluster",
            &worst,
            "s",
            Some((&target, are_within_target)),
        );
    }

    async fn run<S: Subject>(
        &self,
        subject: &S,
        hub: &Path,
        trial: &Trial,
        arrivals: &mut Arrivals,
    ) -> Outcome {
        let management = Kubeconfig::of(&self.management.url(), "controller");
        let binary = hub;
        let hub = self
            .start_hub(binary, &management, S::DISCOVER, trial.protection)
            .await;
        let sidecar = match trial.protection {
            Protection::SidecarWithHub => {
                Some(Sidecar::start(binary, Some(&hub.caller().await)).await)
            }
            Protection::SidecarAlone => Some(Sidecar::start(binary, None).await),
            _ => None,
        };
        let proxy_url = match trial.protection {
            Protection::Proxy => Some(hub.caller().await.url()),
            _ => sidecar.as_ref().map(|sidecar| sidecar.caller.url()),
        };
        let folder = Scratch::default();
        let mut command = subject.command(&folder);
        command.env("KUBECONFIG", folder.write("kubeconfig", management.text()));
        use_proxy(&mut command, proxy_url.as_deref());
        let controller = Process::spawn(&mut command, folder.path("log"));

        let everything = Order::Interleaved.objects(0..CLUSTERS, S::OBJECTS_IN_A_CLUSTER);
        let value = self.change_all::<S>(&everything, arrivals).await;
        let started = now();
        while !everything
            .iter()
            .all(|object| arrivals.time(object, value).is_some())
        {
            assert!(
                now() - started < 300.0,
                "it does not converge:\n{}",
                controller.log()
            );
            pause(0.2).await;
        }
        // The controller follows up on its own writes.
        pause(5.0).await;
        let calm = self
            .sample::<S>(CHANGES_WITHOUT_A_FAULT as f64 * S::PACE, arrivals)
            .await;
        pause(trial.quiet).await;

        let fault = now();
        match trial.failure {
            Failure::BlackHole => {
                self.fleet
                    .afflict(100 * (CLUSTERS - HEALTHY) / CLUSTERS, Fault::BlackHole);
                let doomed = trial
                    .order
                    .objects(HEALTHY..CLUSTERS, S::OBJECTS_IN_A_CLUSTER);
                self.change_all::<S>(&doomed, arrivals).await;
            }
            Failure::Hub(signal) => hub.process.signal(signal),
        }
        let queued_for = now() - fault;
        let mut samples = self.sample::<S>(trial.length - queued_for, arrivals).await;
        for sample in &mut samples {
            sample.made += queued_for;
        }
        drop(controller);
        self.fleet.afflict(100, Fault::None);
        if trial.failure == Failure::BlackHole {
            // The hub lifts its pauses once the clusters are back.
            fleet::reach(CLUSTERS, async || fleet::synced(&hub).await).await;
        }
        pause(2.0).await;
        Outcome {
            usual: percentile(calm.iter().map(|sample| sample.took).collect(), 50),
            samples,
        }
    }

    /// It also runs beside an unprotected controller, so that every trial has the same load.
    async fn start_hub(
        &self,
        binary: &Path,
        management: &Kubeconfig,
        discover: &str,
        protection: Protection,
    ) -> Hub {
        let mut args = vec!["--discover", discover];
        match protection {
            Protection::None | Protection::SidecarAlone => {}
            Protection::Pausing => args.push("--capi-pause-after=1s"),
            Protection::Proxy | Protection::SidecarWithHub => {
                args.push("--proxy-listen=127.0.0.1:0")
            }
        }
        let hub = Hub::start(binary, management, &args, &[]).await;
        fleet::reach(1, async || {
            usize::from(hub.code("GET", "/readyz").await == 200)
        })
        .await;
        hub
    }

    /// Gives the value that they all get.
    async fn change_all<S: Subject>(&self, objects: &[String], arrivals: &mut Arrivals) -> u64 {
        let value = arrivals.next_value();
        let change = async |object: &String| {
            let (path, patch) = S::change(object, value);
            self.api.patch(&path, &patch).await;
        };
        futures::stream::iter(objects)
            .for_each_concurrent(4, change)
            .await;
        value
    }

    /// Changes the healthy clusters' objects in turn, at a steady pace, for some seconds.
    async fn sample<S: Subject>(&self, seconds: f64, arrivals: &mut Arrivals) -> Vec<Sample> {
        let objects = Order::Interleaved.objects(0..HEALTHY, S::OBJECTS_IN_A_CLUSTER);
        let started = now();
        let mut changes = Vec::new();
        for (number, object) in objects
            .iter()
            .cycle()
            .take((seconds / S::PACE) as usize)
            .enumerate()
        {
            pause(started + number as f64 * S::PACE - now()).await;
            let made = now();
            let value = self
                .change_all::<S>(std::slice::from_ref(object), arrivals)
                .await;
            changes.push((object, value, made));
        }
        pause(2.0).await;
        let sample = |(object, value, made): (&String, u64, f64)| {
            let arrival = arrivals.time(object, value);
            Sample {
                made: made - started,
                took: arrival.unwrap_or_else(now) - made,
                arrived: arrival.is_some(),
            }
        };
        changes.into_iter().map(sample).collect()
    }
}

impl Outcome {
    /// Of the changes that were made this long after the fault, or later.
    fn longest(&self, from: f64) -> f64 {
        let later = self.samples.iter().filter(|sample| sample.made >= from);
        later.map(|sample| sample.took).fold(0.0, f64::max)
    }

    fn report(&self, trial: &Trial, targets: &Targets, report: &mut Report) {
        let name = trial.name;
        let from = targets.normal_from;
        let later = self.longest(from);
        let is_normal = later <= 1.5 * self.usual + 0.1;
        let target = trial
            .protection
            .releases_callers()
            .then_some(("at most 1.5 x + 100 ms", is_normal));
        let values = [("usual", self.usual * 1e3), ("longest", later * 1e3)];
        report.compare(
            &format!("{name}: a change from {from} s after the fault"),
            &values,
            "ms",
            target,
        );

        let delayed = self
            .samples
            .iter()
            .filter(|sample| sample.took > self.usual + 1.0);
        let last_delayed = delayed.map(|sample| sample.made).fold(0.0, f64::max);
        report.one(
            &format!("{name}: the last change to be delayed by a second is made after"),
            last_delayed,
            "s",
            None,
        );
        let waiting = self.samples.iter().filter(|sample| !sample.arrived).count();
        if waiting > 0 {
            let measure = format!(
                "{name}: of {} changes, still waiting after {} s",
                self.samples.len(),
                trial.length
            );
            report.one(&measure, waiting as f64, "", None);
        }
    }
}
