//! Pauses a cut-off cluster in Cluster API or Argo CD, so that their own queues drain, and lifts
//! that pause again.

mod clusters;
mod report;

use std::{collections::HashSet, marker::PhantomData, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Controller, ObjectKey, Priority, Queue, Reason,
    Reconciler, State,
};
use clusterhub_core::{
    config::PauseConfig,
    kubernetes::{Key, Versioned, backup::is_moving},
    management::Management,
    origins::{
        ArgoSecret, CapiCluster, Pausable,
        pause_marks::{OVERRULED, PAUSED_BY, unmark},
    },
    workload_cluster::WorkloadCluster,
};
use clusters::{clusters_of, origin_of};
use dashmap::DashMap;
use parking_lot::Mutex;
pub use report::PauseReporters;
use serde_json::json;
use tokio::time::Instant;

/// How soon a cluster that the cap kept from being paused is looked at again, at the latest.
const CAP_RECHECK: Duration = Duration::from_secs(30);

/// Whether the status says that nothing at all comes back. After any answer, even a 401, the other
/// controller must keep running, since it rotates the token.
fn is_cut_off(cluster: &WorkloadCluster) -> bool {
    let is_network = cluster.reason().is_some_and(Reason::is_network);
    cluster.state() == Some(State::Unreachable) && is_network
}

fn is_expected(cluster: &WorkloadCluster) -> bool {
    cluster.status.expected_offline == Some(true)
}

#[derive(Clone, Copy, Default)]
struct Situation {
    cut_off: bool,
    paused: bool,
    marked: bool,
    overruled: bool,
    /// The hub paused the origin in this outage, even if the mark is gone.
    paused_before: bool,
    deleting: bool,
    moving: bool,
}

#[derive(Debug, PartialEq)]
enum PauseStep {
    Nothing,
    Pause,
    Lift,
    /// Remove our marks, and leave the pause as it is.
    Unmark,
    /// Someone lifted our pause: record that, and do not pause again.
    Yield,
}

fn step(now: Situation) -> PauseStep {
    let needed = now.cut_off && !now.deleting;
    match now {
        Situation { moving: true, .. } => PauseStep::Nothing,
        Situation {
            marked: true,
            paused: true,
            ..
        } if !needed => PauseStep::Lift,
        _ if !needed && (now.marked || now.overruled) => PauseStep::Unmark,
        _ if !needed || now.paused || now.overruled => PauseStep::Nothing,
        _ if now.marked || now.paused_before => PauseStep::Yield,
        _ => PauseStep::Pause,
    }
}

/// Runs until it is dropped.
pub struct Pausers {
    _capi: Option<Controller<Pauser<CapiCluster>>>,
    _argocd: Option<Controller<Pauser<ArgoSecret>>>,
}

impl Pausers {
    pub fn start(config: PauseConfig, management: &Arc<Management>) -> Self {
        Self {
            _capi: config
                .capi_after
                .map(|after| Pauser::start(management, after, config.max_fraction)),
            _argocd: config
                .argocd_after
                .map(|after| Pauser::start(management, after, config.max_fraction)),
        }
    }
}

struct Pauser<O> {
    management: Arc<Management>,
    after: Duration,
    max_fraction: f64,
    outages: DashMap<ObjectKey, DownSince>,
    capped: Mutex<Capped>,
    origin: PhantomData<O>,
}

/// The pauses that count against `--pause-max-fraction`, those that are being written included.
#[derive(Default)]
struct Capped {
    origins: HashSet<ObjectKey>,
    /// False until the pauses that a list has brought are counted.
    is_complete: bool,
}

#[derive(Clone, Copy)]
struct DownSince {
    since: Instant,
    paused_by_us: bool,
    /// Planned downtime says nothing of the hub's own network, so the cap does not apply to it.
    is_expected: bool,
}

struct Inputs<O> {
    origins: Arc<Versioned<O>>,
    _workload_clusters: Cache<WorkloadCluster>,
    queue: Queue<Key>,
}

