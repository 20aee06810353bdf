//! Shares the clusters among replicas, and picks the one that runs the fleet-wide jobs.

pub mod client;
mod lease;
mod protocol;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use anyhow::ensure;
use cluster_tracker::{Cache, ClusterId, Error, Event};
pub use lease::Contact;
use lease::{Lease, Leases};
use parking_lot::{Mutex, RwLock};
use protocol::{Claim, Member, Share, Step, Timings, covers};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{cli::flags::Replicas, config::kubeconfig, management::Management, server::Server};

/// No cluster has this key, since theirs contain a slash.
const LEADER: &str = "leader";

/// Another replica that is renewing its Lease.
#[derive(Clone, PartialEq)]
pub struct Peer {
    name: String,
    claim: Claim,
    pub contact: Contact,
}

/// What this replica may do at the moment.
pub struct Standing {
    /// None without `--leader-elect`: everything is ours.
    share: RwLock<Option<Share>>,
    deadline: Mutex<Option<Instant>>,
    peers: RwLock<Vec<Peer>>,
    alone: bool,
    joined: AtomicBool,
}

impl Standing {
    pub fn new(elect: bool) -> Arc<Self> {
        let (deadline, peers) = Default::default();
        Arc::new(Self {
            share: RwLock::new(elect.then(Share::default)),
            deadline,
            peers,
            alone: !elect,
            joined: AtomicBool::new(!elect),
        })
    }

    /// The fence, asked just before a write is sent.
    pub fn may_write(&self) -> bool {
        self.alone
            || self
                .deadline
                .lock()
                .is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Runs `act` if the cluster is ours. The share cannot change meanwhile.
    pub fn if_owned<T>(&self, id: &ClusterId, act: impl FnOnce() -> T) -> Option<T> {
        let share = self.share.read();
        share
            .as_ref()
            .is_none_or(|share| share.includes(&id.to_string()))
            .then(act)
    }

    pub fn owns(&self, id: &ClusterId) -> bool {
        self.if_owned(id, || ()).is_some()
    }

    pub fn leads(&self) -> bool {
        self.share
            .read()
            .as_ref()
            .is_none_or(|share| share.includes(LEADER))
    }

    /// Whether this replica has ever held its Lease.
    pub fn has_joined(&self) -> bool {
        self.joined.load(SeqCst)
    }

    /// The live replica, other than this one, that claims a cluster.
    pub fn owner(&self, id: &ClusterId) -> Option<Contact> {
        let key = id.to_string();
        self.peers
            .read()
            .iter()
            .find(|peer| covers(&peer.name, &peer.claim, &key))
            .map(|peer| peer.contact.clone())
    }
}

/// Joins the other replicas, and returns the task that takes part until `stop`.
pub fn elect(
    flags: &Replicas,
    management: &Arc<Management>,
    server: &Server,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let timings = Timings {
        lease: flags.leader_elect_lease_duration,
        renew_deadline: flags.leader_elect_renew_deadline,
        retry: flags.leader_elect_retry_period,
    };
    ensure!(
        timings.lease >= timings.renew_deadline.mul_f64(1.2)
            && timings.renew_deadline >= timings.retry * 2,
        "--leader-elect-lease-duration must be at least 1.2 times --leader-elect-renew-deadline, and that at least \
         twice --leader-elect-retry-period"
    );
    let address = flags.advertise_address.unwrap_or(server.address.ip());
    ensure!(
        !address.is_unspecified(),
        "--listen names no address for the other replicas; add --advertise-address"
    );
    let url = server.url(address);
    let tls = server.tls.clone();
    let replica = management.fleet.replica.clone();
    let leases = Leases {
        name: Leases::unique_name(&management.hub_name, &replica),
        line: management.side_line("leases"),
        namespace: flags
            .leader_elect_namespace
            .clone()
            .unwrap_or_else(kubeconfig::own_namespace),
        hub: management.hub_name.clone(),
        duration: timings.lease,
        contact: Box::new(move || Contact {
            replica: replica.clone(),
            url: url.clone(),
            fingerprint: tls
                .as_ref()
                .map(|tls| tls.fingerprint())
                .unwrap_or_default(),
        }),
    };
    Ok(Elector {
        standing: management.standing.clone(),
        management: management.clone(),
        leases,
        timings,
    }
    .run(stop))
}

struct Elector {
    standing: Arc<Standing>,
    management: Arc<Management>,
    leases: Leases,
    timings: Timings,
}

impl Elector {
    /// Takes part until `stop`, then hands everything over.
    pub async fn run(self, stop: CancellationToken) {
        stop.run_until_cancelled(self.take_part()).await;
        *self.standing.deadline.lock() = None;
        *self.standing.share.write() = Some(Share::default());
        self.management.rebalance();
        if !matches!(
            timeout(
                self.timings.retry,
                self.leases.delete(&self.leases.name, None)
            )
            .await,
            Ok(Ok(()))
        ) {
            tracing::warn!(
                "could not give up the Lease; the other replicas will wait for it to run out"
            );
        }
    }

