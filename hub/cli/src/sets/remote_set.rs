//! The ManifestSet that a command names, in the management cluster.

use anyhow::{Context, bail, ensure};
use clap::Args;
use cluster_tracker::{Cluster, ObjectKey, Source};
use clusterhub_api::{ManifestSet, ManifestSource};
use clusterhub_core::{
    kubernetes::{Labels, requests},
    workload_cluster::WorkloadCluster,
};
use clusterhub_delivery::storage::parts::{Parts, Purpose};
use http::Method;
use serde_json::{Value, json};

use crate::{
    management::{ManagementFlags, OpenCluster, object_name},
    output::plain,
};

/// The hub writes a set's status up to ten times a second, and each write makes a write to the spec
/// conflict.
const SWITCH_ATTEMPTS: usize = 50;

#[derive(Args)]
pub struct SetFlags {
    /// The ManifestSet
    #[arg(value_name = "SET", value_parser = object_name)]
    name: String,
    /// The set's namespace; by default that of the context
    #[arg(long, short, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    #[command(flatten)]
    management: ManagementFlags,
}

pub struct RemoteSet {
    pub key: ObjectKey,
    connection: OpenCluster,
}

impl SetFlags {
    pub async fn connect(&self) -> anyhow::Result<RemoteSet> {
        let connection = self.management.connect().await?;
        let client = connection.cluster.client()?;
        let namespace = self
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        Ok(RemoteSet {
            key: ObjectKey::new(namespace, &self.name),
            connection,
        })
    }
}

impl RemoteSet {
    pub fn cluster(&self) -> &Cluster {
        &self.connection.cluster
    }

    /// Where `clusterhub deliver` keeps its sources.
    pub fn parts(&self) -> Parts<'_> {
        Parts {
            management: self.cluster(),
            set: &self.key,
            purpose: Purpose::Sources,
        }
    }

    pub async fn find(&self) -> anyhow::Result<Option<ManifestSet>> {
        match requests::get(self.cluster(), &self.path()).await {
            Ok(set) => Ok(Some(set)),
            Err(cluster_tracker::Error::Api(status)) if status.code == 404 => {
                let names_object = status
                    .details
                    .is_some_and(|details| !details.name.is_empty());
                ensure!(
                    names_object,
                    "this cluster has no ManifestSets; check --context, or install the hub"
                );
                Ok(None)
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot read the ManifestSet {}", self.key))
            }
        }
    }

    pub async fn get(&self) -> anyhow::Result<ManifestSet> {
        self.find()
            .await?
            .with_context(|| format!("there is no ManifestSet {}", self.key))
    }

    /// Those of the set's namespace.
    pub async fn workload_clusters(&self) -> Result<Vec<WorkloadCluster>, cluster_tracker::Error> {
        let all = ObjectKey::new(self.key.namespace(), "");
        let path = Source::of::<clusterhub_api::WorkloadCluster>().path(&all);
        requests::list(self.cluster(), &path).await
    }

    /// Patches the spec and annotations in one write, unless the spec has changed since it was
    /// `seen`, or the set is no longer `fit`.
    pub async fn switch(
        &self,
        seen: &ManifestSet,
        spec: &Value,
        annotations: &Labels,
        fit: impl Fn(&ManifestSet) -> bool,
    ) -> anyhow::Result<ManifestSet> {
        let mut version = seen.metadata.resource_version.clone();
        for _attempt in 0..SWITCH_ATTEMPTS {
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}, "spec": spec});
            match requests::send(self.cluster(), Method::PATCH, &self.path(), &patch).await {
                Err(error) if error.code() == Some(409) => {}
                patched => {
                    return patched
                        .with_context(|| format!("cannot change the ManifestSet {}", self.key));
                }
            }
            let now = self.get().await?;
            if !has_same_spec(seen, &now) || !fit(&now) {
                break;
            }
            version = now.metadata.resource_version;
        }
        bail!(
            "someone else changed the ManifestSet {} meanwhile; run the command again",
            self.key
        )
    }

    /// The set is switched by now, so a failure here is only worth a warning.
    pub async fn clean_up(&self, parts: &[ManifestSource], used: &[ManifestSource]) {
        if let Err(error) = self.parts().delete_unless_used(parts, used).await {
            eprintln!(
                "warning: unused parts stay until the next delivery: {}",
                plain(&error.to_string())
            );
        }
    }

    fn path(&self) -> String {
        Source::of::<ManifestSet>().path(&self.key)
    }
}

/// While this holds, another writer that has read the set can still switch it, so its parts must stay.
pub fn has_same_spec(seen: &ManifestSet, now: &ManifestSet) -> bool {
    now.metadata.uid == seen.metadata.uid && now.metadata.generation == seen.metadata.generation
}
