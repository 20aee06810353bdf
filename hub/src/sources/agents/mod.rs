//! The clusters that an agent connects: who may join, their tunnels, and the credentials that are
//! published for them.

mod absence;
mod authority;
mod carrier;
mod enrolment;
mod publication;
mod publisher;
mod replica;
mod tunnel;

use std::{sync::Arc, time::Duration};

pub use authority::Authority;
pub use carrier::AgentCarrier;
use cluster_tracker::{Cached, ClusterId};
use dashmap::DashMap;
use enrolment::Enrolments;
use publisher::Publisher;
use replica::Replica;

use crate::{
    fleet::Fleet,
    management::Management,
    objects::{
        agent::Enrolment,
        workload_cluster::{WorkloadCluster, id_of},
    },
    replicas::Ownership,
    tunnel::identity::ClusterRef,
};

const AUTHORITY_RETRY: Duration = Duration::from_secs(1);

pub struct Agents {
    pub enrolments: Enrolments,
    pub replica: Arc<Replica>,
    management: Arc<Management>,
    carriers: Arc<DashMap<ClusterId, Arc<AgentCarrier>>>,
}

impl Agents {
    pub fn new(
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
    ) -> Arc<Self> {
        let carriers = Arc::new(DashMap::new());
        let joined = carriers.clone();
        fleet.describe_with(move |view| {
            // The agent replaces the token by itself, so its end is nothing to warn of.
            if joined.contains_key(&view.id) {
                view.credentials_expire_at = None;
            }
        });
        Arc::new(Self {
            enrolments: Enrolments::new(management.clone()),
            replica: Replica::new(&management.hub_name, fleet, ownership),
            management: management.clone(),
            carriers,
        })
    }

    /// Reads or makes the hub's CA, and then publishes for the joined clusters for good.
    pub async fn run(self: Arc<Self>) {
        let authority = self.read_authority().await;
        let certificate = authority.certificate.clone();
        // Nothing else sets it.
        let _ = self.replica.authority.set(authority);
        let publisher =
            Publisher::new(&self.management, &self.replica, &self.carriers, certificate);
        let _publishing = self.management.connections.run(publisher);
        std::future::pending().await
    }

    async fn read_authority(&self) -> Authority {
        let management = &self.management;
        // It is not fenced, so a replica needs no Lease to start.
        let connection = management.connections.dedicated("tunnel-ca");
        let mut last_problem = String::new();
        loop {
            // It fails only if the connection is removed, which it never is.
            let _ = connection.available().await;
            let namespace = &management.lease_namespace;
            match Authority::read_or_create(&connection, namespace, &management.hub_name).await {
                Ok(authority) => return authority,
                Err(error) => {
                    let problem = format!("{error:#}");
                    if problem != last_problem {
                        tracing::warn!(problem, "no agent can connect until the hub has its CA");
                    }
                    last_problem = problem;
                }
            }
            tokio::time::sleep(AUTHORITY_RETRY).await;
        }
    }

    /// Waits until this replica can tell who may connect.
    pub async fn until_ready(&self) -> &Authority {
        self.management.until_listed().await;
        self.replica.authority.wait().await
    }

    /// Gives the carrier of a joined cluster, and tells it which agent counts.
    pub fn follow(&self, declared: &Cached<WorkloadCluster>) -> Arc<AgentCarrier> {
        let id = id_of(declared.key());
        let cluster = ClusterRef::new(&id, declared.uid());
        let carrier = self.carrier(&cluster).unwrap_or_else(|| {
            self.forget(&id);
            let new = AgentCarrier::new(cluster, self.replica.clone());
            self.carriers.insert(id, new.clone());
            new
        });
        let enrolment = Enrolment::of(&declared.metadata);
        carrier.expect(enrolment.map(|enrolment| enrolment.token_digest));
        carrier
    }

    pub fn carrier(&self, cluster: &ClusterRef) -> Option<Arc<AgentCarrier>> {
        let carrier = self.carriers.get(&cluster.id())?.clone();
        (carrier.cluster == *cluster).then_some(carrier)
    }

    /// Closes the tunnel of a cluster that another replica owns now.
    pub fn release(&self, id: &ClusterId) {
        let carrier = self.carriers.get(id).map(|carrier| carrier.clone());
        if let Some(carrier) = carrier {
            carrier.release();
        }
    }

    /// Closes a cluster's tunnel, and drops its credentials.
    pub fn forget(&self, id: &ClusterId) {
        if let Some((_, carrier)) = self.carriers.remove(id) {
            carrier.expect(None);
        }
    }
}
