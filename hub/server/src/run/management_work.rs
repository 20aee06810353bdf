//! Wires together what a replica does in the management cluster.

use std::sync::Arc;

use cluster_tracker::Controller;
use clusterhub_controllers::{CatchUp, Discovery, PauseReporters, Pausers};
use clusterhub_core::{
    config::{ElectionConfig, ManagementConfig},
    fleet::Fleet,
    management::Management,
    own_faults::OwnFaultWatcher,
    replicas::{self, Contact, Elector, LeaderOnly, Leases, Ownership},
};
use clusterhub_delivery::{self, ManifestSets};
use futures::FutureExt;

use super::{ports::Ports, standby, supervisor::Supervisor};
use crate::{
    cluster_profiles::{GatewayAccess, ProfileWriter},
    dependents::Dependents,
    history::{Archiver, History},
    load_balancers::{LoadBalancers, Teardown},
    proxy::control_planes::ControlPlanes,
    registry::{Extras, Registry},
    status::StatusWriter,
};

/// What every replica does in the management cluster, until this is dropped.
pub struct ManagementWork {
    pub management: Arc<Management>,
    fleet: Arc<Fleet>,
    balance: Arc<Balance>,
    _status: Controller<StatusWriter>,
    _archiver: Controller<Archiver>,
    _pause_reporters: PauseReporters,
    pub history: Arc<History>,
    pub catch_up: Arc<CatchUp>,
    pub manifest_sets: Option<Arc<ManifestSets>>,
}

/// The work that depends on this replica's share.
struct Balance {
    ownership: Arc<Ownership>,
    registry: Registry,
    leader_jobs: LeaderOnly<LeaderJobs>,
}

/// What only the leader does, until this is dropped.
struct LeaderJobs {
    _discovery: Discovery,
    _pausers: Pausers,
    _profiles: Option<Controller<ProfileWriter>>,
    _dependents: Controller<Dependents>,
    _teardown: Option<Controller<Teardown>>,
    _manifest_sets: Option<clusterhub_delivery::LeaderJobs>,
}

impl ManagementWork {
    pub fn start(
        config: &Arc<ManagementConfig>,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
        extras: Extras,
        gateway: Option<GatewayAccess>,
        supervisor: &mut Supervisor,
    ) -> Self {
        // All of these start before the registry, so that they hear of every cluster that it takes up.
        let load_balancers = config.load_balancers.as_ref();
        let load_balancers =
            load_balancers.map(|config| LoadBalancers::start(config, management, fleet));
        let manifest_sets = config
            .manifest_sets
            .then(|| Arc::new(ManifestSets::start(management, fleet)));
        let (history, archiver) = History::in_status(fleet, ownership, management);
        let archiver = management.connections.run_in_background(archiver);
        supervisor.spawn("history recorder", history.record());
        let storing = history.clone();
        let own_faults = OwnFaultWatcher::new(fleet, management, ownership, move || {
            let history = storing.clone();
            // If this fails, the statuses that were written in time say the same.
            async move { drop(history.store_uptime().await) }.boxed()
        });
        supervisor.spawn("own-fault watcher", own_faults.run());
        let status = StatusWriter::start(management, fleet, &history);
        let pause_reporters = PauseReporters::start(config.pause, management, fleet);
        let catch_up = Arc::new(CatchUp::start(config, management, fleet, ownership));
        let balance = Arc::new(Balance {
            ownership: ownership.clone(),
            registry: Registry::start(config, management, fleet, ownership, extras),
            leader_jobs: LeaderJobs::when_leading(
                config.clone(),
                management.clone(),
                catch_up.clone(),
                gateway,
                load_balancers,
                manifest_sets.clone(),
            ),
        });
        balance.rebalance();
        Self {
            management: management.clone(),
            fleet: fleet.clone(),
            balance,
            _status: status,
            _archiver: archiver,
            _pause_reporters: pause_reporters,
            history,
            catch_up,
            manifest_sets,
        }
    }

    /// The task that finds the addresses which the proxy may reach, and reports when it has them
    /// all.
    pub fn find_endpoints(&self) -> impl Future<Output = ()> + use<> {
        let management = self.management.clone();
        let fleet = self.fleet.clone();
        let balance = self.balance.clone();
        async move {
            let control_planes = ControlPlanes::start(&management, &fleet);
            management.until_listed().await;
            control_planes.until_listed().await;
            balance.registry.until_all_examined().await;
            fleet.directory.endpoints.set_known();
            // The control planes are followed for as long as this task runs.
            std::future::pending().await
        }
    }

    /// The task of a hub without election. The task ends if a hub of the same name uses election.
    pub fn stay_alone(&self) -> impl Future<Output = anyhow::Error> + use<> {
        let balance = self.balance.clone();
        replicas::stay_alone(self.management.clone(), move || {
            balance.ownership.take_everything();
            balance.rebalance();
        })
    }

    pub fn elector(&self, config: &ElectionConfig, ports: &Ports) -> Elector {
        let replica = self.fleet.replica.clone();
        let address = config.advertise_address;
        let url = ports.rest.url(address);
        let gateway_url = ports.gateway.as_ref().map(|port| port.url(address));
        let tunnel_url = ports.agents.as_ref().map(|port| port.url(address));
        let certificate = ports.rest.certificate();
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
        catch_up: Arc<CatchUp>,
        gateway: Option<GatewayAccess>,
        load_balancers: Option<LoadBalancers>,
        sets: Option<Arc<ManifestSets>>,
    ) -> LeaderOnly<Self> {
        LeaderOnly::new(move || {
            catch_up.review_all();
            Self {
                _discovery: Discovery::start(&config, &management),
                _pausers: Pausers::start(config.pause, &management),
                _profiles: config
                    .publish_cluster_profiles
                    .then(|| ProfileWriter::start(&management, gateway.clone())),
                _dependents: management.connections.run_in_background(Dependents::new(
                    &management,
                    sets.as_deref().map(ManifestSets::cache),
                )),
                _teardown: load_balancers.as_ref().map(LoadBalancers::start_teardown),
                _manifest_sets: sets.as_deref().map(ManifestSets::start_leader_jobs),
            }
        })
    }
}
