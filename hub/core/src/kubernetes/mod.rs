//! Kubernetes objects as the hub reads and marks them, with no knowledge of what it does with them.

pub mod backup;
pub mod conditions;
pub mod converge;
pub mod dependent;
pub mod discovery;
pub mod event;
pub mod finalizer;
pub mod heap;
mod key;
pub mod marks;
mod metadata;
pub mod outdated_crd;
pub mod requests;
pub mod secret;
pub mod selector;
pub mod token;
pub mod version;
mod versioned;

pub use key::Key;
pub use metadata::{
    Labels, Marks, Meta, MetaOnly, NodeAddress, NodeAddresses, ObservedCondition, is_true,
    map_patch, or_default,
};
pub use versioned::Versioned;
