//! Real, unmodified controllers at their default flags, while some of their clusters fail, or the hub
//! does.

pub mod argocd;
mod arrivals;
mod closing_time;
pub mod cluster_api;
pub mod flux;
mod outcome;
mod trials;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use arrivals::Arrivals;
use futures::StreamExt;
use kube::api::ApiResource;
use outcome::{Outcome, Recovery, Sample};
use rustix::process::Signal;
use serde_json::Value;
use testbed::{
    Api, ApiServer, Fault, Hub, Kubeconfig, Proxy, Sidecar, fixtures,
    kubectl::use_proxy,
    process::{Process, Scratch},
};
use trials::{Failure, Order, Protection, Targets, Trial};

use crate::{
    fleet,
    report::{Report, now, pause, percentile},
};

/// Seconds for which changes are made before the fault, and during a return.
const SAMPLING_TIME: f64 = 15.0;
/// Seconds for which the changes of the clusters that return are awaited.
const RETURN_PATIENCE: f64 = 180.0;

/// Of a core, above which a controller still has work.
const BUSY_PERCENT: f64 = 15.0;

/// What the command line has chosen.
pub struct Choice<'a> {
    pub hub: &'a Path,
    pub work: Work<'a>,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// 4 of 10 clusters fail, in the trials of these names. Empty means all.
    Trials(&'a [String]),
    /// Nine in ten of this many clusters go dark at once.
    ClosingTime(usize),
}

struct Shape {
    clusters: usize,
    /// The first stay healthy, and the rest fail.
    healthy: usize,
    objects_each: usize,
}

impl Shape {
    fn of<S: Subject>(work: Work) -> Self {
        match work {
            Work::Trials(_) => Self {
                clusters: 10,
                healthy: 6,
                objects_each: S::OBJECTS_IN_A_CLUSTER,
            },
            Work::ClosingTime(clusters) => Self {
                clusters,
                healthy: clusters / 10,
                objects_each: 1,
            },
        }
    }

    fn failing_objects(&self, order: Order) -> Vec<String> {
        order.objects(self.healthy..self.clusters, self.objects_each)
    }
}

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
    /// For a black hole.
    const TARGETS: Targets;
    /// Seconds after which it has stopped trying a change again, as it has by the end of a night.
    const GIVES_UP_AFTER: f64 = 90.0;
    /// Whether the hub can ask it to try again.
    const IS_CAUGHT_UP: bool = true;

    fn command(&self, folder: &Scratch) -> Command;
    /// The path of an object in the management cluster, and the patch that gives it a value.
    fn change(object: &str, value: u64) -> (String, Value);
}

/// The management cluster, one server that plays the healthy clusters, and one for the others.
struct Stage {
    shape: Shape,
    hub: PathBuf,
    management: ApiServer,
    healthy: ApiServer,
    failing: ApiServer,
    links: Vec<Proxy>,
    api: Api,
}

/// The processes of one trial.
struct Running {
    controller: Process,
    _sidecar: Option<Sidecar>,
    hub: Hub,
    _folder: Scratch,
}

impl Running {
    /// A controller follows up on its own writes.
    async fn until_idle(&self) {
        while fleet::idle_percent(&self.controller, 5.0).await > BUSY_PERCENT {}
    }
}

fn object_name(cluster: usize, index: usize) -> String {
    format!("{}-{index}", fleet::name(cluster))
}

impl Stage {
    async fn new<S: Subject>(&Choice { hub, work }: &Choice<'_>) -> Self {
        // Kubernetes' own defaults, which the test bed raises.
        let etcd_checks = [
            "--etcd-healthcheck-timeout=2s",
            "--etcd-readycheck-timeout=2s",
        ];
        let (management, healthy, failing) = tokio::join!(
            fleet::server(0),
            fleet::server(0),
            fleet::server_with(0, &etcd_checks)
        );
        let api = management.api();
        fixtures::install_own(&api, hub).await;
        let mut stage = Self {
            shape: Shape::of::<S>(work),
            hub: hub.into(),
            management,
            healthy,
            failing,
            links: Vec::new(),
            api,
        };
        let link = |cluster| Proxy::to(stage.server_of(cluster).address);
        stage.links = (0..stage.shape.clusters).map(link).collect();
        stage
    }

