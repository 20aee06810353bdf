//! An enrolment is the same for as long as its WorkloadCluster has the same ID. Join tokens hold
//! that ID, and agents' certificates hold the digest of their token.

use crate::kubernetes::{Meta, marks};

/// The ID is the UID that the WorkloadCluster had when it was first joined. `clusterhub join`
/// copies it into an annotation, which a restore keeps.
pub fn id<'a>(cluster: &'a Meta, uid: &'a str) -> &'a str {
    cluster.annotation(marks::ID).unwrap_or(uid)
}

/// Whether an agent in the cluster `found` may take a name that stands for `expected`.
pub fn may_take_name(expected: Option<&str>, found: Option<&str>, is_replacement: bool) -> bool {
    is_replacement || expected.zip(found).is_none_or(|(one, other)| one == other)
}
