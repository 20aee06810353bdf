//! A WorkloadCluster and its Secret, as `register` and `join` write them.

use anyhow::{Context, bail, ensure};
use clap::Args;
use cluster_tracker::{Cluster, ClusterId, Error, ObjectKey, Source};
use clusterhub_api::WorkloadCluster;
use clusterhub_core::{
    kubernetes::{
        Labels,
        backup::RESTORE_STATUS,
        dependent::WRITTEN_FOR,
        outdated_crd::check_kept,
        requests,
        secret::{self, Secret},
    },
    workload_cluster::{DISCOVERED_FROM, key_of},
};
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::management::{ManagementFlags, OpenCluster, object_name};

#[derive(Args)]
pub struct RegistrationFlags {
    /// The WorkloadCluster's namespace; by default that of the management cluster's context
    #[arg(long, short, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// A label for the WorkloadCluster; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    label: Vec<(String, String)>,
    /// The namespace in the cluster for the hub's account and inventories; by default the one that
    /// it has, or kube-system
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    system_namespace: Option<String>,
    #[command(flatten)]
    pub management: ManagementFlags,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("must be KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

pub struct Registration<'a> {
    pub id: ClusterId,
    pub secret_name: String,
    /// Whether the server is to check each write and store nothing.
    pub is_dry_run: bool,
    management: &'a Cluster,
    labels: Labels,
    /// None to keep the one that the WorkloadCluster has.
    system_namespace: Option<String>,
}

impl RegistrationFlags {
    /// The cluster's Secret is `NAME-SUFFIX`.
    pub fn registration<'a>(
        &self,
        management: &'a OpenCluster,
        name: &str,
        secret_suffix: &str,
    ) -> anyhow::Result<Registration<'a>> {
        let client = management.cluster.client()?;
        let namespace = self.namespace.as_deref();
        Ok(Registration {
            id: ClusterId::new(namespace.unwrap_or(client.default_namespace()), name),
            secret_name: secret::name_for(name, secret_suffix),
            is_dry_run: false,
            management: &management.cluster,
            system_namespace: self.system_namespace.clone(),
            labels: self.label.iter().cloned().collect(),
        })
    }
}

impl Registration<'_> {
    /// Gives the WorkloadCluster if it exists, and fails if it or its Secret is someone else's.
    pub async fn inspect(&self) -> anyhow::Result<Option<WorkloadCluster>> {
        if let Some(secret) = self.secret(&self.secret_name).await? {
            let written_for = secret.metadata.annotations.get(WRITTEN_FOR);
            ensure!(
                written_for.is_some_and(|name| name == self.id.name()),
                "the Secret {} exists, and is not for this command to replace; delete it, or \
                 choose another name",
                self.key(&self.secret_name)
            );
        }
        let Some(cluster) = self.cluster().await? else {
            return Ok(None);
        };
        if let Some(origin) = cluster.annotations().get(DISCOVERED_FROM) {
            bail!(
                "{} was discovered from {origin}; choose another name",
                self.id
            );
        }
        let is_deleting = cluster.metadata.deletion_timestamp.is_some();
        ensure!(
            !is_deleting,
            "{} is being deleted; try again later",
            self.id
        );
        Ok(Some(cluster))
    }

    pub async fn cluster(&self) -> anyhow::Result<Option<WorkloadCluster>> {
        let found = self.find(&clusters(), self.id.name()).await;
        found.with_context(|| format!("cannot read the WorkloadCluster {}", self.id))
    }

    pub async fn secret(&self, name: &str) -> anyhow::Result<Option<Secret>> {
        let found = self.find(&secrets(), name).await;
        found.with_context(|| format!("cannot read the Secret {}", self.key(name)))
    }

    /// Sets the labels, these annotations and these fields of the spec, and leaves all else as it is.
    pub async fn write_cluster(
        &self,
        mut annotations: Value,
        mut spec: Value,
    ) -> anyhow::Result<WorkloadCluster> {
        annotations[RESTORE_STATUS] = json!("true");
        spec["secretRef"] =
            json!({"name": self.secret_name, "key": null, "context": null, "format": null});
        if let Some(namespace) = &self.system_namespace {
            spec["systemNamespace"] = json!(namespace);
        }
        let cluster = json!({
            "apiVersion": "clusterhub.dev/v1alpha1",
            "kind": "WorkloadCluster",
            "metadata": {"name": self.id.name(), "labels": self.labels, "annotations": annotations},
            "spec": spec,
        });
        let written = self.write(&clusters(), &key_of(&self.id), &cluster).await;
        let written: WorkloadCluster = written.map_err(|error| match &error {
            Error::Api(status) if status.code == 404 && !status.message.contains("namespaces") => {
                anyhow::anyhow!(
                    "this cluster has no WorkloadClusters; check --context, or install the hub"
                )
            }
            _ => anyhow::Error::from(error)
                .context(format!("cannot write the WorkloadCluster {}", self.id)),
        })?;
        check_kept("spec", &cluster["spec"], &written.spec)?;
        Ok(written)
    }

    /// The hub deletes the Secret with the WorkloadCluster.
    pub async fn write_secret(&self, data: &Value) -> anyhow::Result<()> {
        let mut secret = secret::dependent(&self.id, &self.secret_name);
        secret["metadata"]["annotations"][WRITTEN_FOR] = json!(self.id.name());
        secret["metadata"]["ownerReferences"] = Value::Null;
        secret["stringData"] = data.clone();
        let key = self.key(&self.secret_name);
        let written = self.write::<Secret>(&secrets(), &key, &secret).await;
        written.with_context(|| format!("cannot write the Secret {key}"))?;
        Ok(())
    }

    async fn find<T: DeserializeOwned>(
        &self,
        kind: &Source,
        name: &str,
    ) -> Result<Option<T>, Error> {
        requests::find(self.management, &kind.path(&self.key(name))).await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        kind: &Source,
        key: &ObjectKey,
        object: &Value,
    ) -> Result<T, Error> {
        let query = if self.is_dry_run { "?dryRun=All" } else { "" };
        requests::upsert(self.management, kind, key, object, query).await
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.id.namespace(), name)
    }
}

fn clusters() -> Source {
    Source::of::<WorkloadCluster>()
}

fn secrets() -> Source {
    Source::new("v1", "secrets")
}