    /// `folder` has YAML files.
    async fn install_crds(&self, folder: &Path) {
        for file in std::fs::read_dir(folder).unwrap() {
            for crd in fixtures::documents(&std::fs::read(file.unwrap().path()).unwrap()) {
                self.api.install_crd(&crd).await;
            }
        }
    }

    fn server_of(&self, cluster: usize) -> &ApiServer {
        if cluster < self.shape.healthy {
            &self.healthy
        } else {
            &self.failing
        }
    }

    fn kubeconfig(&self, cluster: usize) -> String {
        Kubeconfig::for_go(self.links[cluster].address, "controller").text()
    }

    async fn measure<S: Subject>(
        &self,
        subject: &S,
        mut trials: Vec<Trial>,
        work: Work<'_>,
        report: &mut Report,
    ) {
        let servers = [&self.healthy, &self.failing].map(ApiServer::api);
        let arrivals = Arrivals::watch(servers, S::written_kind(), S::LABEL);
        let Work::Trials(chosen) = work else {
            return self.close_and_reopen(subject, &arrivals, report).await;
        };
        let names = Vec::from_iter(trials.iter().map(|trial| trial.name));
        trials.retain(|trial| chosen.is_empty() || chosen.iter().any(|name| name == trial.name));
        assert!(!trials.is_empty(), "--trials names none of {names:?}");
        for trial in trials {
            let outcome = self.run(subject, &trial, &arrivals).await;
            outcome.report(&trial, trial.targets(S::TARGETS), report);
            if let Some(recovery) = outcome.recovery {
                let has_target = S::IS_CAUGHT_UP && trial.protection != Protection::None;
                recovery.report(trial.name, outcome.usual, has_target, report);
            }
        }
    }

    async fn run<S: Subject>(&self, subject: &S, trial: &Trial, arrivals: &Arrivals) -> Outcome {
        let running = self.start(subject, trial.protection).await;
        let hub = &running.hub;
        self.converge::<S>(&running, arrivals).await;
        let calm = self.sample::<S>(SAMPLING_TIME, arrivals).await;
        pause(trial.quiet).await;

        let fault = now();
        let doomed = self.shape.failing_objects(trial.order);
        let mut pending = 0;
        if let Failure::Hub(signal) = trial.failure {
            hub.process.signal(signal);
        } else {
            self.set_failing(trial.failure, true);
            pending = self.change_all::<S>(&doomed, arrivals).await;
        }
        let queued_for = now() - fault;
        let mut samples = self.sample::<S>(trial.length - queued_for, arrivals).await;
        for sample in &mut samples {
            sample.made += queued_for;
        }
        pause(fault + trial.outage.unwrap_or(0.0) - now()).await;
        self.set_failing(trial.failure, false);
        let mut recovery = None;
        if trial.outage.is_some() {
            recovery = Some(self.recover::<S>(hub, &doomed, pending, arrivals).await);
        } else if pending > 0 {
            // The hub lifts its pauses once the clusters are back.
            fleet::reach(self.shape.clusters, async || fleet::synced(hub).await).await;
            pause(2.0).await;
        }
        Outcome {
            usual: percentile(calm.iter().map(|sample| sample.took).collect(), 50),
            samples,
            recovery,
        }
    }

    /// Changes every object, and waits until the controller has nothing left to do.
    async fn converge<S: Subject>(&self, running: &Running, arrivals: &Arrivals) {
        let everything =
            Order::Interleaved.objects(0..self.shape.clusters, self.shape.objects_each);
        let value = self.change_all::<S>(&everything, arrivals).await;
        let missing = arrivals.wait_for(&everything, value, 300.0).await;
        assert_eq!(
            missing,
            0,
            "it does not converge:\n{}",
            running.controller.log()
        );
        running.until_idle().await;
    }

    fn set_failing(&self, failure: Failure, is_failing: bool) {
        if failure == Failure::FrozenEtcd {
            let signal = if is_failing {
                Signal::STOP
            } else {
                Signal::CONT
            };
            return self.failing.etcd.signal(signal);
        }
        for link in &self.links[self.shape.healthy..] {
            link.set(if is_failing {
                Fault::BlackHole
            } else {
                Fault::None
            });
        }
    }

