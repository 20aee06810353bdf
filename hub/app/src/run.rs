//! Wires the hub together, and runs it until a signal comes or a task ends.

mod management_work;
mod standby;
mod supervisor;

use std::sync::Arc;

use cluster_tracker::{Tracker, TrackerOptions};
use management_work::ManagementWork;
use supervisor::Supervisor;
use tokio::{
    signal::unix::{SignalKind, signal},
    task,
};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{self, Config, Mode},
    fleet::{Fleet, state_dir::StateDir},
    management::{Connections, Management},
    publish::{
        history::History,
        metrics::{Host, Metrics, Recorder},
    },
    reconcilers::Reconcilers,
    replicas::Ownership,
    server::{
        self, Listener,
        gateway::Gateway,
        proxy::{Proxy, ProxyListener, ProxyParts},
        tunnel::TunnelListener,
    },
    sources::{agents::Agents, registry::Extras, standalone},
};

pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hub = Hub::start(config).await?;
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

struct Hub {
    supervisor: Supervisor,
    ownership: Arc<Ownership>,
    /// The tasks that need time to stop, in the order in which to stop them.
    graceful: Vec<Graceful>,
    _management: Option<ManagementWork>,
}

struct Graceful {
    task: task::Id,
    stop: CancellationToken,
}

