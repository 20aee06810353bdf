//! How long a request may go without progress.
//!
//! A fixed deadline blames the server for a slow link: a large object never arrives, and a probe
//! that waits behind it fails. So the deadline starts again whenever the request's own bytes move.
//! When it passes, a ping measures the queue on the link, and the request gets that much more time.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{last_activity::LastActivity, ping::Pinger};

/// Shared by the code that sends a request and the code that gives up on it.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub allowance: Duration,
    progress: Arc<Mutex<Progress>>,
}

struct Progress {
    at: Instant,
    sent_on: Option<SentOn>,
}

/// The socket that a request went out on.
#[derive(Clone)]
pub(super) enum SentOn {
    /// The request has the socket to itself, so any activity there is its own progress.
    Http1(LastActivity),
    Http2(Arc<Pinger>),
}

impl Deadline {
    pub fn new(allowance: Duration) -> Self {
        let progress = Progress {
            at: Instant::now(),
            sent_on: None,
        };
        Self {
            allowance,
            progress: Arc::new(Mutex::new(progress)),
        }
    }

    pub(super) fn restart(&self) {
        self.progress.lock().at = Instant::now();
    }

    /// Extends the deadline for a dial, which has its own time limit and error.
    pub(super) fn allow_for(&self, dial: Duration) {
        self.progress.lock().at = Instant::now() + dial;
    }

    pub(super) fn sent_on(&self, sent_on: SentOn) {
        *self.progress.lock() = Progress {
            at: Instant::now(),
            sent_on: Some(sent_on),
        };
    }

    /// Runs `work` unless the time runs out first. What has already arrived counts, however late
    /// this process comes to read it.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.expired() => None,
        }
    }

    pub(super) async fn expired(&self) {
        loop {
            let progressed = self.last_progress();
            sleep_until(progressed + self.allowance).await;
            if self.last_progress() != progressed {
                continue;
            }
            let sent_on = self.progress.lock().sent_on.clone();
            if let Some(SentOn::Http2(pinger)) = sent_on {
                // Boxed, since few requests get this far.
                Box::pin(self.make_up_for_the_link(&pinger)).await;
            }
            if self.last_progress() == progressed {
                return;
            }
        }
    }

    fn last_progress(&self) -> Instant {
        let progress = self.progress.lock();
        match &progress.sent_on {
            Some(SentOn::Http1(last_activity)) => progress.at.max(last_activity.last()),
            _ => progress.at,
        }
    }

    /// The request or its answer may be queued behind other traffic. A ping measures that queue: on
    /// a clear link this takes three round trips, and on a silent one no time.
    async fn make_up_for_the_link(&self, pinger: &Pinger) {
        let catch_up = async {
            let started = Instant::now();
            pinger.round_trip().await;
            // The request has now reached the server, which gets as much extra time as the link
            // took.
            sleep(started.elapsed().min(self.allowance)).await;
            // Any answer arrives ahead of this one.
            pinger.round_trip().await;
        };
        tokio::select! {
            () = catch_up => {}
            () = pinger.last_activity.silent_for(self.allowance) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWANCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn the_time_runs_out_one_allowance_after_the_last_progress() {
        let deadline = Deadline::new(ALLOWANCE);
        let last_activity = LastActivity::new();
        deadline.sent_on(SentOn::Http1(last_activity.clone()));
        let started = Instant::now();
        let trickle = async {
            sleep(ALLOWANCE / 2).await;
            deadline.restart();
            sleep(ALLOWANCE / 2).await;
            last_activity.record();
            std::future::pending::<()>().await;
        };
        assert_eq!(deadline.limit(trickle).await, None);
        assert_eq!(started.elapsed(), ALLOWANCE * 2);
    }
}
