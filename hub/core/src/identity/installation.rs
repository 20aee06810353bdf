//! An installation of the hub is the same for as long as its name and its management cluster are.
//!
//! After a move, two installations have the same name and the same registrations. Each marks what
//! it writes in a workload cluster, and the one whose WorkloadCluster was created later wins. That
//! order never changes by itself, so the two never alternate. A move back creates the
//! WorkloadClusters once more, and so is a takeover too.

use jiff::Timestamp;

/// Annotation on an inventory, and on a Service with a load balancer: a [`InstallationMark`].
pub const CLAIMED_BY: &str = "clusterhub.dev/installation";
/// What the older installation reports.
pub const TAKEN_OVER: &str =
    "a newer installation of the hub has taken the cluster over, so this one writes nothing there";

/// What one installation writes into a workload cluster, to say that it manages that cluster.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{management_uid}/{registration_uid}/{registered}")]
pub struct InstallationMark {
    /// The UID of the management cluster's `kube-system`.
    pub management_uid: String,
    /// The UID of the WorkloadCluster.
    pub registration_uid: String,
    /// When the WorkloadCluster was created.
    pub registered: Timestamp,
}

impl InstallationMark {
    /// Whether a stored mark is a newer installation's. A mark that cannot be read is not.
    pub fn is_superseded_by(&self, stored: &str) -> bool {
        let [management_uid, registration_uid, registered] = Vec::from_iter(stored.split('/'))[..]
        else {
            return false;
        };
        // A hub that has lost or gained the right to read `kube-system` is still the same.
        if management_uid == self.management_uid || registration_uid == self.registration_uid {
            return false;
        }
        let registered = registered.parse::<Timestamp>();
        registered.is_ok_and(|registered| registered >= self.registered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(management: &str, registration: &str, second: i64) -> InstallationMark {
        InstallationMark {
            management_uid: management.into(),
            registration_uid: registration.into(),
            registered: Timestamp::from_second(second).unwrap(),
        }
    }

    #[test]
    fn only_a_later_registration_of_another_installation_takes_a_cluster_over() {
        let stored = claim("old", "a", 10).to_string();
        assert_eq!(stored, "old/a/1970-01-01T00:00:10Z");
        assert!(!claim("new", "b", 11).is_superseded_by(&stored));
        assert!(claim("new", "b", 10).is_superseded_by(&stored));
        assert!(claim("older", "b", 9).is_superseded_by(&stored));
        assert!(!claim("old", "twin", 9).is_superseded_by(&stored));
        assert!(!claim("", "a", 10).is_superseded_by(&stored));
    }
}
