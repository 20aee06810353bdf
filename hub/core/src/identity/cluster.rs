//! A workload cluster is the same for as long as the UID of its `kube-system` is.

use crate::{
    kubernetes::conditions::Condition,
    workload_cluster::{CLUSTER_UID, WorkloadCluster},
};

/// Present, and false, only while a registration leads to another cluster.
pub const SAME_CLUSTER: &str = "SameCluster";
/// The reason of that condition.
pub const ANOTHER_CLUSTER: &str = "AnotherCluster";

/// Where a registration leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// To the registered cluster, as far as is known.
    Registered,
    /// The site was rebuilt, or the credentials are another cluster's. The hub cannot tell which.
    Another,
}

impl Destination {
    /// `found` is the UID of the cluster that answers.
    pub fn of(declared: &WorkloadCluster, found: Option<&str>) -> Self {
        match declared.cluster_uid().zip(found) {
            Some((expected, found)) if expected != found => Self::Another,
            _ => Self::Registered,
        }
    }
}

/// Until the cluster answers, the stored condition stays.
pub fn condition(declared: &WorkloadCluster, found: Option<&str>) -> Option<Condition> {
    let Some(found) = found else {
        let mut stored = declared.status.conditions();
        let stored = stored.find(|condition| condition.type_ == SAME_CLUSTER);
        return stored.as_ref().map(Condition::from_stored);
    };
    if Destination::of(declared, Some(found)) == Destination::Registered {
        return None;
    }
    let message = format!(
        "it leads to another cluster than before, so the hub overwrites and deletes nothing; \
         correct its credentials or, if the cluster was rebuilt, annotate it {CLUSTER_UID}={found}"
    );
    Some(Condition::fails(SAME_CLUSTER, ANOTHER_CLUSTER, &message))
}
