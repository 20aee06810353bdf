//! The rights that callers need, as RBAC names them.

use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReviewSpec,
};

/// An empty namespace means all namespaces.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Right {
    #[display("list workloadclusters in namespace {namespace:?}")]
    List { namespace: String },
    #[display("patch workloadclusters in namespace {namespace:?}")]
    Patch { namespace: String },
    /// Have the hub do one thing to a cluster, which [`Self::Patch`] allows too.
    #[display("create workloadclusters/{action} of {name:?} in namespace {namespace:?}")]
    Act {
        namespace: String,
        name: String,
        action: Action,
    },
    #[display("get /metrics")]
    Metrics,
    /// Use a cluster's API through the gateway. The name is empty for all of the namespace.
    #[display("{verb} workloadclusters/proxy of {name:?} in namespace {namespace:?}")]
    Proxy {
        namespace: String,
        name: String,
        verb: ProxyVerb,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Probe,
    /// Also for resuming.
    Suspend,
    Maintenance,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ProxyVerb {
    /// For reads.
    Get,
    /// For every other method.
    Create,
}

impl Right {
    pub(super) fn put_into(&self, spec: &mut SubjectAccessReviewSpec) {
        match self {
            Self::List { namespace } => {
                spec.resource_attributes = Some(on_workload_clusters("list", namespace))
            }
            Self::Patch { namespace } => {
                spec.resource_attributes = Some(on_workload_clusters("patch", namespace))
            }
            Self::Proxy {
                namespace,
                name,
                verb,
            } => {
                spec.resource_attributes = Some(ResourceAttributes {
                    subresource: Some("proxy".into()),
                    name: Some(name.clone()),
                    ..on_workload_clusters(verb.into(), namespace)
                });
            }
            Self::Act {
                namespace,
                name,
                action,
            } => {
                spec.resource_attributes = Some(ResourceAttributes {
                    subresource: Some(action.to_string()),
                    name: Some(name.clone()),
                    ..on_workload_clusters("create", namespace)
                });
            }
            Self::Metrics => {
                spec.non_resource_attributes = Some(NonResourceAttributes {
                    verb: Some("get".into()),
                    path: Some("/metrics".into()),
                });
            }
        }
    }

    /// Whether the right allows only reads. Only such rights last through an outage of the
    /// management cluster.
    pub(super) fn only_reads(&self) -> bool {
        !matches!(
            self,
            Self::Patch { .. }
                | Self::Act { .. }
                | Self::Proxy {
                    verb: ProxyVerb::Create,
                    ..
                }
        )
    }
}

fn on_workload_clusters(verb: &str, namespace: &str) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some("clusterhub.dev".into()),
        resource: Some("workloadclusters".into()),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    }
}
