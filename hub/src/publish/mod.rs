//! What the hub tells others about the fleet.

pub mod metrics;
pub mod pause;
pub mod profiles;
pub mod status;
