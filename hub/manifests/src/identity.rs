//! What names an object, and where its kind comes in the order of applying.

use compact_str::CompactString;

/// Names an object, whatever its API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity {
    pub group: CompactString,
    pub kind: CompactString,
    /// The set's target namespace if the manifest names none. Ignored for a kind that turns out to
    /// be cluster-scoped.
    pub namespace: CompactString,
    pub name: CompactString,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "default" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// The objects of one stage are applied concurrently, after those of the stage before. They are
/// pruned in the reverse order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApplyOrder {
    /// Namespaces and CRDs.
    Definitions,
    /// Accounts, roles and classes, to which the next stage refers.
    Accounts,
    /// What a pod needs when it starts.
    Configuration,
    PreInstallJobs,
    Workloads,
    /// These are pruned before their operator is, so that it can still clean up after them.
    CustomResources,
    /// A webhook whose server is not up yet would refuse the rest.
    Admission,
    PostInstallJobs,
}

impl Identity {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Deleting a Namespace, a CRD or a claim destroys data that no manifest brings back.
    pub fn holds_data(&self) -> bool {
        self.stage() == ApplyOrder::Definitions || self.is("", "PersistentVolumeClaim")
    }

    pub fn stage(&self) -> ApplyOrder {
        match (self.group.as_str(), self.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                ApplyOrder::Definitions
            }
            ("", "ServiceAccount")
            | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
            | ("scheduling.k8s.io" | "storage.k8s.io" | "node.k8s.io", _) => ApplyOrder::Accounts,
            ("", "Pod" | "ReplicationController")
            | ("apps" | "batch" | "autoscaling" | "apiregistration.k8s.io", _) => {
                ApplyOrder::Workloads
            }
            ("" | "policy" | "rbac.authorization.k8s.io" | "networking.k8s.io", _) => {
                ApplyOrder::Configuration
            }
            ("admissionregistration.k8s.io", _) => ApplyOrder::Admission,
            _ => ApplyOrder::CustomResources,
        }
    }

    /// The object's position in a revision's digest. Never change this: every set would get a new
    /// revision.
    pub(super) fn rank_in_revision(&self) -> u8 {
        match (self.group.as_str(), self.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 0,
            ("", "ServiceAccount" | "ConfigMap" | "Secret")
            | ("scheduling.k8s.io", _)
            | (_, "Role" | "ClusterRole") => 1,
            ("admissionregistration.k8s.io", _) => 3,
            _ => 2,
        }
    }
}
