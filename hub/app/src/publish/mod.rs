//! What the hub tells others about the fleet: statuses, Events, ClusterProfiles, pauses and
//! metrics.

mod events;
pub mod history;
pub mod metrics;
pub mod pause;
pub mod profiles;
pub mod status;
