//! The commands that deliver ManifestSets and follow their rollouts.

mod changes;
mod confirming;
mod deliver;
mod files;
mod fleet_effects;
mod progress;
mod remote_set;
mod rollout;

pub use deliver::Deliver;
pub use rollout::Rollout;
