//! Where clusters come from.

pub mod agents;
pub mod control_planes;
pub mod discovery;
pub mod registry;
mod renewal;
pub mod standalone;
