//! Keeps the directory in step with the WorkloadClusters and their Secrets.

mod credentials;
mod reading;
mod reservations;
mod resolved;
mod watches;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cached, Cluster, ClusterId, Controller, Feed, ObjectKey, Priority, Queue,
    Reconciler,
};
use clusterhub_agents::joined::Agents;
use clusterhub_core::{
    config::ManagementConfig,
    credentials::{renewed_token, secret::SecretReader},
    fleet::{
        Fleet,
        directory::{ClusterSpec, Declaration},
        endpoints::Claimant,
        policy::Overrides,
        view::ClusterView,
    },
    kubernetes::conditions::Condition,
    management::Management,
    replicas::{Ownership, Role},
    workload_cluster::{WorkloadCluster, id_of, key_of},
};
use credentials::Credentials;
use dashmap::DashMap;
use reservations::Reservations;
use resolved::{ResolvedAccess, name_the_rejected_secret};
use tokio::time::Instant;
use watches::Caches;

use crate::{
    renewal::Renewals,
    secret_fetcher::{SecretFetcher, Unread},
};

/// Nothing announces that a namespace has room again.
const ROOM_POLL: Duration = Duration::from_secs(10);

/// What the hub's optional ports need of the registry.
pub struct Extras {
    /// Whether the registry also reads the Secrets of the clusters that other replicas track.
    pub locates_all: bool,
    /// None if the hub accepts no agents.
    pub agents: Option<Arc<Agents>>,
}

/// Runs until it is dropped.
pub struct Registry {
    controller: Controller<Registrar>,
}

impl Registry {
    pub fn start(
        config: &ManagementConfig,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
        extras: Extras,
    ) -> Self {
        let declarations = management.workload_clusters.clone();
        fleet.describe_with(move |view| name_the_rejected_secret(view, &declarations));
        let controller = management.connections.run(Registrar {
            management: management.clone(),
            fleet: fleet.clone(),
            ownership: ownership.clone(),
            secret_fetcher: SecretFetcher::new(management),
            secret_reader: SecretReader::default(),
            grace: config.credentials_grace,
            extras,
            renewals: Renewals::new(management, fleet),
            known: DashMap::new(),
            reservations: Reservations::new(management.memory.clone()),
            reconciled: Feed::default(),
        });
        Self { controller }
    }

    /// Waits until the management cluster has answered for the Secret of each present cluster.
    pub async fn until_all_examined(&self) {
        let Registrar {
            management,
            known,
            reservations,
            reconciled,
            ..
        } = self.controller.reconciler();
        let clusters = &management.workload_clusters;
        let mut keys = Vec::new();
        clusters.for_each(|key, _| keys.push(key.clone()));
        for key in keys {
            let is_examined = || {
                let id = id_of(&key);
                known.get(&id).is_some_and(|known| known.is_examined)
                    || reservations.is_refused(&id)
            };
            let is_done = || (is_examined() || clusters.get(&key).is_none()).then_some(());
            reconciled.wait_for(&key, is_done).await;
        }
    }

    /// Stops tracking the clusters that this replica no longer owns before it returns, and queues
    /// those that it has gained.
    pub fn rebalance(&self) {
        let registrar = self.controller.reconciler();
        let directory = &registrar.fleet.directory;
        let queue = self
            .controller
            .queue(registrar.management.connections.main.id());
        for id in directory.ids() {
            let wanted = registrar.ownership.role(&id);
            let present = match directory.tracked(&id) {
                Some(_) => Role::Owner,
                None if directory.on_standby(&id).is_some() => Role::Standby,
                None => Role::None,
            };
            let stays_on_standby = wanted == Role::Standby && present == Role::Standby;
            if wanted != Role::Owner && !stays_on_standby {
                // This also announces a cluster that was not tracked, since its status may have
                // become stale or current.
                directory.untrack(&id);
                registrar.renewals.forget(&id);
                if let Some(agents) = &registrar.extras.agents {
                    agents.release(&id);
                }
            }
            if wanted != present
                && let Some(queue) = &queue
            {
                queue.add(key_of(&id), Priority::Fresh);
            }
        }
    }
}

