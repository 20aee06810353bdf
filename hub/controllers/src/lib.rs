//! What the hub does for Flux, Argo CD and Cluster API: it discovers their clusters, pauses those
//! that are dead, and has failed work tried again when a cluster returns.

mod catch_up;
mod discovery;
mod pause;

pub use catch_up::CatchUp;
pub use discovery::Discovery;
pub use pause::{PauseReporters, Pausers};
