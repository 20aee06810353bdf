//! The circuit breaker, as a state machine. The time is passed in, and nothing here waits.
//!
//! Failed probes and missed pings count towards the threshold. A closed connection, a 401 or a
//! request's timeout only causes a probe, and a 429 never opens the breaker. The backoff resets
//! after four times its maximum of health, which damps a flapping cluster.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Reason, Settings, State,
    pacing::Backoff,
    verdict::{Failure, Verdict, Weight},
};

/// The longest time between two dials through a connector that expects its cluster back.
const CONNECTOR_TRIAL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Connecting,
    Closed,
    Open,
}

pub(super) struct Breaker {
    phase: Phase,
    pub failures: u32,
    failure: Option<Failure>,
    /// How often the delay has doubled. It survives a short recovery, which damps a flapping
    /// cluster.
    level: u32,
    working_since: Option<Instant>,
    throttled_until: Option<Instant>,
    rng: fastrand::Rng,
}

impl Breaker {
    pub fn new(seed: u64) -> Self {
        Self {
            phase: Phase::Connecting,
            failures: 0,
            failure: None,
            level: 0,
            working_since: None,
            throttled_until: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Records a probe's outcome and says when to probe next.
    pub fn on_probe(
        &mut self,
        outcome: Result<(), Failure>,
        now: Instant,
        settings: &Settings,
    ) -> Instant {
        match outcome {
            Err(failure) if failure.draining => {
                // A draining server still serves, so the cluster is `Degraded` while the prober
                // looks for another server.
                self.phase = Phase::Closed;
                self.failures = 0;
                self.failure = Some(failure);
                return now + settings.backoff_initial;
            }
            Err(failure) if failure.reason != Reason::Throttled => {
                return self.on_failure(failure, now, settings);
            }
            Err(_) => self.on_throttled(now, settings),
            Ok(()) => self.throttled_until = self.throttled_until.filter(|until| now < *until),
        }
        self.phase = Phase::Closed;
        self.failures = 0;
        self.failure = None;
        let working_since = *self.working_since.get_or_insert(now);
        if now - working_since >= settings.backoff_max * 4 {
            self.level = 0;
        }
        // Jitter keeps a fleet that started together from probing together.
        now + settings.probe_interval.mul_f64(1.0 - 0.1 * self.rng.f64())
    }

    fn on_failure(&mut self, failure: Failure, now: Instant, settings: &Settings) -> Instant {
        let weight = failure.weight;
        if weight == Weight::Unobserved || (weight == Weight::Tolerated && !self.is_open()) {
            if weight == Weight::Tolerated {
                self.failure = Some(failure);
            }
            return now + settings.backoff_initial.min(CONNECTOR_TRIAL_INTERVAL);
        }
        let waited = failure.waited.unwrap_or_default();
        self.failures = self.failures.saturating_add(1);
        self.failure = Some(failure);
        self.working_since = None;
        let is_certain =
            weight == Weight::Conclusive || self.failures >= settings.failure_threshold;
        if !self.is_open() && !is_certain {
            // Attempts start no closer together than this, however short their timeouts are.
            return now + settings.backoff_initial.saturating_sub(waited);
        }
        self.phase = Phase::Open;
        let backoff = Backoff::new(settings.backoff_initial, settings.backoff_max);
        let delay = backoff.jittered(self.level, self.rng.f64());
        self.level = self.level.saturating_add(1);
        now + delay
    }

    /// Records a 429. It shows until a probe passes after a quiet spell, and never opens the
    /// breaker.
    pub fn on_throttled(&mut self, now: Instant, settings: &Settings) {
        self.throttled_until = Some(now + settings.probe_interval / 2);
    }

    /// Whether the last probe found something wrong, which another server behind the same address
    /// may not share.
    pub fn is_in_doubt(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn verdict(&self, cache_trouble: Option<&str>) -> Verdict {
        const THROTTLED: &str =
            "the API server answers 429; check its load and its priority and fairness settings";
        if let Some(failure) = &self.failure {
            return failure.verdict(match self.phase {
                Phase::Connecting => State::Connecting,
                Phase::Closed => State::Degraded,
                Phase::Open => State::Unreachable,
            });
        }
        if self.phase == Phase::Connecting {
            Verdict::new(
                State::Connecting,
                Reason::Pending,
                "waiting for the first probe",
            )
        } else if self.throttled_until.is_some() {
            Verdict::new(State::Degraded, Reason::Throttled, THROTTLED)
        } else if let Some(trouble) = cache_trouble {
            Verdict::new(State::Degraded, Reason::CacheFailed, trouble)
        } else {
            Verdict::new(State::Healthy, Reason::Ready, "the API server is ready")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::ConnectorError;

    fn fail(reason: Reason) -> Result<(), Failure> {
        Err(Failure::new(reason, "x"))
    }

    /// Fails until the breaker opens, and gives the delay before the first trial.
    fn trip(breaker: &mut Breaker, now: Instant) -> Duration {
        breaker.on_probe(fail(Reason::NotReady), now, &Settings::default());
        breaker.on_probe(fail(Reason::NotReady), now, &Settings::default()) - now
    }

    #[test]
    fn backoff_resets_only_after_sustained_health() {
        let settings = Settings::default();
        let mut breaker = Breaker::new(1);
        let mut now = Instant::now();
        for _ in 0..5 {
            trip(&mut breaker, now);
            now = breaker.on_probe(Ok(()), now, &settings);
        }
        assert!(
            trip(&mut breaker, now) >= Duration::from_secs(9),
            "a flapping cluster is damped"
        );
        for _ in 0..8 {
            now = breaker.on_probe(Ok(()), now, &settings);
        }
        assert!(trip(&mut breaker, now) <= Duration::from_secs(1));
    }

    #[test]
    fn a_draining_server_never_opens_the_breaker() {
        let mut breaker = Breaker::new(1);
        for _ in 0..10 {
            let draining = Failure {
                draining: true,
                ..Failure::new(Reason::NotReady, "x")
            };
            breaker.on_probe(Err(draining), Instant::now(), &Settings::default());
            assert_eq!(breaker.verdict(None).state, State::Degraded);
        }
    }

    #[test]
    fn a_tiny_timeout_does_not_make_attempts_spin() {
        let settings = Settings::default().with_failure_threshold(1000);
        let now = Instant::now();
        let pause_after = |waited: Duration| {
            let timeout = Failure::timeout(Reason::Timeout, "x".into(), waited);
            Breaker::new(1).on_probe(Err(timeout), now, &settings) - now
        };
        assert_eq!(pause_after(Duration::from_millis(1)).as_millis(), 999);
        assert_eq!(pause_after(Duration::from_secs(5)), Duration::ZERO);
    }

    /// Each probe passes, or fails for a reason.
    fn check_against_the_model(probes: Vec<Option<Reason>>, failure_threshold: u32, seed: u64) {
        let settings = Settings::default().with_failure_threshold(failure_threshold);
        let mut breaker = Breaker::new(seed);
        let mut now = Instant::now();
        let mut refused_in_a_row = 0;
        let mut has_answered = false;
        for failure in probes {
            if failure == Some(Reason::ConnectionRefused) {
                refused_in_a_row += 1;
            } else {
                refused_in_a_row = 0;
                has_answered = true;
            }
            let expected = match failure {
                None => State::Healthy,
                _ if refused_in_a_row >= failure_threshold => State::Unreachable,
                _ if has_answered => State::Degraded,
                _ => State::Connecting,
            };

            let next = breaker.on_probe(failure.map_or(Ok(()), fail), now, &settings);
            let verdict = breaker.verdict(None);
            assert_eq!(verdict.state, expected);
            assert_eq!(verdict.reason, failure.unwrap_or(Reason::Ready));
            assert!(next > now && next - now <= settings.backoff_max);
            now = next;
        }
    }

    fn probe() -> impl Strategy<Value = Option<Reason>> {
        prop_oneof![
            1 => Just(None),
            1 => Just(Some(Reason::Throttled)),
            2 => Just(Some(Reason::ConnectionRefused)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn opens_exactly_at_the_threshold_and_delays_stay_in_bounds(
            probes in prop::collection::vec(probe(), 1..80),
            failure_threshold in 1..5u32,
            seed: u64,
        ) {
            check_against_the_model(probes, failure_threshold, seed);
        }
    }

    #[test]
    fn a_connector_decides_what_its_failure_does_to_the_state() {
        let settings = Settings::default();
        let state_after = |errors: &[ConnectorError]| {
            let mut breaker = Breaker::new(1);
            breaker.on_probe(Ok(()), Instant::now(), &settings);
            for error in errors {
                breaker.on_probe(Err(error.0.clone()), Instant::now(), &settings);
            }
            breaker.verdict(None).state
        };
        let reason = Reason::AgentDisconnected;
        let unobserved = ConnectorError::unobserved(reason, "");
        let interrupted = ConnectorError::interrupted(reason, "");
        let lost = ConnectorError::lost(reason, "");
        assert_eq!(state_after(&vec![unobserved.clone(); 9]), State::Healthy);
        assert_eq!(state_after(&vec![interrupted.clone(); 9]), State::Degraded);
        assert_eq!(state_after(std::slice::from_ref(&lost)), State::Unreachable);
        assert_eq!(
            state_after(&[lost, interrupted, unobserved]),
            State::Unreachable
        );
    }
}
