//! How the hub is set up: its flags, and the files that they name.

pub mod durations;
pub mod files;
pub mod kubeconfig;
pub mod tls;

use cluster_tracker::TrackerOptions;
use http::HeaderValue;

pub fn tracker_options() -> TrackerOptions {
    build!(TrackerOptions {
        user_agent: HeaderValue::from_static(concat!("clusterhub/", env!("CARGO_PKG_VERSION")))
    })
}
