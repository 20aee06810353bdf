//! What every part of the hub builds on: its settings, the fleet, the management cluster and the
//! replicas. It knows none of the features.

pub mod clock;
pub mod compact;
pub mod config;
pub mod credentials;
pub mod fleet;
pub mod gauge;
pub mod identity;
pub mod kubernetes;
pub mod management;
pub mod net;
pub mod origins;
pub mod own_faults;
pub mod replicas;
pub mod text;
pub mod workload_cluster;
