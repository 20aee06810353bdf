//! Rate limits, backoff and timers, on tokio's clock so that tests can pause them.

use std::{num::NonZeroU32, sync::LazyLock, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use strum::EnumCount;
use tokio::time::Instant;

use crate::{Settings, settings::bounded};

#[derive(Clone)]
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

/// A token bucket that serves its waiters in order.
pub(crate) struct Limiter {
    bucket: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>,
    turn: tokio::sync::Mutex<()>,
}

impl Limiter {
    pub fn new(per_second: f64, burst: u32) -> Self {
        let period = Duration::try_from_secs_f64(per_second.clamp(0.001, 1e6).recip())
            .unwrap_or(Duration::from_secs(1));
        let burst = NonZeroU32::new(burst.min(1_000_000)).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period)
            .expect("the period is at least a microsecond")
            .allow_burst(burst);
        Self {
            bucket: RateLimiter::direct_with_clock(quota, TokioClock),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Takes a token, or says how long until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        self.bucket
            .check()
            .map_err(|denied| denied.wait_time_from(TokioClock.now()))
    }

    pub async fn take(&self) {
        let _turn = self.turn.lock().await;
        while let Err(wait) = self.try_take() {
            tokio::time::sleep(wait).await;
        }
    }
}

/// Why a cluster that is down is dialled.
#[derive(Clone, Copy, strum::EnumCount)]
pub(crate) enum Redial {
    /// Its backoff has ended.
    Trial,
    /// A caller of the proxy is waiting for it.
    Caller,
    /// Someone has reason to think that it is back.
    Request,
}

/// One rate for all redials. Each reason has a queue of its own, and the queues take turns.
pub(crate) struct RedialLimiter {
    limiter: Limiter,
    queues: [tokio::sync::Mutex<()>; Redial::COUNT],
}

impl RedialLimiter {
    pub fn new(per_second: f64) -> Self {
        // A tenth of a second's worth of dials may start at once.
        let burst = (per_second / 10.0) as u32;
        Self {
            limiter: Limiter::new(per_second, burst),
            queues: Default::default(),
        }
    }

    pub async fn take(&self, reason: Redial) {
        let _first_in_queue = self.queues[reason as usize].lock().await;
        self.limiter.take().await;
    }
}

/// Delays that double with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
}

impl Backoff {
    /// Starts at `initial`, and never passes `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max }
    }

    /// The delay that follows this many earlier failures.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let doubled = self.initial.saturating_mul(1 << earlier_failures.min(31));
        bounded(doubled.min(self.max))
    }

    /// The same delay, less up to 40% as `random` goes from 0 to 1.
    pub(crate) fn jittered(self, earlier_failures: u32, random: f64) -> Duration {
        self.delay(earlier_failures).mul_f64(1.0 - 0.4 * random)
    }
}

/// Rounds timers up to a shared tick, 60 ms by default, so that one wake-up serves many clusters.
#[derive(Clone, Copy)]
pub(crate) struct CoarseTimer {
    step: Duration,
    shift: Duration,
}

impl CoarseTimer {
    /// Clusters that share a tick. With more, the work of one wake-up would noticeably delay other
    /// tasks.
    const CLUSTERS: usize = 1000;

    /// `position` is the cluster's within its fleet.
    pub fn of(settings: &Settings, position: usize) -> Self {
        let shortest_timing = settings
            .keepalive_interval
            .min(settings.keepalive_timeout)
            .min(settings.probe_interval);
        // A fiftieth is too little to matter to any of the timings.
        let step = shortest_timing / 50;
        // Each group ticks at an offset of its own. Multiples of the golden ratio stay well apart,
        // however many there are.
        let group = position / Self::CLUSTERS;
        let offset = (group as f64 * 0.618).fract();
        Self {
            step,
            shift: step.mul_f64(offset),
        }
    }

    pub fn align(self, deadline: Instant) -> Instant {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let since_origin = deadline.saturating_duration_since(*ORIGIN) + self.shift;
        let past_tick = since_origin.as_nanos() % self.step.as_nanos();
        deadline + self.step - Duration::from_nanos(past_tick as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let limiter = Limiter::new(10.0, 5);
        let start = Instant::now();
        for _ in 0..5 {
            limiter.take().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..20 {
            limiter.take().await;
        }
        assert_eq!(start.elapsed().as_secs_f64().round(), 2.0);
    }

    #[tokio::test(start_paused = true)]
    async fn no_reason_to_redial_waits_for_the_queue_of_another() {
        let redials: &RedialLimiter = Box::leak(Box::new(RedialLimiter::new(250.0)));
        for _ in 0..9000 {
            tokio::spawn(redials.take(Redial::Trial));
            tokio::spawn(redials.take(Redial::Caller));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let start = Instant::now();
        redials.take(Redial::Request).await;
        assert!(start.elapsed() < Duration::from_millis(20));
    }

    #[test]
    fn each_thousand_clusters_wake_together_and_barely_late() {
        let due = Instant::now() + Duration::from_secs(86_400 * 365);
        let wake = |position| CoarseTimer::of(&Settings::default(), position).align(due) - due;
        let wakes: std::collections::BTreeSet<_> = (0..5000).map(wake).collect();
        assert!(
            wakes.len() == 5 && wakes.iter().all(|late| *late <= Duration::from_millis(60)),
            "{wakes:?}"
        );
    }

    #[tokio::test]
    async fn senseless_rates_still_give_a_limiter() {
        for rate in [f64::NAN, f64::INFINITY, -1.0, 0.0] {
            assert!(Limiter::new(rate, 0).try_take().is_ok());
        }
    }
}
