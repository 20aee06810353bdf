//! Clients, watch caches and work queues for many Kubernetes clusters, each behind its own health
//! probe, circuit breaker and limits. A cluster that stops answering is paused, and no other
//! cluster waits for it.
//!
//! - A [`Tracker`] holds the clusters. A lookup gives an ordinary [`kube::Client`], or
//!   [`Unavailable`] at once.
//! - A [`Cache`] keeps a slim [`Projection`] of one kind, fed by a watch.
//! - A [`Reconciler`] runs on a [`Queue`] per cluster, which is parked while that cluster is down.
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
//!
//! # Features
//!
//! - `ring`, on by default, is the TLS provider for a program that installs none.
//! - `hub` adds what only clusterhub itself needs: byte streams to a cluster, tunnels, and requests
//!   under someone else's name.

#![warn(missing_docs)]
#![cfg_attr(
    not(feature = "hub"),
    allow(
        dead_code,
        unused_imports,
        reason = "the hub's parts share private code with the rest"
    )
)]

mod access;
mod budget;
mod cache;
mod clock;
mod cluster;
mod connector;
mod error;
mod feed;
mod health;
mod id;
mod lag;
#[cfg(feature = "hub")]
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
mod tracker;
mod transport;
mod verdict;

pub use access::{Access, AccessError, Kubeconfig, Trust};
pub use budget::MemoryBudget;
pub use cache::{
    Cache, CacheState, CacheStatus, Cached, Change, Event, Index, IndexEntry, ObjectKey,
    Projection, Source,
};
pub use cluster::Cluster;
pub use error::{BoxError, Error, Unavailable};
pub use feed::Subscription;
pub use id::ClusterId;
pub use kube;
pub use observer::{Observer, Outcome, ReconcileReport, RequestReport, TaskReport};
pub use options::{TrackerOptions, WriteRequest};
pub use priority::Priority;
pub use queue::{Action, Controller, Queue, QueueOptions, Reconciler};
pub use queue_stats::QueueStats;
pub use registration::Registration;
pub use settings::Settings;
pub use tracker::Tracker;
pub use verdict::{Health, Reason, Stage, State, Transition, UnknownName};
#[cfg(feature = "hub")]
pub use {
    access::{
        Address, Authority, BuiltInPlugins, ExecCommand, Location, Route, Token, TokenSource,
        jwt_claims, jwt_expiry, provider,
    },
    budget::{Charge, Growth},
    clock::use_clock,
    connector::{ByteStream, Connector, ConnectorError},
    feed::{Feed, FeedListener},
    link::{
        Backend, BackendKind, Dialer, Link, LinkError, LinkOptions, LinkOwner, LinkStream,
        NetworkFailure,
    },
    pacing::Backoff,
    transport::{HyperSocket, Impersonation},
};
#[cfg(not(feature = "hub"))]
use {
    access::{Address, Route},
    budget::{Charge, Growth},
    connector::{ByteStream, Connector},
};
