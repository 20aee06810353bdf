//! Where clusters come from.

pub mod agents;
pub mod control_planes;
pub mod discovery;
pub mod registry;
pub mod renewal;
pub mod standalone;