struct Registrar {
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    ownership: Arc<Ownership>,
    secret_fetcher: SecretFetcher,
    secret_reader: SecretReader,
    grace: Duration,
    extras: Extras,
    renewals: Arc<Renewals>,
    /// For each cluster whose Secret this replica reads.
    known: DashMap<ClusterId, Known>,
    reservations: Reservations,
    reconciled: Feed<ObjectKey>,
}

struct Known {
    uid: String,
    credentials: Credentials,
    is_examined: bool,
}

/// Whether the management cluster has refused a request, so that asking again may never help.
fn is_an_answer(error: &BoxError) -> bool {
    let code = error.downcast_ref().and_then(cluster_tracker::Error::code);
    code.is_some_and(|code| code != 429)
}

impl Reconciler for Registrar {
    const NAME: &'static str = "registry";
    type Key = ObjectKey;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Caches {
        Caches::watch(&self.management, &self.fleet, queue)
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        caches: &Caches,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let action = self.register(management, caches, key).await;
        self.reconciled.announce(key);
        action
    }
}

impl Registrar {
    async fn register(
        &self,
        management: &Cluster,
        caches: &Caches,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let id = id_of(key);
        let directory = &self.fleet.directory;
        let Some(declared) = caches.workload_clusters.get(key) else {
            self.forget(&id);
            directory.remove(&id);
            return Ok(Action::Done);
        };
        // The key may have been removed above after the watch had listed its successor.
        directory.list(&id);
        let (overrides, schedule) = caches.policy_of(&declared);
        // Every replica knows the planned downtime of every cluster.
        directory.downtime.set(&id, schedule);
        let role = self.ownership.role(&id);
        if !self.extras.locates_all && role == Role::None {
            self.forget(&id);
            directory.endpoints.set(&Claimant::Registration(id), None);
            return Ok(Action::Done);
        }
        if !self.reservations.reserve(&id, role) {
            return Ok(Action::RequeueAfter(ROOM_POLL));
        }
        let credentials = self.credentials_of(&id, declared.uid());
        if declared.spec.agent.is_some() {
            self.register_joined(&declared, overrides);
            return Ok(Action::Done);
        }
        self.register_direct(management, caches, declared, credentials)
            .await
    }

    /// Reads the Secret of a cluster that the hub dials itself.
    async fn register_direct(
        &self,
        management: &Cluster,
        caches: &Caches,
        declared: Cached<WorkloadCluster>,
        mut credentials: Credentials,
    ) -> Result<Action, BoxError> {
        let id = id_of(declared.key());
        let directory = &self.fleet.directory;
        let role = self.ownership.role(&id);
        if let Some(agents) = &self.extras.agents {
            agents.forget(&id);
        }
        if !self.known.contains_key(&id) {
            self.secret_fetcher.prefetch(|| self.unread_secrets()).await;
        }
        let secrets = &caches.secrets;
        let read = reading::read_secret(
            management,
            secrets,
            &declared,
            &mut credentials,
            &self.secret_fetcher,
            &self.secret_reader,
            self.management.secret_rights(id.namespace()),
        )
        .await;
        let grace_left = credentials.expire(self.grace, Instant::now());
        let mut resolved = ResolvedAccess::of(&credentials);
        match resolved.access {
            Ok(access) if declared.spec.renew_token && role != Role::None => {
                // If this fails, the cluster keeps the access that it has, since the registered
                // token may have expired long ago.
                resolved.access = Ok(self
                    .renewals
                    .apply(&declared, access, &self.secret_fetcher)
                    .await?);
            }
            _ => self.renewals.forget(&id),
        }

        // Read again, so that a suspension through REST while the Secret was being fetched is not
        // undone.
        let newer = caches
            .workload_clusters
            .get(declared.key())
            .filter(|newer| newer.uid() == declared.uid());
        let declared = newer.unwrap_or(declared);
        let (overrides, schedule) = caches.policy_of(&declared);
        directory.downtime.set(&id, schedule);
        let spec = self.spec(&declared, resolved, overrides);
        directory.locate(&id, &spec);
        self.ownership.in_role(&id, |role| match role {
            Role::Owner => {
                directory.track(&id, spec);
                self.renewals.start(&id);
            }
            Role::Standby => directory.stand_by(&id, spec),
            Role::None => {}
        });
        self.known.insert(
            id,
            Known {
                uid: declared.uid().into(),
                credentials,
                is_examined: read.as_ref().err().is_none_or(is_an_answer),
            },
        );
        read?;
        Ok(grace_left.map_or(Action::Done, Action::RequeueAfter))
    }

