//! Publishes each cluster's verdict as a SIG Multicluster ClusterProfile.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, Event, ObjectKey, Priority, Projection, Queue, Reconciler,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    fleet::condition,
    management::{Management, Running},
    objects::{
        Meta, conditions, marks,
        workload_cluster::{Registered, id_of},
    },
};

const API_VERSION: &str = "multicluster.x-k8s.io/v1alpha1";

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Profile {
    metadata: Meta,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    version: Value,
}

impl Projection for Profile {}

pub fn start(management: &Arc<Management>) -> Running {
    Box::new(management.run(Profiles(management.clone())))
}

struct Profiles(Arc<Management>);

impl Reconciler for Profiles {
    const NAME: &'static str = "cluster-profiles";
    type Key = ObjectKey;
    type State = (Cache<Registered>, Cache<Profile>);

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        let registered = queue.watch(
            self.0.registered.source().clone(),
            |queue, event: Event<Registered>| {
                if let Event::Changed(change) = event {
                    queue.add(change.key.clone(), change.priority);
                }
            },
        );
        let all = registered.clone();
        let profiles = queue.watch(
            self.0.source(API_VERSION, "clusterprofiles"),
            move |queue, event| match event {
                Event::Changed(change) => queue.add(change.key.clone(), change.priority),
                _ => all
                    .all()
                    .iter()
                    .for_each(|own| queue.add(own.key().clone(), Priority::Bulk)),
            },
        );
        (registered, profiles)
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        (registered, profiles): &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let hub = &self.0.hub_name;
        let owner = marks::owner(&self.0.hub_name, &id_of(key));
        let profile = profiles.get(key);
        let foreign = profile
            .as_ref()
            .is_some_and(|profile| profile.metadata.annotation(marks::OWNER) != Some(&owner));
        if foreign || !profiles.state().is_synced() {
            return Ok(Action::Done);
        }
        match (registered.get(key), profile) {
            (Some(_), None) => {
                let labels = json!({"x-k8s.io/cluster-manager": hub, marks::HUB: hub});
                let profile = json!({
                    "apiVersion": API_VERSION,
                    "kind": "ClusterProfile",
                    "metadata": {"name": key.name(), "labels": labels, "annotations": {marks::OWNER: owner}},
                    "spec": {"displayName": key.name(), "clusterManager": {"name": hub}},
                });
                profiles.create(key.namespace(), &profile).await?;
            }
            (Some(own), Some(profile)) => {
                let view = own.view(true);
                let judged = ["Healthy", "Degraded", "Unreachable"].contains(&view.state.as_str());
                let verdict = condition(
                    "ControlPlaneHealthy",
                    judged.then(|| own.is_available()),
                    &view.reason,
                    &view.message,
                );
                let conditions = vec![conditions::stamp(
                    &profile.status.conditions,
                    &verdict,
                    profile.metadata.generation,
                )];
                let version = json!(
                    view.kubernetes_version
                        .map(|version| json!({"kubernetes": version.trim_start_matches('v')}))
                );
                if (&conditions, &version) != (&profile.status.conditions, &profile.status.version)
                {
                    let status = json!({"conditions": conditions, "version": version});
                    let metadata = json!({"resourceVersion": profile.resource_version()});
                    profiles
                        .patch_status(key, &json!({"metadata": metadata, "status": status}))
                        .await?;
                }
            }
            (None, Some(profile)) if registered.get_live(key).await?.is_none() => {
                profiles.delete(&profile).await?
            }
            (None, _) => {}
        }
        Ok(Action::Done)
    }
}
