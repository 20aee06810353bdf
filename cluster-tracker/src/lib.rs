//! Clients, watch caches and work queues for many Kubernetes clusters, each behind its own health
//! probe, circuit breaker and limits. A cluster that stops answering is paused, and no other
//! cluster waits for it.
//!
//! - A [`Tracker`] holds the clusters. A lookup gives an ordinary [`kube::Client`], or
//!   [`Unavailable`] at once.
//! - A [`Cache`] keeps a slim [`Projection`] of one kind, fed by a watch.
//! - A [`Reconciler`] runs on a [`Queue`] per cluster, which is parked while that cluster is down.
//! - A [`Link`] gives plain byte streams to a cluster, and cuts them when the network loses it.
//! - A [`Carrier`] takes the place of TCP for a cluster that cannot be dialled.
//!
//! ```
//! use cluster_tracker::{ClusterId, Kubeconfig, Registration, State, Tracker, Trust};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let kubeconfig = Kubeconfig::parse(b"
//! clusters: [{name: store, cluster: {server: 'https://127.0.0.1:6443'}}]
//! contexts: [{name: store, context: {cluster: store}}]
//! ")?;
//! let access = kubeconfig.access(None, Trust::untrusted())?;
//! let registration = Registration::new(access).with_suspended(true);
//!
//! let tracker = Tracker::default();
//! let id = ClusterId::new("edge", "store-17");
//! tracker.upsert(id.clone(), registration);
//! assert_eq!(tracker.client(&id).err().map(|error| error.state), Some(State::Suspended));
//! # Ok(()) }
//! ```
//!
//! # Pitfalls
//!
//! - As with kube, your binary must enable one version feature of `k8s-openapi`.
//! - [`kube::Client`] logs a whole response body at `WARN` when it cannot decode it. Read Secrets
//!   with [`Cluster::call`] or a [`Cache`], which log no bodies, or turn the `kube_client` log
//!   target off.

mod access;
mod budget;
mod cache;
mod carrier;
mod cluster;
mod error;
mod health;
mod id;
mod lag;
mod link;
mod observer;
mod options;
mod pacing;
mod priority;
mod queue;
mod queue_stats;
mod registration;
mod setters;
mod settings;
mod shared;
mod slow_start;
mod subscription;
mod tracker;
mod transport;
mod verdict;

pub use access::{Access, AccessError, Address, Kubeconfig, Location, Route, Trust};
pub use budget::{Charge, Growth, MemoryBudget};
pub use cache::{
    Cache, CacheState, CacheStatus, Cached, Change, Event, Index, IndexEntry, ObjectKey,
    Projection, Source,
};
pub use carrier::{ByteStream, Carrier, CarrierError};
pub use cluster::Cluster;
pub use error::{BoxError, Error, Unavailable};
pub use id::ClusterId;
pub use kube;
pub use link::{Link, LinkError, LinkOptions, LinkStream, Outage};
pub use observer::{Observer, Outcome, ReconcileReport, RequestReport, TaskReport};
pub use options::{TrackerOptions, WriteRequest};
pub use priority::Priority;
pub use queue::{Action, Controller, Queue, QueueOptions, Reconciler};
pub use queue_stats::QueueStats;
pub use registration::Registration;
pub use settings::Settings;
pub use subscription::Subscription;
pub use tracker::Tracker;
pub use transport::Impersonation;
pub use verdict::{Health, Reason, Stage, State, Transition, UnknownName};
