//! Wires the hub together, and runs it until a signal comes or a task ends.

mod supervisor;

use std::sync::Arc;

use cluster_tracker::{Controller, Tracker, TrackerOptions};
use supervisor::Supervisor;
use tokio::{
    signal::unix::{SignalKind, signal},
    task,
};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{self, Config, ElectionConfig, ManagementConfig, Mode},
    fleet::Fleet,
    management::{Connections, Management},
    publish::{
        metrics::{Host, Metrics, Recorder},
        pause::Pausers,
        profiles::ProfileWriter,
        status::StatusWriter,
    },
    reconcilers::{LeaderReconcilers, Reconcilers},
    replicas::{Contact, Elector, LeaderOnly, Leases, Ownership},
    server::{self, Listener},
    sources::{discovery::Discovery, registry::Registry, standalone},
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
    hub.stop().await;
    outcome
}

struct Hub {
    supervisor: Supervisor,
    /// The tasks that need time to stop, in the order in which to stop them.
    graceful: Vec<Graceful>,
    _management: Option<ManagementWork>,
}

struct Graceful {
    task: task::Id,
    stop: CancellationToken,
}

/// What every replica does in the management cluster. It runs until it is dropped.
struct ManagementWork {
    balance: Arc<Balance>,
    _status: Controller<StatusWriter>,
}

/// The work that follows this replica's share.
struct Balance {
    ownership: Arc<Ownership>,
    registry: Registry,
    leader_jobs: LeaderOnly<LeaderJobs>,
}

/// What only the leader does. It runs until it is dropped.
struct LeaderJobs {
    _discovery: Discovery,
    _pausers: Pausers,
    _profiles: Option<Controller<ProfileWriter>>,
    _reconcilers: LeaderReconcilers,
}

impl Hub {
    async fn start(config: Config) -> anyhow::Result<Self> {
        let mut supervisor = Supervisor::new();
        let (listener, reloading) = Listener::bind(&config.server).await?;
        if let Some(reloading) = reloading {
            supervisor.spawn("certificate reloader", reloading);
        }
        let election = config
            .management()
            .and_then(|management| management.election.as_ref());
        let ownership = match election {
            Some(_) => Ownership::to_be_elected(),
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
        let workload_options = options(Host::Workload);
        let management_options = options(Host::Management);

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

        let mut reconcilers = Reconcilers::start(&config, &fleet);
        let mut graceful = Vec::new();
        let mut management = None;
        let mut management_work = None;
        match &config.mode {
            Mode::Standalone(contexts) => {
                supervisor.spawn("kubeconfig reloader", standalone::start(contexts, &fleet)?);
            }
            Mode::Management(settings) => {
                let (connections, following) =
                    Connections::open(&config, settings, management_options)?;
                supervisor.spawn("management credentials", following);
                let connected = Management::new(&config.hub_name, settings, connections);
                reconcilers.start_with_management(settings, &connected, &fleet);
                let work =
                    ManagementWork::start(settings, &connected, &fleet, &ownership, &reconcilers);
                if let Some(election) = election {
                    let elector = work.elector(election, &connected, &listener, &config.replica_id);
                    let listing = connected.clone();
                    let listed = async move { listing.until_listed().await };
                    graceful.push(Graceful::spawn(&mut supervisor, "elector", |stop| {
                        elector.run(listed, stop)
                    }));
                }
                management = Some(connected);
                management_work = Some(work);
            }
        }

        let parts = server::Parts {
            fleet,
            reconcilers,
            management,
            ownership,
            metrics,
        };
        // Stopped last, so that the other replicas can forward to this one until they have taken
        // over.
        graceful.push(Graceful::spawn(&mut supervisor, "server", |stop| {
            server::serve(listener, &config.server, parts, stop)
        }));
        Ok(Self {
            supervisor,
            graceful,
            _management: management_work,
        })
    }

    async fn stop(mut self) {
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
    options.write_fence = Arc::new(move |_| ownership.may_write());
    options
}

impl ManagementWork {
    fn start(
        config: &Arc<ManagementConfig>,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
        reconcilers: &Reconcilers,
    ) -> Self {
        // First, so that it hears of every cluster that the registry takes up.
        let status = StatusWriter::start(management, fleet);
        let balance = Arc::new(Balance {
            ownership: ownership.clone(),
            registry: Registry::start(config, management, fleet, ownership),
            leader_jobs: LeaderJobs::when_leading(
                config.clone(),
                management.clone(),
                reconcilers.clone(),
            ),
        });
        balance.rebalance();
        Self {
            balance,
            _status: status,
        }
    }

    fn elector(
        &self,
        config: &ElectionConfig,
        management: &Management,
        listener: &Listener,
        replica: &str,
    ) -> Elector {
        let replica = replica.to_owned();
        let url = listener.url(config.advertise_address);
        let certificate = listener.certificate();
        let own_contact = move || Contact {
            replica: replica.clone(),
            url: url.clone(),
            fingerprint: certificate
                .as_ref()
                .map(|certificate| certificate.fingerprint())
                .unwrap_or_default(),
        };
        let balance = self.balance.clone();
        Elector {
            leases: Leases::new(management, config, own_contact),
            timings: config.timings,
            ownership: balance.ownership.clone(),
            rebalance: Box::new(move || balance.rebalance()),
        }
    }
}

impl Balance {
    /// Stops what is no longer this replica's before it returns, and starts what now is.
    fn rebalance(&self) {
        self.registry.rebalance();
        self.leader_jobs.set_leading(self.ownership.leads());
    }
}

impl LeaderJobs {
    fn when_leading(
        config: Arc<ManagementConfig>,
        management: Arc<Management>,
        reconcilers: Reconcilers,
    ) -> LeaderOnly<Self> {
        LeaderOnly::new(move || Self {
            _discovery: Discovery::start(&config, &management),
            _pausers: Pausers::start(config.pause, &management),
            _profiles: config
                .publish_cluster_profiles
                .then(|| ProfileWriter::start(&management)),
            _reconcilers: reconcilers.start_as_leader(),
        })
    }
}
