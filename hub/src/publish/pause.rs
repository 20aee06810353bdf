//! Pauses a cut-off cluster in Cluster API or Argo CD, so that their own queues drain, and lifts that pause again.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, Event, ObjectKey, Priority, Queue, Reason, Reconciler,
};
use dashmap::DashMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    management::{Management, Running},
    objects::{
        Key, Versioned,
        origins::{ArgoSecret, CapiCluster, Pausable},
        workload_cluster::{DISCOVERED_FROM, Registered},
    },
    sources::discovery::mark,
};

/// Annotation on what the hub paused: the hub's name.
pub const PAUSED_BY: &str = "clusterhub.dev/paused-by";
/// Annotation: someone lifted this hub's pause, so it stays away until the outage ends.
pub const OVERRULED: &str = "clusterhub.dev/pause-overruled";
const MOVING: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// Whether the status says that nothing at all comes back. Any answer, a 401 too, needs the other controller
/// running, since it is what rotates the token.
fn is_cut_off(registered: &Registered) -> bool {
    use Reason::{
        ConnectFailed, ConnectTimeout, ConnectionLost, ConnectionRefused, DnsFailed, ProxyFailed,
    };
    let network = [
        DnsFailed,
        ConnectionRefused,
        ConnectTimeout,
        ConnectFailed,
        ProxyFailed,
        ConnectionLost,
    ];
    registered.status.state.as_deref() == Some("Unreachable")
        && network
            .iter()
            .any(|reason| registered.status.reason == Some(reason.to_string()))
}

#[derive(Clone, Copy, Default)]
struct Situation {
    cut_off: bool,
    paused: bool,
    marked: bool,
    overruled: bool,
    /// We paused it in this outage, whatever has become of the mark.
    paused_before: bool,
    deleting: bool,
    moving: bool,
}

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Pause,
    Lift,
    /// Remove our marks, and leave the pause as it is.
    Unmark,
    Yield,
}

fn step(now: Situation) -> Step {
    let needed = now.cut_off && !now.deleting;
    match now {
        Situation { moving: true, .. } => Step::Nothing,
        Situation {
            marked: true,
            paused: true,
            ..
        } if !needed => Step::Lift,
        _ if !needed && (now.marked || now.overruled) => Step::Unmark,
        _ if !needed || now.paused || now.overruled => Step::Nothing,
        _ if now.marked || now.paused_before => Step::Yield,
        _ => Step::Pause,
    }
}

/// The merge patch that removes our marks, and with `lift` the pause.
pub fn unmark<O: Pausable>(resource_version: &str, lift: bool) -> Value {
    let annotations = json!({PAUSED_BY: null, OVERRULED: null});
    let mut patch =
        json!({"metadata": {"resourceVersion": resource_version, "annotations": annotations}});
    if lift {
        O::set_paused(&mut patch, false);
    }
    patch
}

pub fn is_moving(metadata: &crate::objects::Meta) -> bool {
    metadata.annotation(MOVING).is_some()
}

pub fn start(management: &Arc<Management>) -> Vec<Running> {
    fn run<O: Pausable>(management: &Arc<Management>, after: Duration) -> Running {
        let (outages, turn) = Default::default();
        Box::new(management.run(Pauser::<O> {
            management: management.clone(),
            after,
            outages,
            turn,
            origin: PhantomData,
        }))
    }
    let flags = &management.flags;
    let capi = flags
        .capi_pause_after
        .map(|after| run::<CapiCluster>(management, after));
    let argocd = flags
        .argocd_pause_after
        .map(|after| run::<ArgoSecret>(management, after));
    capi.into_iter().chain(argocd).collect()
}

struct Pauser<O> {
    management: Arc<Management>,
    after: Duration,
    /// Since when each cluster has been cut off, and whether we paused it.
    outages: DashMap<ObjectKey, (Instant, bool)>,
    /// Makes counting the pauses and adding one a single step.
    turn: tokio::sync::Mutex<()>,
    origin: PhantomData<O>,
}

impl<O: Pausable> Reconciler for Pauser<O> {
    const NAME: &'static str = O::PAUSER;
    /// An origin.
    type Key = Key;
    type State = (Arc<Versioned<O>>, Cache<Registered>, Queue<Key>);

