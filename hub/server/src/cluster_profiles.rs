//! Publishes each cluster's verdict as a SIG Multicluster ClusterProfile.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Controller, Error, Event, ObjectKey, Priority,
    Projection, Queue, Reconciler, State,
};
use clusterhub_core::{
    fleet::view::ClusterView,
    kubernetes::{
        Meta,
        conditions::{Condition, ConditionStatus},
        marks,
    },
    management::Management,
    workload_cluster::{WorkloadCluster, id_of},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition as StoredCondition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::listener::ServingCertificate;

const API_VERSION: &str = "multicluster.x-k8s.io/v1alpha1";

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Profile {
    metadata: Meta,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    access_providers: Value,
    conditions: Vec<StoredCondition>,
    version: Value,
}

impl Projection for Profile {}

pub struct ProfileWriter {
    management: Arc<Management>,
    gateway: Option<GatewayAccess>,
}

/// How a profile's reader reaches the gateway.
#[derive(Clone)]
pub struct GatewayAccess {
    pub url: String,
    /// None if the certificate is the operator's own, whose CA the hub does not know.
    pub kept_certificate: Option<ServingCertificate>,
}

impl GatewayAccess {
    fn providers(&self, key: &ObjectKey) -> Result<Value, BoxError> {
        let mut cluster = json!({"server": format!("{}/clusters/{key}", self.url)});
        if let Some(certificate) = &self.kept_certificate {
            let authority = certificate
                .authority()
                .ok_or("the hub's CA is not known yet")?;
            cluster["certificate-authority-data"] = json!(STANDARD.encode(authority));
        }
        Ok(json!([{"name": "clusterhub", "cluster": cluster}]))
    }
}

pub struct Caches {
    workload_clusters: Cache<WorkloadCluster>,
    profiles: Cache<Profile>,
}

impl Reconciler for ProfileWriter {
    const NAME: &'static str = "cluster-profiles";
    type Key = ObjectKey;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Caches {
        let workload_clusters = self
            .management
            .follow_workload_clusters(queue, |queue, change| {
                queue.add(change.key.clone(), change.priority)
            });
        let all = workload_clusters.clone();
        let source = self.management.source(API_VERSION, "clusterprofiles");
        let profiles = queue.watch(source, move |queue, event| match event {
            Event::Changed(change) => queue.add(change.key.clone(), change.priority),
            _ => all.for_each(|key, _| queue.add(key.clone(), Priority::Bulk)),
        });
        Caches {
            workload_clusters,
            profiles,
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        caches: &Caches,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let Caches {
            workload_clusters,
            profiles,
        } = caches;
        let owner = marks::owner(&self.management.hub_name, &id_of(key));
        let profile = profiles.get(key);
        let is_foreign = profile
            .as_ref()
            .is_some_and(|profile| profile.metadata.annotation(marks::OWNER) != Some(&owner));
        if is_foreign || !profiles.state().is_synced() {
            return Ok(Action::Done);
        }
        match (workload_clusters.get(key), profile) {
            (Some(_), None) => {
                profiles
                    .create(key.namespace(), &self.new_profile(key, &owner))
                    .await?;
            }
            (Some(cluster), Some(profile)) => {
                let providers = self.gateway.as_ref().map(|gateway| gateway.providers(key));
                let providers = providers.transpose()?.unwrap_or_default();
                update_status(
                    profiles,
                    &profile,
                    &ClusterView::of_stored(&cluster),
                    providers,
                )
                .await?
            }
            (None, Some(profile)) => {
                if workload_clusters.get_live(key).await?.is_none() {
                    profiles.delete(&profile).await?;
                }
            }
            (None, None) => {}
        }
        Ok(Action::Done)
    }
}

impl ProfileWriter {
    pub fn start(management: &Arc<Management>, gateway: Option<GatewayAccess>) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            gateway,
        })
    }

    fn new_profile(&self, key: &ObjectKey, owner: &str) -> Value {
        let hub = &self.management.hub_name;
        let labels = json!({"x-k8s.io/cluster-manager": hub, marks::HUB: hub});
        json!({
            "apiVersion": API_VERSION,
            "kind": "ClusterProfile",
            "metadata": {
                "name": key.name(),
                "labels": labels,
                "annotations": {marks::OWNER: owner},
            },
            "spec": {"displayName": key.name(), "clusterManager": {"name": hub}},
        })
    }
}

async fn update_status(
    profiles: &Cache<Profile>,
    profile: &Cached<Profile>,
    view: &ClusterView,
    access_providers: Value,
) -> Result<(), Error> {
    let healthy = match view.state {
        State::Healthy | State::Degraded => ConditionStatus::True,
        State::Unreachable => ConditionStatus::False,
        _ => ConditionStatus::Unknown,
    };
    let verdict = Condition::new(
        "ControlPlaneHealthy",
        healthy,
        view.reason.as_str(),
        &view.message,
    );
    let status = Status {
        access_providers,
        conditions: vec![
            verdict.to_stored(&profile.status.conditions, profile.metadata.generation),
        ],
        version: match &view.kubernetes_version {
            Some(version) => json!({"kubernetes": version.trim_start_matches('v')}),
            None => Value::Null,
        },
    };
    if status == profile.status {
        return Ok(());
    }
    profiles
        .patch_status_unchanged(profile, json!({"status": status}))
        .await?;
    Ok(())
}
