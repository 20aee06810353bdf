//! Puts the marks for backups on what lacks them: hand-written WorkloadClusters, and the dependents
//! that earlier releases tied to their owners by an owner reference.

use cluster_tracker::{Cached, Error, ObjectKey};
use clusterhub_api::{ManifestSource, SourceKind};
use clusterhub_core::{
    kubernetes::{
        Meta,
        backup::RESTORE_STATUS,
        dependent::{OwnerKind, WRITTEN_FOR},
        marks, requests,
        token::renewed_name,
    },
    management::Management,
    workload_cluster::{WorkloadCluster, agent::published_name, id_of},
};
use clusterhub_delivery::storage::parts::Purpose;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use super::{Caches, owner::Owner};

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
}

pub async fn mark_cluster(
    management: &Management,
    caches: &Caches,
    owner: &Owner,
    cluster: &Cached<WorkloadCluster>,
) -> Result<(), Error> {
    if cluster.metadata.is_deleting() || management.is_foreign(cluster.status.hub.as_deref()) {
        return Ok(());
    }
    if cluster.metadata.annotation(RESTORE_STATUS).is_none() {
        let metadata = json!({"uid": cluster.uid(), "annotations": {RESTORE_STATUS: "true"}});
        let clusters = &management.workload_clusters;
        clusters
            .patch(cluster.key(), &json!({"metadata": metadata}))
            .await?;
    }
    let name = cluster.key().name();
    let spec = &cluster.spec;
    let formats = spec.agent.iter().flat_map(|agent| &agent.publish);
    let mut names = Vec::from_iter(formats.map(|format| published_name(name, *format)));
    if spec.renew_token || spec.agent.is_some() {
        names.extend([spec.secret_ref.name.clone(), renewed_name(name)]);
    }
    let exists = |name: &String| {
        let key = ObjectKey::new(owner.key.namespace(), name);
        management.secrets.get(&key).is_some() || !management.secrets.state().is_synced()
    };
    let secret = |name: String| ManifestSource {
        kind: SourceKind::Secret,
        name,
    };
    let secrets = Vec::from_iter(names.into_iter().filter(exists).map(secret));
    mark_dependents(management, caches, owner, &secrets).await
}

/// Marks those of these objects that an earlier release wrote for the owner.
pub async fn mark_dependents(
    management: &Management,
    caches: &Caches,
    owner: &Owner,
    used: &[ManifestSource],
) -> Result<(), Error> {
    for ManifestSource { kind, name } in used {
        let cache = caches.of(*kind);
        let key = ObjectKey::new(owner.key.namespace(), name);
        if !owner.may_have(name) || cache.get(&key).is_some() || !cache.state().is_synced() {
            continue;
        }
        let path = cache.source().path(&key);
        let found = requests::get_metadata(&management.connections.main, &path, "").await;
        let Stored { metadata } = match found {
            Err(error) if error.code() == Some(404) => continue,
            found => found?,
        };
        if !is_written_for(owner, &management.hub_name, &metadata) {
            continue;
        }
        let mut references = metadata.owner_references.unwrap_or_default();
        references.retain(|reference| !reference.api_version.starts_with("clusterhub.dev/"));
        let mut patch = json!({"metadata": {
            "resourceVersion": metadata.resource_version,
            "ownerReferences": references,
        }});
        owner.kind.mark(&mut patch, owner.key.name());
        cache.patch(&key, &patch).await?;
    }
    Ok(())
}

/// By the marks that every release has written.
fn is_written_for(owner: &Owner, hub: &str, metadata: &ObjectMeta) -> bool {
    let name = owner.key.name();
    let Meta {
        annotations,
        labels,
        ..
    } = Meta::from(metadata);
    match owner.kind {
        OwnerKind::WorkloadCluster => {
            annotations
                .get(WRITTEN_FOR)
                .is_some_and(|written_for| written_for == name)
                || annotations.get(marks::OWNER) == Some(&marks::owner(hub, &id_of(&owner.key)))
        }
        OwnerKind::ManifestSet => [Purpose::Sources, Purpose::Revisions]
            .iter()
            .any(|purpose| labels.get(purpose.label()) == Some(&marks::label_value(name))),
    }
}
