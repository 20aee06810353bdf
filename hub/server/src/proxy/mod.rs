//! An HTTP CONNECT proxy that keeps other controllers from waiting for dead clusters.
//!
//! TLS stays end to end, so the proxy sees no credentials and no requests.
//!
//! The proxy does not obey the circuit breaker, for three reasons. The breaker takes 13 s, and
//! judges the hub's own credentials. Only one replica has it. And an address can be claimed by
//! tenants who do not trust each other's verdicts. So each replica has a
//! [`Link`](cluster_tracker::Link) for each route that has had a caller, which checks only whether
//! any bytes come back, and whether a read from storage is answered.
//! [`routing`] chooses the route, and [`verdicts`] tells a link what the
//! breakers know already.
//!
//! hyper is not used, because it keeps a read buffer for as long as a stream lasts.

mod address_conflicts;
mod caller;
pub mod control_planes;
mod destinations;
mod head;
mod link_owner;
mod listener;
mod metrics;
mod own_addresses;
mod passwords;
mod refusal;
mod refusal_log;
mod relay;
pub mod routes;
mod routing;
pub mod sidecar;
mod usage;
mod verdicts;

use std::{net::SocketAddr, sync::Arc};

use address_conflicts::AddressConflicts;
use cluster_tracker::{ClusterId, Settings};
use clusterhub_api::rest;
use clusterhub_core::{config::ProxyConfig, fleet::Fleet, management::Management};
use destinations::Destinations;
use futures::StreamExt;
use link_owner::HubLinkOwner;
pub use listener::ProxyListener;
pub use metrics::ProxyMetrics;
use own_addresses::OwnAddresses;
pub use passwords::Passwords;
use refusal_log::RefusalLog;
use tokio::{sync::SetOnce, time::Instant};
use usage::Totals;

/// The parts of the hub that the proxy needs.
pub struct ProxyParts {
    pub fleet: Arc<Fleet>,
    pub management: Option<Arc<Management>>,
    pub cluster_defaults: Settings,
    /// What the hub's own dials say in their `Via` header.
    pub via: Arc<str>,
    /// Where REST is served.
    pub server_address: SocketAddr,
}

pub struct Proxy {
    fleet: Arc<Fleet>,
    management: Option<Arc<Management>>,
    via: Arc<str>,
    own_addresses: OwnAddresses,
    /// None if anyone may call.
    passwords: Option<Arc<Passwords>>,
    destinations: Destinations,
    totals: Totals,
    refusal_log: RefusalLog,
    /// Tells a sidecar which of its connections lead to this process.
    replica_id: u64,
    /// When the last stream must have ended. Set when the hub begins to stop.
    drain_deadline: SetOnce<Instant>,
}

impl Proxy {
    pub fn new(config: &ProxyConfig, listener: &ProxyListener, parts: ProxyParts) -> Arc<Self> {
        let own_addresses = OwnAddresses {
            proxy: listener.address(),
            server: parts.server_address,
        };
        let fleet = parts.fleet;
        let owner = HubLinkOwner::new(fleet.clone(), parts.management.clone());
        Arc::new(Self {
            destinations: Destinations::new(
                config,
                &fleet,
                parts.cluster_defaults,
                own_addresses,
                owner,
            ),
            fleet,
            management: parts.management,
            via: parts.via,
            own_addresses,
            passwords: listener.passwords(),
            totals: Totals::new(config.max_streams, crate::open_files::for_clusters()),
            refusal_log: RefusalLog::default(),
            replica_id: fastrand::u64(..),
            drain_deadline: SetOnce::new(),
        })
    }

    /// The task that keeps the links in step with the claims.
    pub fn follow_claims(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let mut changes = self.fleet.directory.endpoints.changes.subscribe();
        let proxy = self.clone();
        let mut address_conflicts = AddressConflicts::new(&self.fleet);
        async move {
            while let Some(address) = changes.next().await {
                proxy.destinations.refresh(&address);
                address_conflicts.update(&address);
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Why callers should not be sent to this replica.
    pub fn blocker(&self) -> Option<&'static str> {
        if self.drain_deadline.initialized() {
            return Some("the proxy is draining");
        }
        if self
            .passwords
            .as_ref()
            .is_some_and(|passwords| passwords.is_empty())
        {
            return Some("the proxy has no password yet; the log says why");
        }
        let is_starting = !self.fleet.directory.endpoints.are_known();
        is_starting.then_some("the proxy does not know every cluster's address yet")
    }

    /// What this replica has done for the callers of a cluster.
    pub fn callers(&self, id: &ClusterId) -> rest::Callers {
        let Some(destination) = self.destinations.of_cluster(id) else {
            return rest::Callers::default();
        };
        let usage = &destination.usage;
        rest::Callers {
            streams: usage.streams.get() as u64,
            released: usage.released.get(),
            refused: usage.refused.get(),
            refusing: destination.link.is_lost(),
            missing_replicas: Vec::new(),
        }
    }
}
