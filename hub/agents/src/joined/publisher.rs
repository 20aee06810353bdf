//! What the hub writes for a joined cluster: the status of its agent, and the Secrets by which
//! other controllers reach the cluster through the proxy.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, ClusterId, FeedListener, ObjectKey, Priority, Queue,
    Reconciler,
};
use clusterhub_api::SecretFormat;
use clusterhub_core::{
    kubernetes::{
        MetaOnly,
        conditions::Condition,
        copied_labels::{self, COPIED_LABELS},
        map_patch, marks, requests,
        secret::{VersionOnly, owned_by},
    },
    management::Management,
    workload_cluster::{
        WorkloadCluster,
        agent::{PUBLISHED_BY, published_name},
        id_of, key_of,
    },
};
use dashmap::DashMap;
use jiff::Timestamp;
use kube::core::Expression;
use serde_json::json;

use super::{
    connector::AgentConnector, join_secrets::JoinSecrets, publication::Publication,
    replica::Replica,
};
use crate::stored::{CONTROLLERS_ACCOUNT, server_url};

/// This condition is present, and false, only while a Secret cannot be published.
const CREDENTIALS_PUBLISHED: &str = "CredentialsPublished";
const CONFLICT: &str = "Conflict";
const RECHECK: Duration = Duration::from_secs(10);
const FORMATS: [SecretFormat; 2] = [SecretFormat::Kubeconfig, SecretFormat::ArgoCD];

pub struct Publisher {
    management: Arc<Management>,
    replica: Arc<Replica>,
    connectors: Arc<DashMap<ClusterId, Arc<AgentConnector>>>,
    join_secrets: Arc<JoinSecrets>,
    problems: Arc<DashMap<ClusterId, Condition>>,
}

pub struct Caches {
    workload_clusters: Cache<WorkloadCluster>,
    published: Cache<MetaOnly>,
    _secrets: Cache<VersionOnly>,
    _supplies: FeedListener<ClusterId>,
}

/// Why a Secret cannot be published.
#[derive(derive_more::From)]
enum Obstacle {
    /// Only a person can remove this obstacle.
    Lasting {
        reason: &'static str,
        message: String,
    },
    #[from]
    Request(cluster_tracker::Error),
}

enum SecretOwner {
    Nobody,
    ThisHub,
    Another,
}

impl Reconciler for Publisher {
    const NAME: &'static str = "agent-secrets";
    type Key = ObjectKey;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Caches {
        let workload_clusters = self
            .management
            .follow_workload_clusters(queue, |queue, change| {
                let mut versions = change.old.into_iter().chain(change.new);
                if versions.any(|cluster| cluster.spec.agent.is_some()) {
                    queue.add(change.key.clone(), change.priority);
                }
            });
        let ours = Expression::Equal(PUBLISHED_BY.into(), self.management.hub_name.clone());
        let source = self.management.source("v1", "secrets").labelled(ours);
        let all = workload_clusters.clone();
        let published = queue.watch_changes(source.metadata_only(), move |queue, change| {
            for cluster in all.find(WorkloadCluster::BY_SECRET, &change.key.to_string()) {
                queue.add(cluster.key().clone(), change.priority);
            }
        });
        let all = workload_clusters.clone();
        let source = self.management.secrets.source().clone();
        let secrets = queue.watch_changes(source, move |queue, change| {
            let users = all.find(WorkloadCluster::BY_SECRET, &change.key.to_string());
            for cluster in users.iter().filter(|user| user.spec.agent.is_some()) {
                queue.add(cluster.key().clone(), change.priority);
            }
        });
        let queue = queue.clone();
        let supplies = &self.replica.supplies;
        Caches {
            workload_clusters,
            published,
            _secrets: secrets,
            _supplies: supplies.listen(move |id| queue.add(key_of(id), Priority::Bulk)),
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        caches: &Caches,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let id = id_of(key);
        let is_ours = |declared: &Cached<WorkloadCluster>| {
            declared.status.hub.as_deref() == Some(&self.management.hub_name)
                && self.replica.ownership.owns(&id)
        };
        // The Secrets of a deleted cluster are deleted with its other dependents.
        let Some(declared) = caches.workload_clusters.get(key).filter(is_ours) else {
            self.report(&id, None);
            return Ok(Action::Done);
        };
        if declared.spec.agent.is_some() {
            let authority = self.replica.authority();
            let certificate = authority
                .as_ref()
                .map(|authority| authority.certificate.as_str());
            self.join_secrets
                .copy_to_status(&declared, certificate)
                .await?;
        }
        let mut problem = None;
        for format in FORMATS {
            match self.converge(&caches.published, &declared, format).await {
                Ok(()) => {}
                Err(Obstacle::Request(error)) => return Err(error.into()),
                Err(Obstacle::Lasting { reason, message }) => {
                    problem = Some(Condition::fails(CREDENTIALS_PUBLISHED, reason, &message));
                }
            }
        }
        // Nothing announces that someone else's Secret has gone.
        let action = match problem {
            Some(_) => Action::RequeueAfter(RECHECK),
            None => Action::Done,
        };
        self.report(&id, problem);
        Ok(action)
    }
}

/// ApplicationSets select clusters by the labels of Argo CD's Secret. Returns the Secret as it is
/// afterwards.
async fn copy_labels(
    published: &Cache<MetaOnly>,
    declared: &WorkloadCluster,
    secret: Cached<MetaOnly>,
) -> Result<Cached<MetaOnly>, cluster_tracker::Error> {
    let mut wanted = copied_labels::copyable(&declared.metadata.labels);
    // The hub's own marks on the Secret must not follow what anyone writes on the WorkloadCluster.
    wanted.retain(|key, _| !key.starts_with("clusterhub.dev/"));
    let copied = copied_labels::on(&secret.metadata);
    if copied == wanted {
        return Ok(secret);
    }
    let keys: Vec<&str> = wanted.keys().map(String::as_str).collect();
    let patch = json!({"metadata": {
        "labels": map_patch(&copied, &wanted),
        "annotations": {COPIED_LABELS: keys.join(",")},
    }});
    published.patch_unchanged(&secret, patch).await
}

impl Publisher {
    pub fn new(
        management: &Arc<Management>,
        replica: &Arc<Replica>,
        connectors: &Arc<DashMap<ClusterId, Arc<AgentConnector>>>,
        join_secrets: &Arc<JoinSecrets>,
    ) -> Self {
        let problems: Arc<DashMap<ClusterId, Condition>> = Arc::default();
        let shown = problems.clone();
        replica.fleet.describe_with(move |view| {
            let problem = shown.get(&view.id).map(|problem| problem.clone());
            view.conditions.extend(problem);
        });
        Self {
            management: management.clone(),
            replica: replica.clone(),
            connectors: connectors.clone(),
            join_secrets: join_secrets.clone(),
            problems,
        }
    }

