//! The task that runs one queue's keys.
//!
//! Each reconcile is a task of its own and no lane has more than a few, so the runtime's run queue serves the
//! clusters in turn, however long the backlog of any one.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{Action, Queue, QueueOptions, Reconciler, schedule::Then};
use crate::{
    BoxError, Error, Outcome, ReconcileReport, Unavailable, id::printable, pacing::Limiter,
    settings::bounded,
};

pub(super) async fn run<R: Reconciler>(
    reconciler: Arc<R>,
    state: Arc<R::State>,
    queue: Queue<R::Key>,
    options: QueueOptions,
) {
    let keys = &queue.0;
    let mut gate = keys.cluster.monitor().line.gate.subscribe();
    let rate = Limiter::new(options.qps, options.burst);
    let mut running = JoinSet::new();
    loop {
        let wake = {
            let parked =
                gate.borrow_and_update().refusal().is_some() || keys.holds.load(SeqCst) > 0;
            let mut schedule = keys.schedule.lock();
            let now = Instant::now();
            schedule.set_parked(parked, now);
            let mut wake = schedule.tick(now);
            while schedule.startable().is_some() {
                if let Err(wait) = rate.try_take() {
                    wake = Some(now + wait);
                    break;
                }
                let Some((key, waited)) = schedule.start(now) else {
                    break;
                };
                running.spawn(reconcile(
                    reconciler.clone(),
                    state.clone(),
                    queue.clone(),
                    key,
                    waited,
                    options.timeout,
                ));
            }
            wake
        };
        tokio::select! {
            () = keys.changed.notified() => {}
            _ = gate.changed() => {}
            Some(()) = async { sleep_until(wake?).map(Some).await } => {}
            Some(Ok((key, then))) = running.join_next() => keys.schedule.lock().finish(key, then, Instant::now()),
        }
    }
}

async fn reconcile<R: Reconciler>(
    reconciler: Arc<R>,
    state: Arc<R::State>,
    Queue(keys): Queue<R::Key>,
    key: R::Key,
    waited: Duration,
    deadline: Duration,
) -> (R::Key, Then) {
    let cluster = &keys.cluster;
    let started = Instant::now();
    let work = AssertUnwindSafe(async { reconciler.reconcile(cluster, &state, &key).await })
        .catch_unwind();
    let failed = |outcome: Outcome, error: &str| {
        let error = printable(error);
        tracing::warn!(reconciler = R::NAME, cluster = %cluster.id(), ?key, error, "reconcile failed");
        (outcome, Then::Retry)
    };
    let (outcome, then) = match timeout(bounded(deadline), work).await {
        Ok(Ok(Ok(Action::Done))) => (Outcome::Done, Then::Forget),
        Ok(Ok(Ok(Action::RequeueAfter(delay)))) => (Outcome::Requeued, Then::After(delay)),
        Ok(Ok(Err(_))) if cluster.monitor().line.gate.borrow().refusal().is_some() => {
            (Outcome::Parked, Then::Park)
        }
        Ok(Ok(Err(error))) if is_routine(&error) => (Outcome::Failed, Then::Retry),
        Ok(Ok(Err(error))) => failed(Outcome::Failed, &error.to_string()),
        Ok(Err(_)) => failed(Outcome::Panicked, "it panicked"),
        Err(_) => failed(Outcome::TimedOut, "it passed its deadline"),
    };
    keys.observer.reconciled(&ReconcileReport {
        reconciler: R::NAME,
        waited,
        duration: started.elapsed(),
        outcome,
    });
    (key, then)
}

/// Not worth a log line: another cluster or a lease that this work needs has said so itself, or a write lost a race.
fn is_routine(error: &BoxError) -> bool {
    let own = error.downcast_ref::<Error>();
    Unavailable::find(&**error).is_some()
        || own.is_some_and(|own| matches!(own, Error::Fenced) || own.code() == Some(409))
}
