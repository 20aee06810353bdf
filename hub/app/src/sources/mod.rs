//! Where clusters come from.

pub mod agents;
pub mod contexts;
pub mod control_planes;
pub mod discovery;
pub mod registry;
pub mod renewal;
pub mod renewed_token;
pub mod standalone;
