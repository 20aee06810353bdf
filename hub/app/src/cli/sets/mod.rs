//! The commands that deliver ManifestSets and follow their rollouts.

mod changes;
mod deliver;
mod files;
mod progress;
mod remote_set;
mod rollout;

pub use deliver::Deliver;
pub use rollout::Rollout;
