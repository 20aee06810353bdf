//! The commands that add a cluster.

mod accounts;
mod agent_manifests;
mod join;
mod own_account;
mod register;
mod registration;
mod remove;

pub use join::Join;
pub use register::Register;
pub use remove::Remove;