    /// Call this as the fault ends. `value` is what the objects were given during it.
    async fn recover<S: Subject>(
        &self,
        hub: &Hub,
        objects: &[String],
        value: u64,
        arrivals: &Arrivals,
    ) -> Recovery {
        let ended = now();
        let samples = self.sample::<S>(SAMPLING_TIME, arrivals).await;
        let patience = ended + RETURN_PATIENCE - now();
        let missing = arrivals.wait_for(objects, value, patience).await;
        let given_up = now();
        fleet::reach(self.shape.clusters, async || fleet::synced(hub).await).await;
        let mut recovery = Recovery {
            after_the_fault: 0.0,
            after_the_verdict: 0.0,
            missing,
            samples,
        };
        for cluster in &hub.items("/api/v1/clusters").await {
            let since: jiff::Timestamp = cluster["since"].as_str().unwrap().parse().unwrap();
            let seen = since.as_duration().as_secs_f64().max(ended);
            let name = cluster["name"]
                .as_str()
                .unwrap()
                .trim_end_matches("-kubeconfig");
            for object in objects.iter().filter(|object| object.starts_with(name)) {
                let arrived = arrivals.time(object, value).unwrap_or(given_up);
                recovery.after_the_fault = recovery.after_the_fault.max(arrived - ended);
                recovery.after_the_verdict = recovery.after_the_verdict.max(arrived - seen);
            }
        }
        recovery
    }

    /// The hub also runs beside an unprotected controller, so that every trial has the same load.
    async fn start<S: Subject>(&self, subject: &S, protection: Protection) -> Running {
        let management = Kubeconfig::of(&self.management.url(), "controller");
        let mut args = vec!["--discover", S::DISCOVER];
        match protection {
            Protection::None | Protection::SidecarAlone => {}
            Protection::Pausing => args.push("--capi-pause-after=1s"),
            Protection::Proxy | Protection::SidecarWithHub => {
                args.push("--proxy-listen=127.0.0.1:0")
            }
        }
        let hub = Hub::start(&self.hub, &management, &args, &[]).await;
        let is_ready = async || usize::from(hub.code("GET", "/readyz").await == 200);
        fleet::reach(1, is_ready).await;
        let sidecar = match protection {
            Protection::SidecarWithHub => {
                Some(Sidecar::start(&self.hub, Some(&hub.caller().await)).await)
            }
            Protection::SidecarAlone => Some(Sidecar::start(&self.hub, None).await),
            _ => None,
        };
        let proxy_url = match protection {
            Protection::Proxy => Some(hub.caller().await.url()),
            _ => sidecar.as_ref().map(|sidecar| sidecar.caller.url()),
        };
        if S::IS_CAUGHT_UP {
            // Only Cluster API has to run before the hub can discover its clusters.
            fleet::reach(self.shape.clusters, async || fleet::synced(&hub).await).await;
        }
        let folder = Scratch::default();
        let mut command = subject.command(&folder);
        command.env("KUBECONFIG", folder.write("kubeconfig", management.text()));
        use_proxy(&mut command, proxy_url.as_deref());
        Running {
            controller: Process::spawn(&mut command, folder.path("log")),
            _sidecar: sidecar,
            hub,
            _folder: folder,
        }
    }

    /// Gives the value that they all get.
    async fn change_all<S: Subject>(&self, objects: &[String], arrivals: &Arrivals) -> u64 {
        let value = arrivals.next_value();
        self.give_all::<S>(objects, value).await;
        value
    }

    async fn give_all<S: Subject>(&self, objects: &[String], value: u64) {
        let change = async |object: &String| {
            let (path, patch) = S::change(object, value);
            self.api.patch(&path, &patch).await;
        };
        futures::stream::iter(objects)
            .for_each_concurrent(4, change)
            .await;
    }

    async fn sample<S: Subject>(&self, seconds: f64, arrivals: &Arrivals) -> Vec<Sample> {
        self.sample_while::<S>(|elapsed| elapsed < seconds, arrivals)
            .await
    }

    /// Changes the healthy clusters' objects in turn, at a steady pace. `goes_on` is given the seconds
    /// since the first change.
    async fn sample_while<S: Subject>(
        &self,
        goes_on: impl Fn(f64) -> bool,
        arrivals: &Arrivals,
    ) -> Vec<Sample> {
        let objects = Order::Interleaved.objects(0..self.shape.healthy, self.shape.objects_each);
        let started = now();
        let mut changes = Vec::new();
        for (number, object) in objects.iter().cycle().enumerate() {
            let due = number as f64 * S::PACE;
            if !goes_on(due) {
                break;
            }
            pause(started + due - now()).await;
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
