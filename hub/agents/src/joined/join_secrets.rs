//! A joined cluster's Secret `NAME-join`, which holds its offer and its enrolment.
//!
//! Only a Secret can hold what grants access, since people may patch a WorkloadCluster. The status
//! has a copy of the enrolment, so that every replica can admit an agent without a request.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Cached, Error, ObjectKey};
use clusterhub_api::AgentStatus;
use clusterhub_core::{
    identity,
    kubernetes::{
        marks,
        outdated_crd::check_kept,
        requests,
        secret::{Data, Version, text},
    },
    management::Management,
    workload_cluster::{WorkloadCluster, agent::Enrolment},
};
use http::Method;
use serde_json::json;

use crate::stored::join_secret;

const REMEMBERED: u64 = 1000;
const REMEMBERED_FOR: Duration = Duration::from_mins(10);

#[derive(serde::Deserialize)]
pub struct JoinSecret {
    metadata: Version,
    #[serde(default)]
    pub data: Data,
}

impl JoinSecret {
    pub fn enrolment(&self, declared: &WorkloadCluster) -> Option<Enrolment> {
        if self.data.contains_key(join_secret::ENROLMENT) {
            Enrolment::parse(&text(&self.data, join_secret::ENROLMENT))
        } else {
            declared.enrolment()
        }
    }
}

pub fn id_of(declared: &Cached<WorkloadCluster>) -> &str {
    identity::enrolment::id(&declared.metadata, declared.uid())
}

pub struct JoinSecrets {
    management: Arc<Management>,
    /// Cached by the Secret's key and resourceVersion, so that wrong tokens cost no requests.
    read: moka::future::Cache<(ObjectKey, String), Option<Arc<JoinSecret>>>,
}

impl JoinSecrets {
    pub fn new(management: &Arc<Management>) -> Arc<Self> {
        let read = moka::future::Cache::builder()
            .max_capacity(REMEMBERED)
            .time_to_live(REMEMBERED_FOR);
        Arc::new(Self {
            management: management.clone(),
            read: read.build(),
        })
    }

    /// Whether the Secret has an enrolment that the status does not have yet.
    pub fn is_ahead_of(&self, declared: &WorkloadCluster) -> bool {
        let copied = declared
            .status
            .agent
            .as_ref()
            .map(|agent| &agent.secret_version);
        self.version(declared)
            .is_some_and(|version| copied != Some(&version))
    }

    /// None if the Secret is missing, or belongs to an earlier WorkloadCluster of the same name.
    pub async fn of(
        &self,
        declared: &Cached<WorkloadCluster>,
    ) -> Result<Option<Arc<JoinSecret>>, Arc<Error>> {
        let Some(version) = self.version(declared) else {
            return Ok(None);
        };
        let fetch = async {
            let found = requests::find::<JoinSecret>(
                &self.management.connections.main,
                &self.path(declared),
            )
            .await?;
            Ok(found.map(Arc::new))
        };
        let secret = self
            .read
            .try_get_with((declared.join_secret(), version), fetch)
            .await?;
        Ok(secret.filter(|secret| join_secret::is_for(&secret.data, id_of(declared))))
    }

    /// Fails with 409 if the Secret has changed, as when another key has used the token.
    pub async fn record(
        &self,
        declared: &Cached<WorkloadCluster>,
        secret: &JoinSecret,
        enrolment: Option<&Enrolment>,
    ) -> Result<JoinSecret, Error> {
        let patch = json!({
            "metadata": {"resourceVersion": secret.metadata.resource_version},
            "stringData": {
                join_secret::ID: id_of(declared),
                join_secret::ENROLMENT: enrolment.map(Enrolment::to_text).unwrap_or_default(),
            },
        });
        let management = &self.management.connections.main;
        requests::send(management, Method::PATCH, &self.path(declared), &patch).await
    }

    /// Copies the enrolment from the Secret to the status. Without a Secret, the status keeps its
    /// agent.
    pub async fn copy_to_status(
        &self,
        declared: &Cached<WorkloadCluster>,
        hub_authority: Option<&str>,
    ) -> Result<(), cluster_tracker::BoxError> {
        let clusters = &self.management.workload_clusters;
        let stored = declared
            .status
            .agent
            .as_deref()
            .cloned()
            .unwrap_or_default();
        let mut enrolment = declared.enrolment();
        let mut secret_version = stored.secret_version;
        if self.is_ahead_of(declared)
            && let Some(secret) = self.of(declared).await?
        {
            enrolment = secret.enrolment(declared);
            secret_version.clone_from(&secret.metadata.resource_version);
            if !secret.data.contains_key(join_secret::ENROLMENT) {
                // The ID is stored because a restore changes the UID that is used in its place.
                let metadata =
                    json!({"uid": declared.uid(), "annotations": {marks::ID: id_of(declared)}});
                clusters
                    .patch(declared.key(), &json!({"metadata": metadata}))
                    .await?;
                let migrated = self.record(declared, &secret, enrolment.as_ref()).await?;
                secret_version = migrated.metadata.resource_version;
            }
        }
        let wanted = AgentStatus {
            hub_authority: hub_authority.map_or(stored.hub_authority, Into::into),
            enrolment: enrolment
                .as_ref()
                .map(Enrolment::to_text)
                .unwrap_or_default(),
            secret_version,
        };
        if declared.status.agent.as_deref() != Some(&wanted) {
            let patch = json!({"metadata": {"uid": declared.uid()}, "status": {"agent": wanted}});
            let written = clusters.patch_status(declared.key(), &patch).await?;
            check_kept("status", &patch["status"], &written.status)?;
        }
        Ok(())
    }

    fn version(&self, declared: &WorkloadCluster) -> Option<String> {
        let secret = self.management.secrets.get(&declared.join_secret())?;
        Some(secret.resource_version())
    }

    fn path(&self, declared: &WorkloadCluster) -> String {
        self.management
            .secrets
            .source()
            .path(&declared.join_secret())
    }
}
