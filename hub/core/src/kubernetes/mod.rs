//! Helpers for reading, marking and writing Kubernetes objects. None of them knows a feature of the
//! hub.

pub mod backup;
pub mod conditions;
pub mod converge;
pub mod copied_labels;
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
