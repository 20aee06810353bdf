//! What a tracker's clusters share. Nothing here is held while waiting on one of them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::FutureExt;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    ClusterId, Observer, TaskReport, TrackerOptions, access::PluginSlots, feed::Feed, lag::Lag,
    pacing::RedialLimiter, slow_start::SlowStart,
};

pub(crate) struct Shared {
    pub options: TrackerOptions,
    pub first_dials: SlowStart,
    pub redials: RedialLimiter,
    pub plugins: PluginSlots,
    pub lag: Lag,
    pub changes: Feed<ClusterId>,
    /// When a link last went silent.
    pub alarm: watch::Sender<Option<Instant>>,
    /// When a link's read from storage was last overdue.
    pub storage_alarm: watch::Sender<Option<Instant>>,
}

impl Shared {
    pub fn new(options: TrackerOptions) -> Self {
        Self {
            first_dials: SlowStart::default(),
            redials: RedialLimiter::new(options.dial_qps),
            options,
            plugins: PluginSlots::default(),
            lag: Lag::default(),
            changes: Feed::default(),
            alarm: watch::Sender::new(None),
            storage_alarm: watch::Sender::new(None),
        }
    }

    /// Runs the timers that the whole fleet shares.
    pub async fn keep_time(self: Arc<Self>) {
        let measuring = async {
            if self.options.excuse_own_stalls {
                self.lag.measure().await;
            }
        };
        tokio::join!(measuring, self.first_dials.keep_time());
    }

    /// Runs one of the tracker's long-lived tasks until `stop` is cancelled, and reports it if it
    /// panics.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        cluster: Option<&ClusterId>,
        stop: CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let shared = self.clone();
        let cluster = cluster.cloned();
        let task = AssertUnwindSafe(Box::pin(task)).catch_unwind();
        tokio::spawn(async move {
            if let Some(Err(_panic)) = stop.run_until_cancelled(task).await {
                shared.report_panic(name, cluster);
            }
        });
    }

    /// Calls the program's observer. If that panics, only the report is lost.
    pub fn observe(&self, report: impl FnOnce(&dyn Observer)) {
        guarded(|| report(&*self.options.observer));
    }

    pub fn report_panic(&self, task: &'static str, cluster: Option<ClusterId>) {
        tracing::error!(
            task,
            cluster = cluster.as_ref().map(tracing::field::display),
            "a task panicked"
        );
        self.observe(|observer| observer.task_panicked(&TaskReport { task, cluster }));
    }
}

/// Runs the program's own code, and gives none if it panics. The panic hook has reported that
/// already.
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How often the timers of an idle tracker wake in ten seconds.
    async fn wake_ups(excuse_own_stalls: bool) -> usize {
        let shared = Shared::new(TrackerOptions {
            excuse_own_stalls,
            ..TrackerOptions::default()
        });
        let mut timers = Box::pin(Arc::new(shared).keep_time());
        let mut polls = 0;
        let counting = std::future::poll_fn(|context| {
            polls += 1;
            timers.poll_unpin(context)
        });
        let _ = tokio::time::timeout(Duration::from_secs(10), counting).await;
        // One poll starts the timers, and one comes with the timeout.
        polls - 2
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_tracker_that_excuses_no_stalls_never_wakes() {
        assert!(wake_ups(true).await > 90);
        assert_eq!(wake_ups(false).await, 0);
    }
}
