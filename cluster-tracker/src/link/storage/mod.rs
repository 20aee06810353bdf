//! Finds out that the servers at an address hold requests: they have lost their etcd, they hang, or
//! they are a front whose backend is gone.
//!
//! TLS hides which of a caller's requests are answered. So while callers write, the link makes a
//! read of its own that needs the storage. A slow webhook does not delay that read, and any answer
//! to it keeps the link open, an error too. `reader` makes the reads, and `plan` says when.

mod plan;
mod reader;

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use plan::{Demand, Schedule};
use reader::{Finding, Reader};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    options::NetworkFailure,
    plan::ACTIVE_FOR,
    state::{Core, LostSince},
};
use crate::Reason;
use crate::pacing::Redial;

pub(super) struct StorageWatcher {
    core: Arc<Core>,
    alarms: watch::Receiver<Option<Instant>>,
    /// One for each backend.
    readers: Vec<Reader>,
    /// When the last check began.
    last_check: Option<Instant>,
    /// How long the last check that was answered took.
    usual: Duration,
}

impl StorageWatcher {
    pub fn new(core: Arc<Core>) -> Self {
        Self {
            alarms: core.shared.storage_alarm.subscribe(),
            core,
            readers: Vec::new(),
            last_check: None,
            usual: Duration::ZERO,
        }
    }

    /// Never ends.
    pub async fn run(mut self) {
        loop {
            self.until_due().await;
            // Boxed, so that an idle link does not carry the state of a check.
            if let Some(since) = Box::pin(self.check()).await {
                Box::pin(self.until_answered(since)).await;
            }
        }
    }

    async fn until_due(&mut self) {
        loop {
            let due = self.next_check();
            if due.is_some_and(|due| due <= Instant::now()) {
                return;
            }
            let has_connections = self.readers.iter().any(Reader::is_connected);
            let unused_from = self.last_check.map(|last| last + ACTIVE_FOR);
            tokio::select! {
                () = sleep_if_set(due) => {}
                () = sleep_if_set(unused_from.filter(|_| has_connections)) => {
                    self.readers.iter_mut().for_each(Reader::disconnect);
                }
                () = self.core.wake_storage.notified() => {}
                _ = self.alarms.changed() => {}
            }
        }
    }

    fn next_check(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let alarm = *self.alarms.borrow_and_update();
        let mut activity = self.core.activity.lock();
        if activity.streams == 0 {
            // Whoever has asked is no longer waiting.
            activity.asked_since_read = None;
        }
        let demand = Demand {
            asked: activity.asked_since_read,
            alarm: alarm.filter(|alarm| *alarm > activity.created),
            is_idle: activity.last_caller(now) + ACTIVE_FOR <= now,
        };
        plan::check_due(demand, self.last_check, &activity.config.timings)
    }

    /// If every backend holds requests, this releases the callers and returns the time.
    async fn check(&mut self) -> Option<Instant> {
        let started = Instant::now();
        self.last_check = Some(started);
        let timings = {
            let mut activity = self.core.activity.lock();
            activity.asked_since_read = None;
            activity.loss.is_none().then_some(activity.config.timings)?
        };
        let limit = timings.read_limit;
        match self.read(Schedule::of_a_check(limit, self.usual)).await {
            Finding::Held if !self.core.shared.lag.excuses(limit) => {}
            Finding::Answered => {
                self.usual = started.elapsed();
                return None;
            }
            _ => return None,
        }
        let mut activity = self.core.activity.lock();
        // The options may have changed meanwhile.
        let config = &activity.config;
        let is_current = self
            .readers
            .iter()
            .map(Reader::backend)
            .eq(&config.backends);
        if !config.is_checked || config.timings.read_limit > limit || !is_current {
            return None;
        }
        let address = &self.core.route.address;
        let message = format!(
            "{address} holds requests: a read from its storage got no answer within {limit:?}; \
             check its etcd and API servers"
        );
        let outage = NetworkFailure::new(Reason::Timeout, &message);
        tracing::warn!(%address, %outage, "link lost; its callers are released");
        activity.hold = Some(LostSince::now(outage));
        self.core.cut_streams(&mut activity);
        Some(Instant::now())
    }

    /// Keeps one read waiting at each backend, so that the first answer ends the hold. A failed
    /// dial ends it too, since the link's own check judges the network.
    async fn until_answered(&mut self, since: Instant) {
        let finding = loop {
            self.core.shared.redials.take(Redial::Caller).await;
            let limit = self.core.config().timings.read_limit;
            match self.read(Schedule::of_a_trial(limit)).await {
                Finding::Held => {}
                other => break other,
            }
        };
        self.core.activity.lock().hold = None;
        if finding == Finding::Answered {
            self.core.announce_return(since);
        }
    }

    /// `Held` only if every backend holds. One tenant's credentials, name or path can therefore
    /// never release the callers of another.
    async fn read(&mut self, schedule: Schedule) -> Finding {
        let config = self.core.config();
        if !self
            .readers
            .iter()
            .map(Reader::backend)
            .eq(&config.backends)
        {
            let backends = config.backends.iter().cloned();
            let new = |backend| Reader::new(self.core.clone(), backend);
            self.readers = backends.map(new).collect();
        }
        let readers = self.readers.iter_mut();
        let mut reads: FuturesUnordered<_> = readers.map(|reader| reader.read(schedule)).collect();
        let mut overall = Finding::Unclear;
        while let Some(finding) = reads.next().await {
            overall = finding;
            if finding != Finding::Held {
                break;
            }
        }
        overall
    }
}

async fn sleep_if_set(until: Option<Instant>) {
    match until {
        Some(until) => sleep_until(until).await,
        None => pending().await,
    }
}