    fn report(&self, id: &ClusterId, problem: Option<Condition>) {
        let earlier = match problem.clone() {
            Some(problem) => self.problems.insert(id.clone(), problem),
            None => self.problems.remove(id).map(|(_, problem)| problem),
        };
        if earlier != problem {
            self.replica.fleet.changes.announce(id);
        }
    }

    async fn converge(
        &self,
        published: &Cache<MetaOnly>,
        declared: &Cached<WorkloadCluster>,
        format: SecretFormat,
    ) -> Result<(), Obstacle> {
        let id = id_of(declared.key());
        let hub = &self.management.hub_name;
        let key = ObjectKey::new(id.namespace(), &published_name(id.name(), format));
        let owner = marks::owner(hub, &id);
        let existing = published.get(&key);
        let existing = existing.filter(|old| old.metadata.annotation(marks::OWNER) == Some(&owner));
        let agent = declared.spec.agent.as_ref();
        if !agent.is_some_and(|agent| agent.publish.contains(&format)) {
            if let Some(unwanted) = existing {
                published.delete(&unwanted).await?;
            }
            return Ok(());
        }
        let existing = match existing {
            Some(old) if format == SecretFormat::ArgoCD => {
                Some(copy_labels(published, declared, old).await?)
            }
            other => other,
        };
        let connector = self.connectors.get(&id).map(|connector| connector.clone());
        let Some(supplied) = connector.and_then(|connector| connector.credentials()) else {
            return Ok(());
        };
        let Some(publication) = Publication::of(&supplied.raw, server_url(hub, &id)) else {
            return Err(Obstacle::Lasting {
                reason: "NoAccount",
                message: format!(
                    "the agent supplies no token of the account {CONTROLLERS_ACCOUNT}; run \
                     `clusterhub join --publish`, and apply what it prints"
                ),
            });
        };
        let mut secret = owned_by(hub, &id, key.name());
        secret["metadata"]["labels"][PUBLISHED_BY] = json!(hub);
        publication.write_into(&mut secret, &id, format);
        match existing {
            Some(old) if !publication.replaces(&old.metadata, Timestamp::now()) => {}
            Some(old) => {
                published.patch_unchanged(&old, secret).await?;
            }
            None => match self.holder(&id, &key).await? {
                SecretOwner::Nobody => {
                    published.create(key.namespace(), &secret).await?;
                }
                // The Secret's watch event queues the cluster again.
                SecretOwner::ThisHub => {}
                SecretOwner::Another => {
                    return Err(Obstacle::Lasting {
                        reason: CONFLICT,
                        message: format!("Secret {key} exists and is not the hub's; delete it"),
                    });
                }
            },
        }
        Ok(())
    }

    /// Finds who owns a Secret that the watch of published Secrets lacks. The watch of all Secrets
    /// may be ahead of that watch or behind it, so the server is asked before a conflict is
    /// reported.
    async fn holder(&self, id: &ClusterId, key: &ObjectKey) -> Result<SecretOwner, Obstacle> {
        let management = &self.management;
        if management.secrets.get(key).is_none() {
            return Ok(SecretOwner::Nobody);
        }
        let problem = self.problems.get(id).map(|problem| problem.clone());
        if problem.is_some_and(|problem| problem.reason == CONFLICT) {
            return Ok(SecretOwner::Another);
        }
        let path = management.secrets.source().path(key);
        let found = requests::get_metadata(&management.connections.main, &path, "").await;
        let MetaOnly { metadata } = match found {
            Err(error) if error.code() == Some(404) => return Ok(SecretOwner::Nobody),
            found => found?,
        };
        let hub = &management.hub_name;
        let is_published = metadata.labels.get(PUBLISHED_BY) == Some(hub);
        if is_published && metadata.annotation(marks::OWNER) == Some(&marks::owner(hub, id)) {
            return Ok(SecretOwner::ThisHub);
        }
        Ok(SecretOwner::Another)
    }
}
