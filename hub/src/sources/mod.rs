//! Where clusters come from.

pub mod control_planes;
pub mod discovery;
pub mod registry;
pub mod standalone;
