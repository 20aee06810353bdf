//! Wires the hub together, and runs it until a signal comes or a task ends.

mod management_work;
mod notifications;
mod ports;
mod standby;
mod supervisor;

use std::{collections::BTreeMap, os::fd::RawFd, sync::Arc};

use cluster_tracker::{Tracker, TrackerOptions};
use clusterhub_agents::joined::Agents;
use clusterhub_core::{
    clock,
    config::{self, Config, ManagementConfig, Mode, StandaloneConfig},
    fleet::Fleet,
    management::{Connections, Management},
    replicas::Ownership,
};
use management_work::ManagementWork;
use ports::Ports;
use supervisor::Supervisor;
use tokio::{
    signal::unix::{SignalKind, signal},
    task,
};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster_profiles::GatewayAccess,
    dashboard,
    gateway::Gateway,
    handlers::{AppState, guard::Sites},
    history::History,
    host_endpoints::HostEndpoints,
    metrics::{Host, Metrics, Recorder},
    nodes::{NodeReconcilers, machines::Machines},
    open_files, own_secrets,
    proxy::{Proxy, ProxyListener, ProxyParts},
    registry::Extras,
    rest::{self, Features},
    standalone::{self, state_dir::StateDir},
};

pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    cluster_tracker::use_clock(clock::now);
    let mut hub = Hub::start(config)?;
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        failure = hub.supervisor.first_failure() => Err(failure),
    };
    match &outcome {
        Ok(()) => tracing::info!("shutting down"),
        Err(error) => tracing::error!(%error, "shutting down"),
    }
    // A second signal waits neither for the other replicas nor for the proxy's callers.
    tokio::select! {
        () = hub.stop() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    outcome
}

/// The tasks that need time to stop, in the order in which they are stopped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum Stoppable {
    /// First, so that the replica which takes over finds the end of this one's uptime.
    UptimeKeeper,
    Elector,
    TunnelListener,
    Proxy,
    Gateway,
    /// Late, so that the other replicas can forward to this one until they have taken over.
    Server,
    /// Told to stop before all others, so that a slow receiver does not add to their time.
    Notifier,
}

struct Hub {
    config: Config,
    supervisor: Supervisor,
    ownership: Arc<Ownership>,
    metrics: Arc<Metrics>,
    fleet: Arc<Fleet>,
    nodes: NodeReconcilers,
    management_work: Option<ManagementWork>,
    stoppable: BTreeMap<Stoppable, (task::Id, CancellationToken)>,
}

impl Hub {
    fn start(config: Config) -> anyhow::Result<Self> {
        let mut supervisor = Supervisor::new();
        let mut ports = Ports::bind(&config, &mut supervisor)?;
        let mut hub = Self::start_fleet(config, supervisor);
        let history = match hub.config.mode.clone() {
            Mode::Standalone(contexts) => hub.start_standalone(&contexts)?,
            Mode::Management(settings) => hub.start_management(&settings, &mut ports)?,
        };
        hub.spawn_stoppable(Stoppable::UptimeKeeper, |stop| {
            history.clone().keep_uptime(stop)
        });
        hub.start_ports(ports, history)?;
        Ok(hub)
    }

    /// The reconcilers start before any cluster is tracked, or its first status would lack what
    /// they report.
    fn start_fleet(config: Config, mut supervisor: Supervisor) -> Self {
        let ownership = match config.mode {
            Mode::Management(_) => Ownership::of_nothing(),
            Mode::Standalone(_) => Ownership::of_everything(),
        };
        let metrics = Metrics::new();
        let mut options =
            tracker_options(&config, &ownership, &supervisor, &metrics, Host::Workload);
        options.cache_budget = config.memory_budget.clone().unwrap_or_default();
        options.highest_descriptor = open_files::for_clusters().try_into().unwrap_or(RawFd::MAX);
        let fleet = Fleet::new(
            Tracker::new(options),
            config.cluster_defaults.clone(),
            config.reconcilers.queue.clone(),
            config.replica_id.clone(),
        );
        let sampling = metrics.history.clone().keep_sampling(fleet.clone());
        supervisor.spawn("queue sampler", sampling);
        let planned = fleet.clone();
        supervisor.spawn("downtime clock", async move {
            planned.directory.downtime.keep_time().await
        });
        let nodes = NodeReconcilers::start(&config, &fleet);
        if let Some(host_endpoints) = &config.reconcilers.host_endpoints {
            // The fleet keeps it running.
            let _ = fleet.run(HostEndpoints::new(host_endpoints, &config.hub_name, &fleet));
        }
        Self {
            config,
            supervisor,
            ownership,
            metrics,
            fleet,
            nodes,
            management_work: None,
            stoppable: BTreeMap::new(),
        }
    }

    fn start_standalone(&mut self, config: &StandaloneConfig) -> anyhow::Result<Arc<History>> {
        let folder = config.state_dir.as_deref().map(StateDir::open);
        let folder = folder.transpose()?.map(Arc::new);
        let history = History::standalone(&self.fleet, folder.clone());
        self.supervisor.spawn("history recorder", history.record());
        let reloading = standalone::start(config, &self.fleet, folder)?;
        self.supervisor.spawn("kubeconfig reloader", reloading);
        Ok(history)
    }