    /// The Secrets that this replica needs, of the clusters that it has not examined yet.
    fn unread_secrets(&self) -> Unread {
        let mut unread = Unread::new();
        for declared in self.management.workload_clusters.all() {
            let id = id_of(declared.key());
            let is_settled = self.known.contains_key(&id) || self.reservations.is_refused(&id);
            if declared.spec.agent.is_some() || is_settled {
                continue;
            }
            let has_role = self.ownership.role(&id) != Role::None;
            if has_role || self.extras.locates_all {
                let key = ObjectKey::new(id.namespace(), &declared.spec.secret_ref.name);
                *unread.entry(key).or_default() += 1;
            }
            if has_role && declared.spec.renew_token {
                unread.insert(renewed_token::secret_key(&id), 1);
            }
        }
        unread.retain(|key, _| self.management.secrets.get(key).is_some());
        unread
    }

    fn forget(&self, id: &ClusterId) {
        self.known.remove(id);
        self.reservations.release(id);
        self.renewals.forget(id);
        if let Some(agents) = &self.extras.agents {
            agents.forget(id);
        }
    }

    /// A joined cluster's credentials come from its agent, so no Secret is read for it.
    fn register_joined(&self, declared: &Cached<WorkloadCluster>, overrides: Overrides) {
        let id = id_of(declared.key());
        let directory = &self.fleet.directory;
        self.renewals.forget(&id);
        let connector = self
            .extras
            .agents
            .as_ref()
            .map(|agents| agents.follow(declared));
        let resolved = ResolvedAccess::of_joined(declared, connector.as_ref());
        let spec = self.spec(declared, resolved, overrides);
        directory.locate(&id, &spec);
        self.ownership
            .in_role(&id, |role| match (role, &connector) {
                (Role::Owner, Some(connector)) => connector.track(spec),
                (Role::Owner, None) => drop(directory.track(&id, spec)),
                // An agent has one tunnel, which leads to the owner.
                (Role::Standby | Role::None, _) => {}
            });
        let known = Known {
            uid: declared.uid().into(),
            credentials: Credentials::default(),
            is_examined: true,
        };
        self.known.insert(id, known);
    }

    /// A WorkloadCluster that was created again under the same name is a new cluster, and inherits
    /// nothing.
    fn credentials_of(&self, id: &ClusterId, uid: &str) -> Credentials {
        if let Some(known) = self.known.get(id)
            && known.uid == uid
        {
            return known.credentials.clone();
        }
        self.fleet.directory.untrack(id);
        self.renewals.forget(id);
        Credentials::default()
    }

    fn spec(
        &self,
        declared: &Cached<WorkloadCluster>,
        resolved: ResolvedAccess,
        overrides: Overrides,
    ) -> ClusterSpec {
        let mut conditions = Vec::new();
        let is_foreign = self.management.is_foreign(declared.status.hub.as_deref());
        if is_foreign && let Some(other_hub) = &declared.status.hub {
            let message = format!("the hub {other_hub} keeps its status");
            conditions.push(Condition::fails("StatusWritten", "Conflict", &message));
        }
        conditions.push(resolved.condition);
        ClusterSpec {
            access: resolved.access,
            location: resolved.location,
            labels: declared.metadata.labels.clone(),
            overrides,
            suspended: Some(declared.spec.suspend),
            declaration: Some(Declaration {
                uid: declared.uid().into(),
                generation: declared.metadata.generation,
                created: declared.metadata.creation_timestamp,
            }),
            conditions,
            stored: (!is_foreign).then(|| ClusterView::of_stored(declared)),
        }
    }
}
