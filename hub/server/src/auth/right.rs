//! The rights that callers need, as RBAC names them.

use std::fmt;

use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReviewSpec,
};

/// An empty namespace means all namespaces.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Right {
    List {
        namespace: String,
    },
    Patch {
        namespace: String,
    },
    /// Have the hub do one thing to a cluster, which [`Self::Patch`] allows too.
    Act {
        namespace: String,
        name: String,
        action: Action,
    },
    Metrics,
    /// Use a cluster's API through the gateway. The name is empty for all of the namespace.
    Proxy {
        namespace: String,
        name: String,
        verb: ProxyVerb,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Probe,
    /// Also for resuming.
    Suspend,
    Maintenance,
}

impl Action {
    fn subresource(self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::Suspend => "suspend",
            Self::Maintenance => "maintenance",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProxyVerb {
    /// For reads.
    Get,
    /// For every other method.
    Create,
}

impl ProxyVerb {
    fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create => "create",
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List { namespace } => {
                write!(f, "list workloadclusters in namespace {namespace:?}")
            }
            Self::Patch { namespace } => {
                write!(f, "patch workloadclusters in namespace {namespace:?}")
            }
            Self::Act {
                namespace,
                name,
                action,
            } => {
                let subresource = action.subresource();
                write!(
                    f,
                    "create workloadclusters/{subresource} of {name:?} in namespace {namespace:?}"
                )
            }
            Self::Metrics => f.write_str("get /metrics"),
            Self::Proxy {
                namespace,
                name,
                verb,
            } => {
                let verb = verb.as_str();
                write!(
                    f,
                    "{verb} workloadclusters/proxy of {name:?} in namespace {namespace:?}"
                )
            }
        }
    }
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
                    ..on_workload_clusters(verb.as_str(), namespace)
                });
            }
            Self::Act {
                namespace,
                name,
                action,
            } => {
                spec.resource_attributes = Some(ResourceAttributes {
                    subresource: Some(action.subresource().into()),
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
