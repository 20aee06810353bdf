//! Labels that the hub copies from one object to another.

use super::{Labels, Meta};

/// Annotation: the keys of the labels that were copied, so that those which a person added are left
/// alone.
pub const COPIED_LABELS: &str = "clusterhub.dev/copied-labels";

/// Labels by which other tools find what to prune. On a copy they would get it pruned.
const TRACKING: [&str; 15] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "clusterctl.cluster.x-k8s.io",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "objectset.rio.cattle.io/",
    "reconcile.external-secrets.io/",
    "sigs.k8s.io/multicluster-runtime-kubeconfig",
    "topology.cluster.x-k8s.io/owned",
    "config.k8s.io/owning-inventory",
    "velero.io/",
];

pub fn copyable(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| !TRACKING.iter().any(|tracking| key.starts_with(tracking)));
    labels
}

/// Those of an object's labels that were copied to it.
pub fn on(object: &Meta) -> Labels {
    let copied = object.annotation(COPIED_LABELS).unwrap_or_default();
    let copied: Vec<&str> = copied.split(',').collect();
    let mut labels = object.labels.clone();
    labels.retain(|key, _| copied.contains(&key.as_str()));
    labels
}