impl<O: Pausable> Reconciler for Pauser<O> {
    const NAME: &'static str = O::PAUSER;
    /// An origin.
    type Key = Key;
    type State = Inputs<O>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> Inputs<O> {
        let keys = queue.clone();
        let origins = Versioned::new(O::sources(&self.management.namespace), move |source| {
            keys.watch(source, Key::follow)
        });
        let hub_name = self.management.hub_name.clone();
        let workload_clusters =
            self.management
                .follow_workload_clusters(queue, move |queue, change| {
                    for cluster in change.old.into_iter().chain(change.new) {
                        if let Some(origin) = origin_of::<O>(&hub_name, cluster) {
                            queue.add(Key::One(origin), change.priority);
                        }
                    }
                });
        Inputs {
            origins,
            _workload_clusters: workload_clusters,
            queue: queue.clone(),
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        inputs: &Inputs<O>,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let origins = inputs.origins.current();
        let Key::One(key) = key else {
            self.capped.lock().is_complete = false;
            origins.for_each(|key, _| inputs.queue.add(Key::One(key.clone()), Priority::Bulk));
            return Ok(Action::Done);
        };
        let Some(origin) = origins.get(key) else {
            self.outages.remove(key);
            self.capped.lock().origins.remove(key);
            return Ok(Action::Done);
        };
        self.count(&origin, &mut self.capped.lock());
        let outage = self.note_outage(&origin);
        let step = step(Situation {
            cut_off: outage.is_some(),
            paused: origin.is_paused(),
            marked: self.has_our(PAUSED_BY, &origin),
            overruled: self.has_our(OVERRULED, &origin),
            paused_before: outage.is_some_and(|outage| outage.paused_by_us),
            deleting: origin.metadata().is_deleting(),
            moving: is_moving(origin.metadata()),
        });

        let hub = &self.management.hub_name;
        let mut patch = unmark(&origin, step == PauseStep::Lift);
        match step {
            PauseStep::Nothing => return Ok(Action::Done),
            PauseStep::Pause => {
                let cut_off_for = outage
                    .map(|outage| outage.since.elapsed())
                    .unwrap_or_default();
                if cut_off_for < self.after {
                    return Ok(Action::RequeueAfter(self.after - cut_off_for));
                }
                let is_exempt = outage.is_some_and(|outage| outage.is_expected);
                if !is_exempt && !self.reserve_a_pause(key, &origins) {
                    tracing::debug!(origin = %key, "not pausing: --pause-max-fraction is reached");
                    return Ok(Action::RequeueAfter(self.after.min(CAP_RECHECK)));
                }
                patch["metadata"]["annotations"][PAUSED_BY] = json!(hub);
                origin.set_paused(&mut patch, true);
            }
            PauseStep::Yield => patch["metadata"]["annotations"][OVERRULED] = json!(hub),
            PauseStep::Lift | PauseStep::Unmark => {}
        }
        origins.patch_unchanged(&origin, patch).await?;
        tracing::info!(origin = %key, tool = O::NAME, ?step, "pause changed");
        Ok(Action::Done)
    }
}

impl<O: Pausable> Pauser<O> {
    fn start(management: &Arc<Management>, after: Duration, max_fraction: f64) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            after,
            max_fraction,
            outages: DashMap::new(),
            capped: Mutex::default(),
            origin: PhantomData,
        })
    }

    fn has_our(&self, mark: &str, origin: &O) -> bool {
        origin.metadata().annotation(mark) == Some(&self.management.hub_name)
    }

    /// Starts, continues or ends the record of an origin's outage, and gives it while it lasts.
    fn note_outage(&self, origin: &Cached<O>) -> Option<DownSince> {
        let key = origin.key();
        let clusters = clusters_of(&self.management, origin);
        if !clusters.iter().any(|cluster| is_cut_off(cluster)) {
            self.outages.remove(key);
            return None;
        }
        let mut outage = self
            .outages
            .entry(key.clone())
            .or_insert_with(|| DownSince {
                since: Instant::now(),
                paused_by_us: false,
                is_expected: false,
            });
        outage.is_expected = clusters.iter().any(|cluster| is_expected(cluster));
        if self.has_our(PAUSED_BY, origin) {
            outage.paused_by_us = true;
        }
        Some(*outage)
    }

    fn count(&self, origin: &Cached<O>, capped: &mut Capped) {
        let key = origin.key();
        let is_planned = || {
            let clusters = clusters_of(&self.management, origin);
            clusters.iter().any(|cluster| is_expected(cluster))
        };
        if origin.is_paused() && self.has_our(PAUSED_BY, origin) && !is_planned() {
            capped.origins.insert(key.clone());
        } else {
            capped.origins.remove(key);
        }
    }

    /// Counts a pause that is about to be written, if the cap leaves room for it. If the write
    /// fails, the retry takes it out again.
    fn reserve_a_pause(&self, key: &ObjectKey, origins: &Cache<O>) -> bool {
        let mut capped = self.capped.lock();
        if !capped.is_complete {
            // Only the paused ones are counted, since a pause of another may still be in flight.
            for origin in origins.all().iter().filter(|origin| origin.is_paused()) {
                self.count(origin, &mut capped);
            }
            capped.is_complete = true;
        }
        let with_this_one = capped.origins.len() + 1;
        let has_room = with_this_one as f64 <= origins.len() as f64 * self.max_fraction;
        if has_room {
            capped.origins.insert(key.clone());
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_pause_is_lifted_and_never_in_a_move() {
        for bits in 0..128u8 {
            let [
                cut_off,
                paused,
                marked,
                overruled,
                paused_before,
                deleting,
                moving,
            ] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
            let step = step(Situation {
                cut_off,
                paused,
                marked,
                overruled,
                paused_before,
                deleting,
                moving,
            });
            assert_eq!(
                step == PauseStep::Lift,
                marked && paused && !moving && (deleting || !cut_off)
            );
            let untouched = !(paused || marked || overruled || paused_before || deleting || moving);
            assert_eq!(step == PauseStep::Pause, cut_off && untouched);
        }
    }
}
