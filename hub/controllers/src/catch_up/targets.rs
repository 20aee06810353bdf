//! Matches objects with WorkloadClusters, by the Secret that both use.
//!
//! An address would not do. Any tenant may register one, and would then see the objects of others,
//! and have them synced.

use cluster_tracker::{Cache, Cached, ObjectKey};
use clusterhub_core::{
    kubernetes::conditions::clip, origins::ArgoSecret, workload_cluster::WorkloadCluster,
};

use super::object::Target;
use crate::discovery::flux::covers;

pub struct Targets {
    pub clusters: Cache<WorkloadCluster>,
    /// None for Flux.
    pub argo_secrets: Option<Cache<ArgoSecret>>,
}

impl Targets {
    pub fn clusters_of(&self, target: &Target) -> Vec<Cached<WorkloadCluster>> {
        let (secrets, key) = match target {
            Target::Secret { secret, key } => (vec![secret.clone()], key),
            Target::Destination(_) => {
                let entries = self.argo_secrets_of(target);
                (
                    entries.iter().map(|entry| entry.key().clone()).collect(),
                    &None,
                )
            }
        };
        let mut clusters = Vec::new();
        for secret in secrets {
            let users = self
                .clusters
                .find(WorkloadCluster::BY_SECRET, &secret.to_string());
            clusters.extend(users.into_iter().filter(|user| {
                let reference = &user.spec.secret_ref;
                reference.name != secret.name() || covers(reference, key)
            }));
        }
        clusters
    }

    pub fn argo_secrets_of(&self, target: &Target) -> Vec<Cached<ArgoSecret>> {
        let secrets = self.argo_secrets.as_ref();
        let find = |secrets: &Cache<ArgoSecret>| {
            secrets.find(ArgoSecret::BY_DESTINATION, &target.index_value())
        };
        secrets.map(find).unwrap_or_default()
    }

    pub fn argocd_name(&self, cluster: &ObjectKey) -> Option<String> {
        let declared = self.clusters.get(cluster)?;
        let secret = ObjectKey::new(cluster.namespace(), &declared.spec.secret_ref.name);
        let entry = self.argo_secrets.as_ref()?.get(&secret)?;
        entry.own_name().map(clip)
    }

    /// The values of [`Target::index_value`] that may lead to a cluster.
    pub fn index_values(&self, cluster: &WorkloadCluster) -> Vec<String> {
        let mut names = cluster.published_secrets();
        names.push(cluster.spec.secret_ref.name.clone());
        let secrets = names
            .iter()
            .map(|name| ObjectKey::new(&cluster.metadata.namespace, name));
        let Some(argo_secrets) = &self.argo_secrets else {
            return secrets.map(|secret| secret.to_string()).collect();
        };
        let entries = secrets.filter_map(|secret| argo_secrets.get(&secret));
        entries
            .flat_map(|entry| entry.destinations.clone())
            .collect()
    }
}