impl Hub {
    async fn start(config: Config) -> anyhow::Result<Self> {
        let mut supervisor = Supervisor::new();
        let (listener, reloading) = Listener::bind(&config.server)?;
        if let Some(reloading) = reloading {
            supervisor.spawn("certificate reloader", reloading);
        }
        // Bound before any cluster is dialled, since a cluster's `proxy-url` may name it.
        let proxy_listener = config.proxy.as_ref().map(ProxyListener::bind).transpose()?;
        let gateway_listener = config
            .gateway
            .as_ref()
            .map(|gateway| listener.for_gateway(gateway.listen))
            .transpose()?;
        let tunnel_listener = config.tunnel_listen.map(TunnelListener::bind).transpose()?;
        let election = config
            .management()
            .and_then(|management| management.election.as_ref());
        let ownership = match config.management() {
            Some(_) => Ownership::of_nothing(),
            None => Ownership::of_everything(),
        };
        let metrics = Metrics::new();
        let options = |host: Host| {
            tracker_options(
                &config,
                &ownership,
                supervisor.observe(Recorder {
                    metrics: metrics.clone(),
                    host,
                }),
            )
        };
        let mut workload_options = options(Host::Workload);
        workload_options.cache_budget = config.memory_budget.clone().unwrap_or_default();
        let mut management_options = options(Host::Management);
        management_options
            .tenant_budget
            .clone_from(&config.memory_budget);

        let fleet = Fleet::new(
            Tracker::new(workload_options),
            config.cluster_defaults.clone(),
            config.reconcilers.queue.clone(),
            config.replica_id.clone(),
        );
        supervisor.spawn("health announcer", fleet.announce_health());
        supervisor.spawn(
            "queue sampler",
            metrics.history.clone().keep_sampling(fleet.clone()),
        );

        let planned = fleet.clone();
        supervisor.spawn("downtime clock", async move {
            planned.directory.downtime.keep_time().await
        });

        let mut reconcilers = Reconcilers::start(&config, &fleet);
        let mut graceful = Vec::new();
        let mut management = None;
        let mut management_work = None;
        let history = match &config.mode {
            Mode::Standalone(contexts) => {
                let folder = contexts
                    .state_dir
                    .as_deref()
                    .map(StateDir::open)
                    .transpose()?
                    .map(Arc::new);
                let history = History::standalone(&fleet, folder.clone());
                supervisor.spawn("history recorder", history.record());
                supervisor.spawn(
                    "kubeconfig reloader",
                    standalone::start(contexts, &fleet, folder)?,
                );
                history
            }
            Mode::Management(settings) => {
                let (connections, following) =
                    Connections::open(&config, settings, management_options)?;
                supervisor.spawn("management credentials", following);
                let connected = Management::new(&config, settings, connections);
                reconcilers.start_with_management(settings, &connected, &fleet);
                let has_proxy = config.proxy.is_some();
                let agents = tunnel_listener
                    .is_some()
                    .then(|| Agents::new(&connected, &fleet, &ownership));
                let extras = Extras {
                    locates_all: has_proxy,
                    agents: agents.clone(),
                };
                let work = ManagementWork::start(
                    settings,
                    &connected,
                    &fleet,
                    &ownership,
                    &reconcilers,
                    extras,
                    &mut supervisor,
                );
                if has_proxy {
                    supervisor.spawn("endpoint finder", work.find_endpoints());
                }
                if let Some(election) = election {
                    let elector = work.elector(
                        election,
                        &listener,
                        gateway_listener.as_ref(),
                        tunnel_listener.as_ref(),
                        &config.replica_id,
                    );
                    let listing = connected.clone();
                    let listed = async move { listing.until_listed().await };
                    graceful.push(Graceful::spawn(&mut supervisor, "elector", |stop| {
                        elector.run(listed, stop)
                    }));
                } else {
                    supervisor.spawn_fallible("rival watcher", work.stay_alone());
                }
                if let Some((agents, listener)) = agents.zip(tunnel_listener) {
                    supervisor.spawn("agent publisher", agents.clone().run());
                    graceful.push(Graceful::spawn(
                        &mut supervisor,
                        "tunnel listener",
                        |stop| listener.serve(agents, stop),
                    ));
                }
                management = Some(connected);
                management_work.insert(work).history.clone()
            }
        };
        // Stopped first, so that the replica which takes over finds the end of this one's shift.
        let shifts = Graceful::spawn(&mut supervisor, "shift keeper", |stop| {
            history.clone().keep_shifts(stop)
        });
        graceful.insert(0, shifts);

        let mut proxy = None;
        if let Some((settings, (proxy_listener, reloading))) =
            config.proxy.as_ref().zip(proxy_listener)
        {
            if let Some(reloading) = reloading {
                supervisor.spawn("password reloader", reloading);
            }
            let parts = ProxyParts {
                fleet: fleet.clone(),
                management: management.clone(),
                cluster_defaults: config.cluster_defaults.clone(),
                via: via(&config),
                server_address: listener.address(),
            };
            let started = Proxy::new(settings, &proxy_listener, parts);
            supervisor.spawn("claim follower", started.follow_claims());
            graceful.push(Graceful::spawn(&mut supervisor, "proxy", |stop| {
                proxy_listener.serve(started.clone(), stop)
            }));
            proxy = Some(started);
        }

        if let (Some(settings), Some(listener), Some(management)) =
            (&config.gateway, gateway_listener, &management)
        {
            let serving = Gateway::prepare(settings, listener, &fleet, management, &ownership)?;
            graceful.push(Graceful::spawn(&mut supervisor, "gateway", |stop| {
                serving.run(stop)
            }));
        }

        let parts = server::Parts {
            fleet,
            reconcilers,
            management,
            ownership: ownership.clone(),
            metrics,
            history,
            proxy,
        };
        // Stopped last, so that the other replicas can forward to this one until they have taken
        // over.
        graceful.push(Graceful::spawn(&mut supervisor, "server", |stop| {
            server::serve(listener, &config.server, parts, stop)
        }));
        Ok(Self {
            supervisor,
            ownership,
            graceful,
            _management: management_work,
        })
    }

    async fn stop(mut self) {
        self.ownership.hand_over().await;
        for Graceful { task, stop } in self.graceful {
            stop.cancel();
            self.supervisor.wait_for(task).await;
        }
    }
}

impl Graceful {
    fn spawn<F>(
        supervisor: &mut Supervisor,
        name: &'static str,
        start: impl FnOnce(CancellationToken) -> F,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = CancellationToken::new();
        Self {
            task: supervisor.spawn(name, start(stop.clone())),
            stop,
        }
    }
}

fn tracker_options(
    config: &Config,
    ownership: &Arc<Ownership>,
    observer: Arc<dyn cluster_tracker::Observer>,
) -> TrackerOptions {
    let ownership = ownership.clone();
    let mut options = config::tracker_options();
    options.dial_qps = config.dial_qps;
    options.observer = observer;
    options.via = config.proxy.is_some().then(|| via(config));
    options.write_fence = Arc::new(move |_| ownership.may_write());
    options
}

/// The name by which the proxy knows a dial of any replica of this hub.
fn via(config: &Config) -> Arc<str> {
    format!("clusterhub.{}", config.hub_name).into()
}
