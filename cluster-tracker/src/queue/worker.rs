//! The task that runs one queue's keys.
//!
//! Each reconcile is a task of its own and no queue has more than a few, so the runtime's run queue
//! serves the clusters in turn, however long the backlog of any one.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tracing::Instrument;

use super::{Action, Queue, QueueOptions, Reconciler, schedule::AfterRun};
use crate::{
    BoxError, Error, Outcome, ReconcileReport, Unavailable, id::printable, pacing::Limiter,
    settings::bounded,
};

pub(super) struct Worker<R: Reconciler> {
    pub reconciler: Arc<R>,
    pub state: Arc<R::State>,
    pub queue: Queue<R::Key>,
    pub options: QueueOptions,
}

type Reconciles<K> = JoinSet<(K, AfterRun)>;

impl<R: Reconciler> Worker<R> {
    pub async fn run(self: Arc<Self>) {
        let queue = &self.queue.0;
        let mut gate = queue.cluster.transport().gate.subscribe();
        let rate = Limiter::new(self.options.qps, self.options.burst);
        let mut running = Reconciles::new();
        loop {
            let unavailable = gate.borrow_and_update().refusal().is_some();
            let wake_at =
                self.start_ready_keys(unavailable || queue.is_held(), &rate, &mut running);
            let timer = async {
                match wake_at {
                    Some(time) => sleep_until(time).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = queue.changed.notified() => {}
                _ = gate.changed() => {}
                () = timer => {}
                Some(ended) = running.join_next() => match ended {
                    Ok((key, after)) => queue.schedule.lock().finish(key, after, Instant::now()),
                    // Outside the reconciler, whose own panics are caught.
                    Err(_panic) => {
                        let shared = &queue.cluster.transport().shared;
                        shared.report_panic("reconcile", Some(queue.cluster.id().clone()));
                    }
                },
            }
        }
    }

    /// Starts as many keys as the limits allow, and says when the rate limit allows the next.
    fn start_ready_keys(
        self: &Arc<Self>,
        parked: bool,
        rate: &Limiter,
        running: &mut Reconciles<R::Key>,
    ) -> Option<Instant> {
        let mut schedule = self.queue.0.schedule.lock();
        let now = Instant::now();
        schedule.set_parked(parked, now);
        let next_due = schedule.tick(now);
        while schedule.startable().is_some() {
            if let Err(wait) = rate.try_take() {
                return Some(now + wait);
            }
            let Some((key, waited)) = schedule.start(now) else {
                break;
            };
            let cluster = self.queue.0.cluster.id();
            let span = tracing::debug_span!("reconcile", reconciler = R::NAME, %cluster, ?key);
            running.spawn(self.clone().reconcile(key, waited).instrument(span));
        }
        next_due
    }

    async fn reconcile(self: Arc<Self>, key: R::Key, waited: Duration) -> (R::Key, AfterRun) {
        let cluster = &self.queue.0.cluster;
        let started = Instant::now();
        let work = async { self.reconciler.reconcile(cluster, &self.state, &key).await };
        let ended = timeout(
            bounded(self.options.timeout),
            AssertUnwindSafe(work).catch_unwind(),
        )
        .await;
        let (outcome, after) = match ended {
            Ok(Ok(result)) => self.judge(&key, result),
            Ok(Err(_panic)) => self.fail(&key, Outcome::Panicked, "it panicked"),
            Err(_elapsed) => self.fail(&key, Outcome::TimedOut, "it passed its deadline"),
        };
        let report = ReconcileReport {
            cluster: cluster.id().clone(),
            reconciler: R::NAME,
            waited,
            duration: started.elapsed(),
            outcome,
        };
        cluster.observe(|observer| observer.reconciled(&report));
        (key, after)
    }

    fn judge(&self, key: &R::Key, result: Result<Action, BoxError>) -> (Outcome, AfterRun) {
        let transport = self.queue.0.cluster.transport();
        match result {
            Ok(Action::Done) => (Outcome::Done, AfterRun::Forget),
            Ok(Action::RequeueAfter(delay)) => (Outcome::Requeued, AfterRun::Delay(delay)),
            Err(_) if transport.refusal().is_some() => (Outcome::Parked, AfterRun::Park),
            Err(error) if is_routine(&error) => (Outcome::Failed, AfterRun::Retry),
            Err(error) => self.fail(key, Outcome::Failed, &error.to_string()),
        }
    }

    fn fail(&self, key: &R::Key, outcome: Outcome, error: &str) -> (Outcome, AfterRun) {
        let cluster = self.queue.0.cluster.id();
        let error = printable(error);
        tracing::warn!(reconciler = R::NAME, %cluster, ?key, error, "reconcile failed");
        (outcome, AfterRun::Retry)
    }
}

/// Whether an error needs no log line: another cluster or a Lease has already logged the cause, or
/// a write lost a race.
fn is_routine(error: &BoxError) -> bool {
    let own = error.downcast_ref::<Error>();
    Unavailable::find(&**error).is_some()
        || own.is_some_and(|own| matches!(own, Error::Fenced) || own.code() == Some(409))
}
