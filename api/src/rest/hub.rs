//! The hub itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Sample;

bodies! {
    /// What a client needs in order to judge the hub's other answers.
    pub struct Hub {
        /// The hub's clock.
        pub now: Timestamp,
        /// The replica that answers.
        pub replica: String,
        /// Why the clusters have not been listed yet. Until they have, every list is incomplete.
        pub not_listed: Option<String>,
        /// Why the management cluster cannot be reached. Registrations, ManifestSets and other
        /// replicas' clusters are then as they last were.
        pub management_outage: Option<String>,
        /// Changes when the namespaces in which the caller sees clusters do.
        pub scope: String,
        /// Whether the caller sees the clusters of every namespace.
        pub sees_everything: bool,
    }

    /// The queues of all replicas.
    pub struct Work {
        /// The last 15 minutes, oldest first. Empty for a caller who may not see every cluster.
        pub samples: Vec<Sample>,
        /// The clusters that have parked work.
        pub parked: Vec<ParkedWork>,
        /// The replicas that did not answer, and so are not counted.
        pub missing_replicas: Vec<String>,
    }

    /// One cluster's work that waits for it.
    pub struct ParkedWork {
        /// The namespace of its registration.
        pub namespace: String,
        /// The name of its registration.
        pub name: String,
        /// How many keys wait.
        pub keys: usize,
    }
}
