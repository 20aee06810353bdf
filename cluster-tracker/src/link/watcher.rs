//! The task that checks a link while it has callers, and tries it while it is lost.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    options::NetworkFailure,
    ping_connection::PingConnection,
    plan::{LinkState, Planner, Step},
    state::Core,
    timings::{Evidence, GRACE, Timings},
};
use crate::{Reason, pacing::Redial, transport::Pinger, verdict::Failure};

/// How often a check looks whether a stream has received something.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Watcher {
    core: Arc<Core>,
    alarms: watch::Receiver<Option<Instant>>,
    /// Silence before this time does not count, since the link was not watched.
    started: Instant,
    dials: FuturesUnordered<BoxFuture<'static, Result<Option<PingConnection>, Failure>>>,
    ping_connection: Option<PingConnection>,
    /// Why the last dial of this check or trial failed.
    failure: Option<Failure>,
    /// How long the last check that was answered took.
    last_check: Duration,
    planner: Planner,
}

impl Watcher {
    pub fn new(core: Arc<Core>) -> Self {
        Self {
            alarms: core.shared.alarm.subscribe(),
            core,
            started: Instant::now(),
            dials: FuturesUnordered::new(),
            ping_connection: None,
            failure: None,
            last_check: Duration::ZERO,
            planner: Planner::new(Instant::now()),
        }
    }

    pub async fn run(mut self) {
        loop {
            match self.next_step() {
                Step::Wait(until) => self.wait(until).await,
                Step::Check => self.check().await,
                Step::Redial(lost_at) => self.try_once(lost_at).await,
                Step::ForgetLoss => {}
                Step::End => return,
            }
        }
    }

    /// Plans and changes the link under one lock, so that no caller arrives in between.
    fn next_step(&mut self) -> Step {
        let now = Instant::now();
        let alarm = *self.alarms.borrow_and_update();
        let mut activity = self.core.activity.lock();
        let has_streams = activity.streams > 0;
        let last_caller = activity.last_caller(now);
        let heard = self.core.last_activity.last();
        let state = match &activity.loss {
            Some(loss) => LinkState::Lost { since: loss.at },
            None => LinkState::Reachable(Evidence {
                heard: heard.max(self.started),
                unanswered: activity.asked.filter(|asked| *asked >= heard),
                alarm,
                has_streams,
            }),
        };
        let config = &activity.config;
        let step = if config.is_checked {
            self.planner.next(now, last_caller, state, &config.timings)
        } else {
            Step::End
        };
        if matches!(step, Step::ForgetLoss | Step::End) {
            activity.loss = None;
        }
        if step == Step::End {
            activity.asked = None;
            activity.hold = None;
            activity.is_watched = false;
        }
        step
    }

    async fn wait(&mut self, until: Instant) {
        let core = self.core.clone();
        let mut alarms = self.alarms.clone();
        tokio::select! {
            () = self.tend_dials(until) => {}
            _ = alarms.changed() => {}
            () = core.wake.notified() => {
                // Nothing is due so soon, and a busy link must not wake this task for each write.
                self.tend_dials(until.min(Instant::now() + GRACE / 2)).await;
            }
        }
    }

    /// Lets the dials run, until one ends or this time has come.
    async fn tend_dials(&mut self, until: Instant) {
        let dialled = tokio::select! {
            Some(dialled) = self.dials.next() => dialled,
            () = sleep_until(until) => return,
        };
        match dialled {
            Ok(ping_connection) => self.ping_connection = ping_connection,
            Err(failure) => self.failure = Some(failure),
        }
    }

    fn dial(&mut self, limit: Duration) {
        for name in &self.core.config().server_names {
            let opening = PingConnection::open(self.core.clone(), name.clone(), limit);
            self.dials.push(opening.boxed());
        }
    }

    async fn check(&mut self) {
        let timings = self.core.config().timings;
        let started = Instant::now();
        self.failure = None;
        if self.ask(started, &timings).await {
            self.last_check = started.elapsed();
            return;
        }
        if self.core.shared.lag.excuses(timings.time_limit) {
            return;
        }
        let address = &self.core.route.address;
        let outage = self.failure.take().map_or_else(
            || {
                let limit = timings.time_limit;
                let message =
                    format!("no answer from {address} within {limit:?}; check the network");
                NetworkFailure::new(Reason::ConnectionLost, &message)
            },
            NetworkFailure::of,
        );
        let mut activity = self.core.activity.lock();
        // The options may have changed meanwhile.
        if activity.config.is_checked && activity.config.timings.time_limit <= timings.time_limit {
            self.core.lose(&mut activity, outage.clone());
            drop(activity);
            self.ping_connection = None;
            tracing::warn!(%address, %outage, "link lost; its callers are released");
        }
    }

    /// Pings, and dials if that is not possible or not answered. Says whether anything was heard.
    async fn ask(&mut self, started: Instant, timings: &Timings) -> bool {
        let pinger = self.pinger();
        let overdue = started + timings.overdue_after(self.last_check);
        let deadline = started + timings.time_limit;
        let [second_dial, third_dial] = timings.late_dials().map(|delay| started + delay);
        let first_dial = if pinger.is_some() { overdue } else { started };
        let mut dials_due = [first_dial, second_dial, third_dial].into_iter().peekable();
        let mut has_raised_alarm = false;
        let mut ping = std::pin::pin!(async {
            match pinger {
                Some(pinger) => pinger.round_trip().await,
                None => pending().await,
            }
        });
        while self.core.last_activity.last() <= started {
            let now = Instant::now();
            if now >= deadline {
                return false;
            }
            if now >= overdue && !has_raised_alarm {
                has_raised_alarm = true;
                self.core.raise(&self.core.shared.alarm);
            }
            if dials_due.next_if(|due| *due <= now).is_some() {
                self.dial(timings.time_limit);
            }
            let next_dial = dials_due.peek().copied().unwrap_or(deadline);
            tokio::select! {
                () = &mut ping => {
                    // The tracker's socket records its activity separately.
                    self.core.last_activity.record();
                    break;
                }
                () = self.tend_dials(next_dial.min(now + POLL_INTERVAL)) => {}
            }
        }
        true
    }

    /// The pinger of the link's own ping connection, or else of the tracker's connection to a
    /// cluster on this route.
    fn pinger(&self) -> Option<Arc<Pinger>> {
        if let Some(own) = self
            .ping_connection
            .as_ref()
            .and_then(PingConnection::pinger)
        {
            return Some(own);
        }
        self.core.config().clusters.iter().find_map(|id| {
            let cluster = self.core.tracker.get(id)?;
            self.core.connection_of(&cluster)?.pinger()
        })
    }

    /// Dials once, and waits until the next trial is due or something is heard.
    async fn try_once(&mut self, lost_at: Instant) {
        let config = self.core.config();
        self.ping_connection = None;
        self.core.shared.redials.take(Redial::Caller).await;
        self.dial(
            config
                .timings
                .time_limit
                .max(config.settings.connect_timeout),
        );
        let next_trial = Instant::now() + config.timings.trial_interval;
        while self.core.last_activity.last() <= lost_at {
            if Instant::now() >= next_trial {
                return;
            }
            // The loss may also be ended by a probe of the tracker.
            self.tend_dials(next_trial.min(Instant::now() + GRACE))
                .await;
            if let Some(failure) = self.failure.take()
                && let Some(loss) = &mut self.core.activity.lock().loss
            {
                loss.outage = NetworkFailure::of(failure);
            }
        }
        self.core.activity.lock().loss = None;
        self.core.announce_return(lost_at);
    }
}
