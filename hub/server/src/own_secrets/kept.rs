//! Follows one Secret, and writes it if it is missing or out of date.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use cluster_tracker::{Cluster, ObjectKey, Source};
use clusterhub_core::{
    kubernetes::{
        marks, requests,
        secret::{Data, Version, VersionOnly},
    },
    management::Management,
};
use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

const RETRY: Duration = Duration::from_secs(1);
/// A certificate ages without any change to its Secret.
const REVIEW_INTERVAL: Duration = Duration::from_hours(24);

pub struct Keeper {
    /// This connection has no write fence, so a replica needs no Lease to start.
    connection: Cluster,
    hub_name: String,
    /// The hub's own.
    pub namespace: String,
}

/// What one Secret must hold.
pub trait Contents {
    const TYPE: &str = "Opaque";

    /// The keys to write, or none if `stored` will do. `stored` is empty for a missing Secret.
    fn changes(&self, stored: &Data) -> anyhow::Result<Option<Data>>;

    /// Puts the Secret's data into force.
    fn install(&mut self, _stored: Data) -> anyhow::Result<()> {
        Ok(())
    }

    /// Changes when [`Self::changes`] may have another answer.
    fn inputs(&mut self) -> Option<&mut watch::Receiver<String>> {
        None
    }
}

#[derive(Deserialize)]
struct Stored {
    metadata: Version,
    #[serde(default)]
    data: Data,
}

impl Keeper {
    pub fn new(management: &Management, purpose: &str) -> Self {
        Self {
            connection: management.connections.dedicated(purpose),
            hub_name: management.hub_name.clone(),
            namespace: management.lease_namespace.clone(),
        }
    }

    /// Never ends. While the Secret cannot be used, the last good data stays in force.
    pub async fn keep(&self, key: ObjectKey, mut contents: impl Contents) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let source = secrets().within(key.namespace()).named(key.name());
        let source = source.metadata_only().optional();
        let _watch = self
            .connection
            .watch::<VersionOnly>(source, move |_| notify.notify_one());
        let mut last_problem = None;
        loop {
            // This fails only if the connection is removed, which it never is.
            let _ = self.connection.available().await;
            let synced = self.sync(&key, &mut contents).await;
            let problem = synced.err().map(|error| format!("{error:#}"));
            if problem.is_some() && problem != last_problem {
                tracing::warn!(secret = %key, problem, "cannot keep a Secret of the hub's own");
            }
            let wait = if problem.is_some() {
                RETRY
            } else {
                REVIEW_INTERVAL
            };
            last_problem = problem;
            tokio::select! {
                () = changed.notified() => {}
                () = sleep(wait) => {}
                Some(Ok(())) = async { Some(contents.inputs()?.changed().await) } => {}
            }
        }
    }

    async fn sync<C: Contents>(&self, key: &ObjectKey, contents: &mut C) -> anyhow::Result<()> {
        let path = secrets().path(key);
        let found = requests::find::<Stored>(&self.connection, &path).await?;
        let version = found
            .as_ref()
            .map(|found| found.metadata.resource_version.clone());
        let mut data = found.map(|found| found.data).unwrap_or_default();
        let Some(changes) = contents.changes(&data)? else {
            return contents.install(data);
        };
        let mut secret = json!({
            "metadata": {"name": key.name(), "labels": {marks::HUB: self.hub_name}, "resourceVersion": version},
            "data": changes,
        });
        let (method, path) = if version.is_some() {
            (Method::PATCH, path)
        } else {
            secret["type"] = json!(C::TYPE);
            (
                Method::POST,
                secrets().path(&ObjectKey::new(key.namespace(), "")),
            )
        };
        match requests::send::<IgnoredAny>(&self.connection, method, &path, &secret).await {
            // Another replica was quicker, and the watch is about to bring its version.
            Err(error) if error.code() == Some(409) => return Ok(()),
            written => written.context("cannot write it")?,
        };
        tracing::info!(secret = %key, "wrote a Secret of the hub's own");
        data.extend(changes);
        contents.install(data)
    }
}

pub fn data<const KEYS: usize>(pairs: [(&str, String); KEYS]) -> Data {
    let bytes =
        |(key, text): (&str, String)| (key.to_owned(), k8s_openapi::ByteString(text.into()));
    pairs.map(bytes).into()
}

fn secrets() -> Source {
    Source::new("v1", "secrets")
}