    fn start_management(
        &mut self,
        settings: &Arc<ManagementConfig>,
        ports: &mut Ports,
    ) -> anyhow::Result<Arc<History>> {
        let Self {
            config,
            supervisor,
            ownership,
            metrics,
            fleet,
            ..
        } = self;
        let mut options = tracker_options(config, ownership, supervisor, metrics, Host::Management);
        options.tenant_budget.clone_from(&config.memory_budget);
        let (connections, reloading) = Connections::open(config, settings, options)?;
        supervisor.spawn("management credentials", reloading);
        let management = Management::new(config, settings, connections);
        let passwords = ports.proxy.as_ref().and_then(ProxyListener::passwords);
        for task in own_secrets::tasks(config, &management, ports.rest.certificate(), passwords) {
            supervisor.spawn("secret keeper", task);
        }
        if settings.discover.capi {
            self.nodes.machines = Some(Arc::new(Machines::start(&management, fleet)));
        }
        let has_agents = ports.agents.is_some();
        let agents = has_agents.then(|| Agents::new(&management, fleet, ownership));
        let extras = Extras {
            locates_all: ports.proxy.is_some(),
            agents: agents.clone(),
        };
        let gateway = settings.gateway_url.clone().map(|url| GatewayAccess {
            url,
            kept_certificate: ports.kept_certificate.clone(),
        });
        let work = ManagementWork::start(
            settings,
            &management,
            fleet,
            ownership,
            extras,
            gateway,
            supervisor,
        );
        if ports.proxy.is_some() {
            supervisor.spawn("endpoint finder", work.find_endpoints());
        }
        if let Some(election) = &settings.election {
            let elector = work.elector(election, ports);
            let listed = async move { management.until_listed().await };
            self.spawn_stoppable(Stoppable::Elector, |stop| elector.run(listed, stop));
        } else {
            supervisor.spawn_fallible("lease watcher", work.stay_alone());
        }
        if let Some((agents, port)) = agents.zip(ports.agents.take()) {
            self.supervisor
                .spawn("agent publisher", agents.clone().run());
            self.spawn_stoppable(Stoppable::TunnelListener, |stop| port.serve(agents, stop));
        }
        Ok(self.management_work.insert(work).history.clone())
    }

    fn start_ports(&mut self, ports: Ports, history: Arc<History>) -> anyhow::Result<()> {
        let work = self.management_work.as_ref();
        let management = work.map(|work| work.management.clone());
        let mut features = Features {
            nodes: self.nodes.clone(),
            manifest_sets: work.and_then(|work| work.manifest_sets.clone()),
            catch_up: work.map(|work| work.catch_up.clone()),
            metrics: self.metrics.clone(),
            history,
            proxy: None,
            kept_certificate: ports.kept_certificate,
        };
        if let Some((settings, port)) = self.config.proxy.as_ref().zip(ports.proxy) {
            let parts = ProxyParts {
                fleet: self.fleet.clone(),
                management: management.clone(),
                cluster_defaults: self.config.cluster_defaults.clone(),
                via: via(&self.config),
                server_address: ports.rest.address(),
            };
            let proxy = Proxy::new(settings, &port, parts);
            features.proxy = Some(proxy.clone());
            self.supervisor
                .spawn("claim follower", proxy.follow_claims());
            self.spawn_stoppable(Stoppable::Proxy, |stop| port.serve(proxy, stop));
        }
        if let (Some(settings), Some(port), Some(management)) =
            (&self.config.gateway, ports.gateway, &management)
        {
            let gateway =
                Gateway::prepare(settings, port, &self.fleet, management, &self.ownership)?;
            self.spawn_stoppable(Stoppable::Gateway, |stop| gateway.run(stop));
        }
        let settings = &self.config.server;
        let state = Arc::new(AppState::new(
            settings,
            self.fleet.clone(),
            management,
            self.ownership.clone(),
        ));
        let notifier = notifications::notifier(&self.config, &state, &features.history)?;
        let stopping = state.stopping.clone();
        let sites = Sites::allowed_by(settings);
        let router = rest::router(state, features, sites).merge(dashboard::router(sites));
        let serving = ports.rest.serve(router, stopping.clone());
        let task = self.supervisor.spawn(Stoppable::Server.into(), serving);
        self.stoppable.insert(Stoppable::Server, (task, stopping));
        if let Some(notifier) = notifier {
            self.spawn_stoppable(Stoppable::Notifier, |stop| notifier.run(stop));
        }
        Ok(())
    }

    fn spawn_stoppable<F>(&mut self, which: Stoppable, start: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let task = self.supervisor.spawn(which.into(), start(stop.clone()));
        self.stoppable.insert(which, (task, stop));
    }

    async fn stop(mut self) {
        if let Some((_, stop)) = self.stoppable.get(&Stoppable::Notifier) {
            stop.cancel();
        }
        self.ownership.hand_over().await;
        for (task, stop) in self.stoppable.into_values() {
            stop.cancel();
            self.supervisor.wait_for(task).await;
        }
    }
}

fn tracker_options(
    config: &Config,
    ownership: &Arc<Ownership>,
    supervisor: &Supervisor,
    metrics: &Arc<Metrics>,
    host: Host,
) -> TrackerOptions {
    let ownership = ownership.clone();
    let metrics = metrics.clone();
    let mut options = config::tracker_options();
    options.dial_qps = config.dial_qps;
    options.observer = supervisor.observe(Recorder { metrics, host });
    options.via = config.proxy.is_some().then(|| via(config));
    options.write_fence = Arc::new(move |_| ownership.may_write());
    options
}

/// The name in the `Via` header by which the proxy recognises a dial from any replica of this hub.
fn via(config: &Config) -> Arc<str> {
    format!("clusterhub.{}", config.hub_name).into()
}
