//! The soak's callers that hold a connection: through each replica, and through a sidecar with and
//! without a hub.
//!
//! Each calls two clusters. The etcd of one is frozen from time to time, and its callers must then be
//! released. No caller may be cut while its cluster works.

use std::{net::SocketAddr, path::Path, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use testbed::{
    Api, ApiServer, Caller, Hub, Kubeconfig, Proxy, Service, Sidecar, fixtures::*,
    tunnel::Connection,
};
use tokio::time::timeout;

use crate::report::now;

const NAMES: [&str; 2] = ["steady", "freezing"];
/// Seconds. A release takes up to 8, and the soak keeps both cores busy.
const RELEASED_WITHIN: f64 = 20.0;
/// Seconds after a thaw in which a check that began before it may end.
const CHECK_TIME: f64 = 6.0;
const PATIENCE: Duration = Duration::from_secs(15);
/// What a sidecar logs when it leaves a replica that has stalled.
const LEFT_THE_HUB: &str = "the hub gave no answer";

pub struct Holders {
    server: ApiServer,
    /// One for each of [`NAMES`].
    links: [Proxy; 2],
    /// Leads the first sidecar to the first replica.
    service: Service,
    sidecars: [Sidecar; 2],
    holders: Vec<Holder>,
    is_frozen: bool,
    /// When the etcd was last frozen or thawed.
    changed_at: f64,
    pub counts: HolderCounts,
}

#[derive(Default)]
pub struct HolderCounts {
    pub answers: u32,
    pub releases: u32,
    /// Cuts by a sidecar whose replica took over a second to answer a ping.
    pub stalls: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Replica(usize),
    SidecarWithHub,
    SidecarAlone,
}

struct Holder {
    way: Way,
    is_of_freezing: bool,
    held: Option<Held>,
}

struct Held {
    connection: Connection,
    since: f64,
    /// How often the sidecar had left the hub by then.
    stalls: usize,
}

impl Holders {
    pub async fn start(binary: &Path, management: &Api, workload: SocketAddr, first: &Hub) -> Self {
        let server = ApiServer::quick_to_miss_etcd().await;
        let links = [workload, server.address].map(Proxy::to);
        for (name, link) in NAMES.into_iter().zip(&links) {
            register(
                management,
                name,
                &Kubeconfig::of(&link.url(), name),
                json!({}),
            )
            .await;
        }
        let service = Service::to(first.caller().await.proxy).await;
        let sidecars = [
            Sidecar::start(binary, Some(&Caller::of(service.address))).await,
            Sidecar::start(binary, None).await,
        ];
        let mut holders = Vec::new();
        for way in [
            Way::Replica(0),
            Way::Replica(1),
            Way::SidecarWithHub,
            Way::SidecarAlone,
        ] {
            holders.extend([false, true].map(|is_of_freezing| Holder {
                way,
                is_of_freezing,
                held: None,
            }));
        }
        Self {
            server,
            links,
            service,
            sidecars,
            holders,
            is_frozen: false,
            changed_at: now(),
            counts: HolderCounts::default(),
        }
    }

    pub async fn stop(self, management: &Api) -> HolderCounts {
        for name in NAMES {
            management.delete(&format!("{CLUSTERS}/{name}")).await;
        }
        self.counts
    }

    /// Call this before a restart that ends connections by itself.
    pub fn let_go(&mut self) {
        for holder in &mut self.holders {
            holder.held = None;
        }
    }

    /// `replicas` are the callers of each replica's proxy.
    pub async fn step(&mut self, replicas: [&Caller; 2], rng: &mut fastrand::Rng) {
        self.service.switch_to(replicas[0].proxy);
        let mut holders = std::mem::take(&mut self.holders);
        for holder in &mut holders {
            if let Some(held) = holder.held.take() {
                holder.held = self.judge(holder, held).await;
            } else if !(holder.is_of_freezing && self.is_frozen) {
                holder.held = self.connect(holder, replicas).await;
            }
        }
        self.holders = holders;

        let mut of_freezing = self.holders.iter().filter(|holder| holder.is_of_freezing);
        let is_due = if self.is_frozen {
            of_freezing.all(|holder| holder.held.is_none())
        } else {
            now() > self.changed_at + 10.0 + 20.0 * rng.f64()
        };
        if is_due {
            self.is_frozen = !self.is_frozen;
            self.changed_at = now();
            let signal = if self.is_frozen {
                Signal::STOP
            } else {
                Signal::CONT
            };
            self.server.etcd.signal(signal);
        }
    }

    async fn connect(&self, holder: &Holder, replicas: [&Caller; 2]) -> Option<Held> {
        let caller = match holder.way {
            Way::Replica(number) => replicas[number],
            Way::SidecarWithHub => &self.sidecars[0].caller,
            Way::SidecarAlone => &self.sidecars[1].caller,
        };
        let stalls = self.stalls();
        let target = self.links[usize::from(holder.is_of_freezing)]
            .address
            .to_string();
        let connection = timeout(PATIENCE, caller.connect(&target))
            .await
            .ok()?
            .ok()?;
        Some(Held {
            connection,
            since: now(),
            stalls,
        })
    }

    /// Returns the connection, unless it has been cut.
    async fn judge(&mut self, holder: &Holder, mut held: Held) -> Option<Held> {
        let way = holder.way;
        let asked = now();
        let is_answered = timeout(PATIENCE, held.connection.is_answered()).await == Ok(true);
        let is_hung = holder.is_of_freezing && self.is_frozen;
        if is_answered {
            let is_late = is_hung && asked > self.changed_at + RELEASED_WITHIN;
            assert!(!is_late, "{way:?} keeps the caller of a hung cluster");
            self.counts.answers += 1;
            return Some(held);
        }
        if is_hung || (holder.is_of_freezing && held.since < self.changed_at + CHECK_TIME) {
            self.counts.releases += 1;
        } else {
            let has_stalled = way == Way::SidecarWithHub && self.stalls() > held.stalls;
            assert!(
                has_stalled,
                "{way:?} has cut the caller of a working cluster"
            );
            self.counts.stalls += 1;
        }
        None
    }

    fn stalls(&self) -> usize {
        self.sidecars[0].process.log().matches(LEFT_THE_HUB).count()
    }
}
