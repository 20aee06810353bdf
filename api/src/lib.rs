//! The custom resources and REST types of clusterhub. No I/O.

#![warn(missing_docs)]

mod link_profile;
mod manifest_set;
pub mod rest;
mod workload_cluster;

pub use link_profile::*;
pub use manifest_set::*;
pub use workload_cluster::*;

/// What a duration looks like in a custom resource: `500ms`, `1m30s`. At least one digit is not
/// zero.
const DURATION: &str = concat!(
    r"^(0+(\.0+)?(ms|s|m|h))*",
    r"([0-9]*[1-9][0-9]*(\.[0-9]+)?|0+\.[0-9]*[1-9][0-9]*)(ms|s|m|h)",
    r"([0-9]+(\.[0-9]+)?(ms|s|m|h))*$",
);

/// Makes a new object look unfinished to kstatus until the hub has seen it.
fn unobserved() -> i64 {
    -1
}
