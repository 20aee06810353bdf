//! Keeps this replica's CA the same as the one in the hub's Secret.
//!
//! Every agent has pinned that CA, and only someone at its site could give it another. So the hub
//! makes a new one only while no agent has joined. It also waits until one is about to, since a
//! restore would skip a Secret that exists.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use cluster_tracker::{Cluster, Event, ObjectKey, Source};
use clusterhub_core::{
    kubernetes::{
        backup, marks, requests,
        secret::{Secret, VersionOnly, text},
    },
    management::Management,
    workload_cluster::WorkloadCluster,
};
use http::Method;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::{
    authority::{Authority, generate},
    join_secrets::JoinSecrets,
};
use crate::protocol::tls::CertifiedKey;

const RETRY: Duration = Duration::from_secs(1);

pub struct AuthoritySecret {
    management: Arc<Management>,
    /// This connection has no write fence, so a replica needs no Lease to start.
    connection: Cluster,
    key: ObjectKey,
    join_secrets: Arc<JoinSecrets>,
}

impl AuthoritySecret {
    pub fn new(management: &Arc<Management>, join_secrets: &Arc<JoinSecrets>) -> Self {
        let name = format!("{}-tunnel-ca", management.hub_name);
        Self {
            management: management.clone(),
            connection: management.connections.dedicated("tunnel-ca"),
            key: ObjectKey::new(&management.lease_namespace, &name),
            join_secrets: join_secrets.clone(),
        }
    }

    /// Calls `install` with the CA, and again each time that the Secret may have changed. While the
    /// Secret is missing or broken, the last CA stays in force.
    pub async fn follow(&self, install: impl Fn(Authority)) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let source = secrets()
            .within(self.key.namespace())
            .named(self.key.name());
        let stored = self
            .connection
            .watch::<VersionOnly>(source.metadata_only().optional(), move |_| {
                notify.notify_one()
            });
        let notify = changed.clone();
        let clusters = &self.management.workload_clusters;
        let on_event = move |event: Event<WorkloadCluster>| {
            if let Event::Changed(change) = event
                && change.new.is_some_and(has_agent)
                && !change.old.is_some_and(has_agent)
            {
                notify.notify_one();
            }
        };
        let _joins = self
            .management
            .connections
            .main
            .watch(clusters.source().clone(), on_event);
        loop {
            changed.notified().await;
            if !stored.is_empty() || clusters.all().iter().any(|cluster| has_agent(cluster)) {
                install(self.until_usable().await);
            }
        }
    }

    async fn until_usable(&self) -> Authority {
        let mut last_problem = String::new();
        loop {
            // This fails only if the connection is removed, which it never is.
            let _ = self.connection.available().await;
            match self.read_or_create().await {
                Ok(authority) => return authority,
                Err(error) => {
                    let problem = format!("{error:#}");
                    if problem != last_problem {
                        tracing::warn!(problem, "cannot read the CA that agents need");
                    }
                    last_problem = problem;
                }
            }
            sleep(RETRY).await;
        }
    }

    async fn read_or_create(&self) -> anyhow::Result<Authority> {
        let key = &self.key;
        let found = requests::find::<Secret>(&self.connection, &secrets().path(key)).await;
        let stored = match found.with_context(|| format!("Secret {key}"))? {
            Some(stored) => stored,
            None => self.create().await?,
        };
        let pair = CertifiedKey {
            certificate: text(&stored.data, "tls.crt"),
            key: text(&stored.data, "tls.key"),
        };
        Authority::of(pair).with_context(|| format!("Secret {key} holds no usable CA"))
    }

    async fn create(&self) -> anyhow::Result<Secret> {
        let key = &self.key;
        self.management.until_listed().await;
        let clusters = &self.management.workload_clusters;
        let mut enrolled = 0;
        for cluster in clusters.all().iter().filter(|cluster| has_agent(cluster)) {
            // A restore may have dropped the status.
            let secret = self.join_secrets.of(cluster).await?;
            let enrolment = secret.map_or(cluster.enrolment(), |secret| secret.enrolment(cluster));
            enrolled += usize::from(enrolment.is_some());
        }
        ensure!(
            enrolled == 0,
            "the Secret {key} is missing, and joined clusters ({enrolled}) trust the CA that it held; restore it, or \
             run `clusterhub join --revoke` for each and join them again"
        );

        let hub = &self.management.hub_name;
        let new = generate(hub)?;
        let secret = json!({
            "metadata": {"name": key.name(), "labels": {marks::HUB: hub, backup::MOVE: ""}},
            "type": "kubernetes.io/tls",
            "stringData": {"tls.crt": new.certificate, "tls.key": new.key},
        });
        let collection = secrets().path(&ObjectKey::new(key.namespace(), ""));
        let created =
            match requests::send(&self.connection, Method::POST, &collection, &secret).await {
                // Another replica was quicker.
                Err(error) if error.code() == Some(409) => {
                    requests::get(&self.connection, &secrets().path(key)).await
                }
                created => created,
            };
        created.with_context(|| format!("cannot create the Secret {key}"))
    }
}

fn has_agent(cluster: &WorkloadCluster) -> bool {
    cluster.spec.agent.is_some()
}

fn secrets() -> Source {
    Source::new("v1", "secrets")
}
