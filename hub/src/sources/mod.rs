//! Where clusters come from.

pub mod discovery;
pub mod registry;
pub mod standalone;
