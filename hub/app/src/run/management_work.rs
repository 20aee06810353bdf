//! Wires together what a replica does in the management cluster.

use std::{sync::Arc, time::Duration};

use cluster_tracker::Controller;
use futures::FutureExt;

use super::{standby, supervisor::Supervisor};
use crate::{
    config::{ElectionConfig, ManagementConfig},
    fleet::Fleet,
    management::Management,
    publish::{
        history::{Archivist, History},
        pause::Pausers,
        profiles::ProfileWriter,
        status::StatusWriter,
    },
    reconcilers::{LeaderReconcilers, Reconcilers},
    replicas::{self, Contact, Elector, LeaderOnly, Leases, Ownership},
    server::{Listener, tunnel::TunnelListener},
    sources::{
        control_planes::ControlPlanes,
        discovery::Discovery,
        registry::{Extras, Registry},
    },
};

/// How often a starting replica looks whether it has read every Secret.
const START_POLL: Duration = Duration::from_millis(50);

/// What every replica does in the management cluster. It runs until it is dropped.
pub struct ManagementWork {
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    balance: Arc<Balance>,
    _status: Controller<StatusWriter>,
    _archivist: Controller<Archivist>,
    pub history: Arc<History>,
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

impl ManagementWork {
    pub fn start(
        config: &Arc<ManagementConfig>,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
        reconcilers: &Reconcilers,
        extras: Extras,
        supervisor: &mut Supervisor,
    ) -> Self {
        // First, so that they hear of every cluster that the registry takes up.
        let (history, archivist) = History::in_status(fleet, ownership, management);
        let archivist = management.connections.run_in_background(archivist);
        supervisor.spawn("history recorder", history.record());
        let status = StatusWriter::start(management, fleet, &history);
        let balance = Arc::new(Balance {
            ownership: ownership.clone(),
            registry: Registry::start(config, management, fleet, ownership, extras),
            leader_jobs: LeaderJobs::when_leading(
                config.clone(),
                management.clone(),
                reconcilers.clone(),
            ),
        });
        balance.rebalance();
        Self {
            management: management.clone(),
            fleet: fleet.clone(),
            balance,
            _status: status,
            _archivist: archivist,
            history,
        }
    }

    /// The task that finds the addresses which the proxy may reach, and says when it has them all.
    pub fn find_endpoints(&self) -> impl Future<Output = ()> + use<> {
        let management = self.management.clone();
        let fleet = self.fleet.clone();
        let balance = self.balance.clone();
        async move {
            let control_planes = ControlPlanes::start(&management, &fleet);
            management.until_listed().await;
            control_planes.until_listed().await;
            let clusters = &management.workload_clusters;
            let mut unread = Vec::new();
            clusters.for_each(|key, _| unread.push(key.clone()));
            while !unread.is_empty() {
                tokio::time::sleep(START_POLL).await;
                unread.retain(|key| {
                    clusters.get(key).is_some() && !balance.registry.has_examined(key)
                });
            }
            fleet.directory.endpoints.set_known();
            // The control planes are followed for as long as this task runs.
            std::future::pending().await
        }
    }

    /// The task of a hub without election. It ends if a hub of the same name has one.
    pub fn stay_alone(&self) -> impl Future<Output = anyhow::Error> + use<> {
        let balance = self.balance.clone();
        replicas::stay_alone(self.management.clone(), move || {
            balance.ownership.take_everything();
            balance.rebalance();
        })
    }

    pub fn elector(
        &self,
        config: &ElectionConfig,
        listener: &Listener,
        gateway: Option<&Listener>,
        tunnel: Option<&TunnelListener>,
        replica: &str,
    ) -> Elector {
        let replica = replica.to_owned();
        let url = listener.url(config.advertise_address);
        let gateway_url = gateway.map(|gateway| gateway.url(config.advertise_address));
        let tunnel_url = tunnel.map(|tunnel| tunnel.url(config.advertise_address));
        let certificate = listener.certificate();
        let own_contact = move || Contact {
            replica: replica.clone(),
            url: url.clone(),
            gateway_url: gateway_url.clone().unwrap_or_default(),
            tunnel_url: tunnel_url.clone().unwrap_or_default(),
            fingerprint: certificate
                .as_ref()
                .map(|certificate| certificate.fingerprint())
                .unwrap_or_default(),
        };
        let balance = self.balance.clone();
        let management = self.management.clone();
        let fleet = self.fleet.clone();
        let ownership = balance.ownership.clone();
        let until_connected = move || {
            standby::until_connected(management.clone(), fleet.clone(), ownership.clone()).boxed()
        };
        Elector {
            leases: Leases::new(&self.management, config, own_contact),
            until_connected: Box::new(until_connected),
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
            _reconcilers: reconcilers.start_as_leader(&management),
        })
    }
}
