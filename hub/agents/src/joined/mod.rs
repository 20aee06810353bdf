//! The clusters that an agent connects: who may join, their tunnels, and the credentials that are
//! published for them.

mod absence;
mod authority;
mod authority_secret;
mod connector;
mod enrolment;
mod join_secrets;
mod open_tunnel;
mod publication;
mod publisher;
mod replica;

use std::sync::Arc;

pub use authority::Authority;
use authority_secret::AuthoritySecret;
use cluster_tracker::{Cached, ClusterId};
use clusterhub_core::{
    fleet::Fleet,
    management::Management,
    replicas::Ownership,
    workload_cluster::{WorkloadCluster, id_of},
};
pub use connector::AgentConnector;
use dashmap::DashMap;
use enrolment::Enrolments;
use join_secrets::JoinSecrets;
use publisher::Publisher;
use replica::Replica;

use crate::protocol::identity::ClusterRef;

pub struct Agents {
    pub enrolments: Enrolments,
    pub replica: Arc<Replica>,
    management: Arc<Management>,
    connectors: Arc<DashMap<ClusterId, Arc<AgentConnector>>>,
    join_secrets: Arc<JoinSecrets>,
}

impl Agents {
    pub fn new(
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
    ) -> Arc<Self> {
        let connectors = Arc::new(DashMap::new());
        let joined = connectors.clone();
        fleet.describe_with(move |view| {
            // The agent replaces the token by itself, so its expiry needs no warning.
            if joined.contains_key(&view.id) {
                view.credentials_expire_at = None;
            }
        });
        let join_secrets = JoinSecrets::new(management);
        Arc::new(Self {
            enrolments: Enrolments::new(
                management.clone(),
                join_secrets.clone(),
                fleet.changes.clone(),
            ),
            join_secrets,
            replica: Replica::new(&management.hub_name, fleet, ownership),
            management: management.clone(),
            connectors,
        })
    }

    /// Follows the hub's CA, and publishes the joined clusters' credentials. Never returns.
    pub async fn run(self: Arc<Self>) {
        let publisher = Publisher::new(
            &self.management,
            &self.replica,
            &self.connectors,
            &self.join_secrets,
        );
        let _publishing = self.management.connections.run(publisher);
        let secret = AuthoritySecret::new(&self.management, &self.join_secrets);
        secret.follow(|authority| self.install(authority)).await;
    }

    fn install(&self, authority: Authority) {
        let current = self.replica.authority();
        if current.is_some_and(|current| current.certificate == authority.certificate) {
            return;
        }
        self.replica.set_authority(authority);
        let joined = Vec::from_iter(
            self.connectors
                .iter()
                .map(|connector| connector.key().clone()),
        );
        // The publisher then puts the new CA on each of them.
        for id in &joined {
            self.replica.supplies.announce(id);
        }
    }

    /// Waits until this replica can tell who may connect.
    pub async fn until_ready(&self) -> Arc<Authority> {
        self.management.until_listed().await;
        self.replica.until_it_has_authority().await
    }

    /// Returns the connector of a joined cluster, and tells it which agent may connect.
    pub fn follow(&self, declared: &Cached<WorkloadCluster>) -> Arc<AgentConnector> {
        let id = id_of(declared.key());
        let cluster = ClusterRef::new(&id, join_secrets::id_of(declared));
        let known = self
            .connector(&id)
            .filter(|connector| connector.cluster == cluster);
        let connector = known.unwrap_or_else(|| {
            self.forget(&id);
            let new = AgentConnector::new(cluster, self.replica.clone());
            self.connectors.insert(id, new.clone());
            new
        });
        let enrolment = declared.enrolment();
        connector.expect(enrolment.map(|enrolment| enrolment.token_digest));
        connector
    }

    pub fn connector(&self, id: &ClusterId) -> Option<Arc<AgentConnector>> {
        Some(self.connectors.get(id)?.clone())
    }

    /// Closes the tunnel of a cluster that another replica owns now.
    pub fn release(&self, id: &ClusterId) {
        if let Some(connector) = self.connector(id) {
            connector.release();
        }
    }

    /// Closes a cluster's tunnel, and drops its credentials.
    pub fn forget(&self, id: &ClusterId) {
        if let Some((_, connector)) = self.connectors.remove(id) {
            connector.expect(None);
        }
    }
}
