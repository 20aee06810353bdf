//! The task that takes the protocol's steps against the management cluster, and publishes the
//! outcome.

use std::sync::Arc;

use cluster_tracker::{Cache, Error};
use futures::{
    FutureExt,
    future::{BoxFuture, pending},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    handover::{self, JOIN_LIMIT},
    lease::{Leases, WatchedLease},
    ownership::{NextShare, Ownership, Peer},
    protocol::{HandoverState, LeaseState, Member, Members, Share, Step},
};
use crate::config::LeaseTimings;

pub struct Elector {
    pub leases: Leases,
    pub timings: LeaseTimings,
    pub ownership: Arc<Ownership>,
    /// Called when the share or the peers have changed. The callback must stop all work that is no
    /// longer ours before it returns, because the next step may let the other replicas take it.
    pub rebalance: Box<dyn Fn() + Send + Sync>,
    /// Waits until this replica is connected to the clusters that it expects to have.
    pub until_connected: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

/// How far this replica is with connecting to the clusters that it expects to have.
struct Preparation {
    handover_state: HandoverState,
    expected: Members,
    /// Replaced by a future that never ends once it has completed.
    connecting: BoxFuture<'static, ()>,
    join_by: Instant,
    /// The replica does not join before this, whatever else holds.
    join_from: Instant,
}

impl Preparation {
    fn may_join(&self, member: &Member, is_withdrawn: bool, now: Instant) -> bool {
        let is_prepared = self.handover_state.connected_for == self.expected || now >= self.join_by;
        let is_needed = !handover::would_interrupt(member.live_peers(now));
        now >= self.join_from && (is_needed || (is_prepared && !is_withdrawn))
    }
}

impl Elector {
    /// Takes part from `able_to_serve` until `stop`, then hands everything over. A replica that
    /// joined any sooner would take clusters from the others, and leave them unobserved.
    pub async fn run(self, able_to_serve: impl Future<Output = ()>, stop: CancellationToken) {
        if stop.run_until_cancelled(able_to_serve).await.is_none() {
            return;
        }
        let mut join_from = Instant::now();
        while !stop.is_cancelled() {
            tokio::select! {
                () = stop.cancelled() => {}
                () = self.until_withdrawal() => {}
                () = self.take_part(join_from) => {}
            }
            self.give_up_the_share().await;
            // A deletion that has timed out may still be applied, and must not meet a new Lease.
            join_from = Instant::now() + self.timings.lease;
        }
    }

    /// Waits for the next withdrawal, and not for one that lasts.
    async fn until_withdrawal(&self) {
        let mut withdrawn = self.ownership.withdrawn.subscribe();
        while withdrawn.changed().await.is_ok() && !*withdrawn.borrow() {}
    }

    async fn give_up_the_share(&self) {
        self.ownership.set_deadline(None);
        self.ownership.replace_share(Share::default());
        self.ownership.replace_next_share(NextShare::default());
        (self.rebalance)();
        let given_up = timeout(
            self.timings.retry,
            self.leases.delete(&self.leases.own_name, None),
        )
        .await;
        if !matches!(given_up, Ok(Ok(()))) {
            tracing::warn!(
                "could not give up the Lease; the other replicas will wait for it to run out"
            );
        }
    }

