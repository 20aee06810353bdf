//! The agent's Secret, which holds its settings and its key.

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{ObjectKey, Source};
use clusterhub_core::kubernetes::{
    requests,
    secret::{Data, text},
};
use http::Method;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::own_cluster::OwnCluster;
use crate::stored::{AGENT_NAME, agent_secret};

pub struct Store<'a> {
    pub own_cluster: &'a OwnCluster,
    pub key: ObjectKey,
    data: Data,
    version: Option<String>,
}

impl<'a> Store<'a> {
    pub async fn read(own_cluster: &'a OwnCluster) -> anyhow::Result<Self> {
        let mut store = Self {
            own_cluster,
            key: own_cluster.key(AGENT_NAME),
            data: Data::new(),
            version: None,
        };
        store.refresh().await?;
        Ok(store)
    }

    pub async fn refresh(&mut self) -> anyhow::Result<()> {
        let read = requests::get(&self.own_cluster.cluster().await?, &self.path()).await;
        self.keep(read.with_context(|| format!("cannot read the Secret {}", self.key))?);
        Ok(())
    }

    /// None if the key is missing or blank.
    pub fn get(&self, key: &str) -> Option<String> {
        Some(text(&self.data, key)).filter(|value| !value.is_empty())
    }

    pub fn required(&self, key: &str) -> anyhow::Result<String> {
        let value = text(&self.data, key);
        ensure!(
            !value.is_empty(),
            "the Secret {} has no key {key:?}; apply what `clusterhub join` prints",
            self.key
        );
        Ok(value)
    }

    pub fn has_controllers(&self) -> bool {
        text(&self.data, agent_secret::HAS_CONTROLLERS).eq_ignore_ascii_case("true")
    }

    /// Sets or removes keys in one write, which fails if the Secret has changed since it was read.
    /// So two agents cannot overwrite each other's key.
    pub async fn write(&mut self, changes: &[(&str, Option<&str>)]) -> anyhow::Result<()> {
        let encoded = |(key, value): &(&'_ str, Option<&str>)| {
            (
                key.to_string(),
                json!(value.map(|value| STANDARD.encode(value))),
            )
        };
        let data = Value::Object(changes.iter().map(encoded).collect());
        let patch = json!({"metadata": {"resourceVersion": self.version}, "data": data});
        let cluster = self.own_cluster.cluster().await?;
        let written = requests::send(&cluster, Method::PATCH, &self.path(), &patch).await;
        self.keep(written.with_context(|| format!("cannot write the Secret {}", self.key))?);
        Ok(())
    }

    fn keep(&mut self, secret: Secret) {
        self.data = secret.data.unwrap_or_default();
        self.version = secret.metadata.resource_version;
    }

    fn path(&self) -> String {
        Source::new("v1", "secrets").path(&self.key)
    }
}
