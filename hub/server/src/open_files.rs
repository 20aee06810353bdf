//! Divides this process's limit on open files between its clusters and its other work.

use rustix::process::{Resource, getrlimit};

pub fn limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.map_or(usize::MAX, |files| files as usize)
}

/// With this many open, the hub dials no cluster, for itself or for a caller of the proxy. The rest
/// are for its ports, its files and its management cluster.
pub fn for_clusters() -> usize {
    let limit = limit();
    limit - (limit / 4).min(1024)
}