    async fn take_part(&self) {
        let changed = Arc::new(Notify::new());
        let waker = changed.clone();
        let watched = self.leases.watch(move |_: Event<Lease>| waker.notify_one());
        // Still connecting is nothing to complain of. It fails only if the line is removed, which it never is.
        let _ = self.leases.line.available().await;
        let mut member = Member::new(&self.leases.name, self.timings, Instant::now());
        let mut complained = false;
        loop {
            let step = member.next(Instant::now());
            if let Step::Wait(until) = step {
                tokio::select! {
                    () = sleep_until(until) => {}
                    () = changed.notified() => {
                        let records: Vec<_> = watched.all().iter().map(|lease| lease.record()).collect();
                        member.observe(&records, Instant::now());
                    }
                }
            } else {
                // One slow request leaves time for another before the deadline.
                let patience = (self.timings.renew_deadline - self.timings.retry) / 2;
                let done = timeout(patience, self.perform(&mut member, step))
                    .await
                    .unwrap_or(Err(Error::Timeout(patience)));
                if let Err(error) = &done {
                    member.unsure();
                    if !matches!(error.code(), Some(409))
                        && !std::mem::replace(&mut complained, true)
                    {
                        tracing::warn!(%error, "cannot use the Leases; writes stop at the renew deadline");
                    }
                    sleep(self.timings.retry / 4).await;
                }
                complained &= !(done.is_ok() && member.deadline > *self.standing.deadline.lock());
            }
            self.publish(&member, &watched);
        }
    }

    async fn perform(&self, member: &mut Member, step: Step) -> Result<(), Error> {
        let sent = Instant::now();
        match step {
            Step::Renew { version, claim } => {
                let version = self.leases.renew(&version, &claim).await?;
                member.renewed(version, claim, sent, Instant::now());
            }
            Step::List => member.listed(&self.leases.list().await?, Instant::now()),
            Step::Create => {
                member.unsure();
                self.leases.create().await?;
            }
            Step::Evict { name, version } => {
                member.unsure();
                self.leases.delete(&name, Some(&version)).await?;
                tracing::info!(
                    lease = name,
                    "removed the Lease of a replica that stopped renewing it"
                );
            }
            Step::Wait(_) => {}
        }
        Ok(())
    }

    fn publish(&self, member: &Member, watched: &Cache<Lease>) {
        let standing = &self.standing;
        let leases = watched.all();
        let peer = |record: &protocol::Record| {
            let contact = leases
                .iter()
                .find(|lease| lease.key().name() == record.name)?
                .contact();
            Some(Peer {
                name: record.name.clone(),
                claim: record.claim.clone(),
                contact,
            })
        };
        let peers: Vec<Peer> = member.live_peers(Instant::now()).filter_map(peer).collect();
        let moved = standing
            .share
            .write()
            .replace(member.share.clone())
            .as_ref()
            != Some(&member.share);
        if (std::mem::replace(&mut *standing.peers.write(), peers.clone()) != peers) || moved {
            self.management.rebalance();
        }
        // Last, so that the fence never opens on work that is no longer ours.
        *standing.deadline.lock() = member.deadline;
        standing.joined.fetch_or(member.deadline.is_some(), SeqCst);
    }
}
