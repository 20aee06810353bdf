//! Kubernetes objects as the hub reads and marks them, with no knowledge of what it does with them.

pub mod agent;
pub mod argocd;
pub mod backup;
mod common;
pub mod conditions;
pub mod converge;
pub mod delivery;
pub mod dependent;
pub mod discovery;
pub mod event;
pub mod finalizer;
pub mod flux;
pub mod heap;
pub mod joined;
mod key;
pub mod link_profile;
pub mod manifest_set;
pub mod marks;
pub mod origins;
pub mod outdated_crd;
pub mod pause_marks;
pub mod quantity;
pub mod requests;
pub mod secret;
pub mod selector;
pub mod text;
pub mod token;
pub mod version;
mod versioned;
pub mod workload_cluster;

pub use common::{
    Labels, Marks, Meta, MetaOnly, NodeAddress, NodeAddresses, ObservedCondition, is_true,
    map_patch, or_default,
};
pub use key::Key;
pub use versioned::Versioned;