    fn attach(&self, _: &Cluster, queue: &Queue<Self::Key>) -> Self::State {
        let keys = queue.clone();
        let origins = Versioned::new(O::sources(&self.management), move |source| {
            keys.watch(source, Key::follow)
        });
        let prefix = mark::<O>(&self.management, "");
        let registered = queue.watch(
            self.management.registered.source().clone(),
            move |queue, event: Event<Registered>| {
                let Event::Changed(change) = event else {
                    return;
                };
                for own in change.old.into_iter().chain(change.new) {
                    if let Some(name) = own
                        .metadata
                        .annotation(DISCOVERED_FROM)
                        .and_then(|from| from.strip_prefix(&prefix))
                    {
                        queue.add(
                            Key::One(ObjectKey::new(change.key.namespace(), name)),
                            change.priority,
                        );
                    }
                }
            },
        );
        (origins, registered, queue.clone())
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        (origins, registered, queue): &Self::State,
        key: &Self::Key,
    ) -> Result<Action, BoxError> {
        let origins = origins.current();
        let hub = self.management.hub_name.as_str();
        let Key::One(key) = key else {
            origins
                .all()
                .iter()
                .for_each(|origin| queue.add(Key::One(origin.key().clone()), Priority::Bulk));
            return Ok(Action::Done);
        };
        let from = format!(
            "{}/{}",
            key.namespace(),
            mark::<O>(&self.management, key.name())
        );
        let origin = origins.get(key);
        let cut_off = registered
            .by_index("origin", &from)
            .iter()
            .any(|own| is_cut_off(own));
        if origin.is_none() || !cut_off {
            self.outages.remove(key);
        }
        let Some(origin) = origin else {
            return Ok(Action::Done);
        };
        let is_ours = |origin: &O, mark: &str| origin.metadata().annotation(mark) == Some(hub);
        let paused = origin.is_paused();
        let marked = is_ours(&origin, PAUSED_BY);
        let outage = cut_off.then(|| {
            let mut outage = self
                .outages
                .entry(key.clone())
                .or_insert_with(|| (Instant::now(), false));
            outage.1 |= marked;
            *outage
        });
        let situation = Situation {
            cut_off,
            paused,
            marked,
            overruled: is_ours(&origin, OVERRULED),
            paused_before: outage.is_some_and(|(_, paused)| paused),
            deleting: origin.metadata().is_deleting(),
            moving: is_moving(origin.metadata()),
        };
        let step = step(situation);
        let mut patch = unmark::<O>(&origin.resource_version(), step == Step::Lift);
        let _turn = self.turn.lock().await;
        match (&step, outage) {
            (Step::Nothing, _) => return Ok(Action::Done),
            (Step::Pause, Some((since, _))) => {
                if since.elapsed() < self.after {
                    return Ok(Action::RequeueAfter(
                        self.after.saturating_sub(since.elapsed()),
                    ));
                }
                let all = origins.all();
                let ours = all
                    .iter()
                    .filter(|origin| origin.is_paused() && is_ours(origin, PAUSED_BY))
                    .count();
                if (ours + 1) as f64 > all.len() as f64 * self.management.flags.pause_max_fraction {
                    tracing::debug!(origin = %key, "not pausing: --pause-max-fraction is reached");
                    return Ok(Action::RequeueAfter(
                        self.after.min(Duration::from_secs(30)),
                    ));
                }
                patch["metadata"]["annotations"][PAUSED_BY] = json!(hub);
                O::set_paused(&mut patch, true);
            }
            (Step::Yield, _) => patch["metadata"]["annotations"][OVERRULED] = json!(hub),
            _ => {}
        }
        origins.patch(key, &patch).await?;
        tracing::info!(origin = %key, tool = O::NAME, ?step, "pause changed");
        Ok(Action::Done)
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
                step == Step::Lift,
                marked && paused && !moving && (deleting || !cut_off)
            );
            let untouched = !(paused || marked || overruled || paused_before || deleting || moving);
            assert_eq!(step == Step::Pause, cut_off && untouched);
        }
    }
}