    async fn take_part(&self, join_from: Instant) {
        let changed = Arc::new(Notify::new());
        let waker = changed.clone();
        let watched = self.leases.watch(move || waker.notify_one());
        // Waits here, so that a connection that is still opening causes no warning.
        self.leases.connected().await;
        let mut member = Member::new(&self.leases.own_name, self.timings, Instant::now());
        // One warning for each period in which the Lease cannot be renewed.
        let mut warned = false;
        let mut preparation = Preparation {
            handover_state: HandoverState::default(),
            expected: Members::new(),
            connecting: pending().boxed(),
            join_by: Instant::now() + JOIN_LIMIT,
            join_from,
        };
        loop {
            let now = Instant::now();
            let is_withdrawn = *self.ownership.withdrawn.borrow();
            preparation.handover_state.reach = self.ownership.reach();
            let step = match member.next(now) {
                Step::Create if !preparation.may_join(&member, is_withdrawn, now) => {
                    Step::Wait(now + self.timings.retry)
                }
                step => step,
            };
            match step {
                Step::Wait(until) => tokio::select! {
                    () = sleep_until(until) => {}
                    () = self.until_handover_state_changes(&mut preparation) => {
                        member.renew_by(Instant::now());
                    }
                    () = changed.notified() => {
                        let leases = watched.all();
                        let states = Vec::from_iter(leases.iter().map(|lease| lease.state()));
                        member.observe(&states, Instant::now());
                    }
                },
                step => {
                    let is_renewal = matches!(step, Step::Renew { .. });
                    match self
                        .perform_in_time(&mut member, step, &preparation.handover_state)
                        .await
                    {
                        Ok(()) if is_renewal => warned = false,
                        Ok(()) => {}
                        Err(error) => {
                            member.unsure();
                            let lost_a_race = error.code() == Some(409);
                            if !lost_a_race && !warned {
                                tracing::warn!(
                                    %error,
                                    "cannot use the Leases; writes stop at the renew deadline",
                                );
                                warned = true;
                            }
                            sleep(self.timings.retry / 4).await;
                        }
                    }
                }
            }
            self.publish(&member, &watched, &mut preparation);
        }
    }

    async fn until_handover_state_changes(&self, preparation: &mut Preparation) {
        let handover_state = &mut preparation.handover_state;
        tokio::select! {
            () = self.ownership.leaving.cancelled(), if !handover_state.leaving => handover_state.leaving = true,
            () = &mut preparation.connecting => {
                handover_state.connected_for = preparation.expected.clone();
                preparation.connecting = pending().boxed();
            }
        }
    }

    async fn perform_in_time(
        &self,
        member: &mut Member,
        step: Step,
        handover_state: &HandoverState,
    ) -> Result<(), Error> {
        // One slow request leaves time for another before the deadline.
        let limit = (self.timings.renew_deadline - self.timings.retry) / 2;
        let performed = timeout(limit, self.perform(member, step, handover_state)).await;
        performed.unwrap_or(Err(Error::Timeout(limit)))
    }

    async fn perform(
        &self,
        member: &mut Member,
        step: Step,
        handover_state: &HandoverState,
    ) -> Result<(), Error> {
        let sent = Instant::now();
        match step {
            Step::Renew {
                version,
                member_list,
            } => {
                let version = self
                    .leases
                    .renew(&version, &member_list, handover_state)
                    .await?;
                member.renewed(version, member_list, sent, Instant::now());
            }
            Step::List => {
                let leases = self.leases.list().await?;
                member.listed(&leases, Instant::now());
            }
            Step::Create => {
                member.unsure();
                self.leases.create(handover_state).await?;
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

    fn publish(
        &self,
        member: &Member,
        watched: &Cache<WatchedLease>,
        preparation: &mut Preparation,
    ) {
        let leases = watched.all();
        let peer = |state: &LeaseState| {
            let lease = leases
                .iter()
                .find(|lease| lease.key().name() == state.name)?;
            Some(Peer {
                lease_name: state.name.clone(),
                member_list: state.member_list.clone(),
                handover_state: state.handover_state.clone(),
                contact: lease.contact(),
            })
        };
        let peers: Vec<Peer> = member.live_peers(Instant::now()).filter_map(peer).collect();
        let asked_about = peers.iter().flat_map(Peer::asks_about).collect();
        let share_changed = self.ownership.replace_share(member.share.clone());
        let peers_changed = self.ownership.replace_peers(peers);
        let expected = match member.peers() {
            Some(peers) => handover::expected(&self.leases.own_name, peers),
            None => Members::new(),
        };
        let next_share_changed = self.ownership.replace_next_share(NextShare {
            lease_name: self.leases.own_name.clone(),
            members: expected.clone(),
            asked_about,
        });
        if next_share_changed {
            preparation.handover_state.narrow_to(&expected);
            preparation.expected = expected;
            preparation.connecting = (self.until_connected)();
        }
        if share_changed || peers_changed || next_share_changed {
            (self.rebalance)();
        }
        // Last, so that the fence never opens on work that is no longer ours.
        self.ownership.set_deadline(member.deadline);
    }
}
