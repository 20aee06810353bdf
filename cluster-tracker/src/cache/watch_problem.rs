//! Problems of a watch that cause no error: it is too slow to open, or it floods. Either makes the
//! cluster `Degraded`, and no event is dropped.

use std::time::Duration;

use tokio::time::Instant;

/// A watch is slow once it has taken this many request timeouts to open. By default that is a
/// minute, which is also as long as an API server spends on a list.
pub(super) const SLOW_AFTER_TIMEOUTS: u32 = 6;

/// The limits of a flood are four times the heartbeats of 5,000 nodes that report every 10 s.
const WINDOW: Duration = Duration::from_secs(10);
const MAX_EVENTS: usize = 20_000;
const MAX_BYTES: usize = 160 << 20;
/// Longer than a window, so that a steady flood is reported without a gap.
const FLOOD_LASTS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WatchProblem {
    Slow,
    Flood,
}

impl WatchProblem {
    pub fn message(self) -> &'static str {
        match self {
            Self::Slow => "the list arrives too slowly; check the link and the API server's load",
            Self::Flood => {
                "the watch floods, with over 20,000 events or 160 MiB in 10 s; find what keeps \
                 writing these objects"
            }
        }
    }
}

pub(super) struct FloodMeter {
    window_began: Instant,
    events: usize,
    bytes: usize,
    flood_ends: Option<Instant>,
}

impl FloodMeter {
    pub fn new(now: Instant) -> Self {
        Self {
            window_began: now,
            events: 0,
            bytes: 0,
            flood_ends: None,
        }
    }

    /// Counts what has arrived, and says whether that passes a limit.
    pub fn record(&mut self, events: usize, bytes: usize, now: Instant) -> bool {
        if now - self.window_began > WINDOW {
            self.begin_window(now);
        }
        self.events += events;
        self.bytes += bytes;
        let is_flood = self.events > MAX_EVENTS || self.bytes > MAX_BYTES;
        if is_flood {
            self.flood_ends = Some(now + FLOOD_LASTS);
            self.begin_window(now);
        }
        is_flood
    }

    /// When the current flood counts as over, unless more of it comes.
    pub fn flood_ends(&self) -> Option<Instant> {
        self.flood_ends
    }

    pub fn end_flood(&mut self) {
        self.flood_ends = None;
    }

    fn begin_window(&mut self, now: Instant) {
        self.window_began = now;
        self.events = 0;
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each second of a minute at this rate, whether the watch counts as flooding.
    fn a_minute_of(events: usize, bytes: usize) -> Vec<bool> {
        let start = Instant::now();
        let mut meter = FloodMeter::new(start);
        let second = |number| {
            let now = start + Duration::from_secs(number);
            meter.record(events, bytes, now);
            meter.flood_ends().is_some_and(|end| end > now)
        };
        (1..=60).map(second).collect()
    }

    #[test]
    fn the_heartbeats_of_the_largest_cluster_are_no_flood() {
        assert!(!a_minute_of(500, 500 * 8000).contains(&true));
    }

    #[test]
    fn a_steady_flood_of_small_or_large_events_is_reported_without_a_gap() {
        assert!(!a_minute_of(2100, 1 << 20)[10..].contains(&false));
        assert!(!a_minute_of(17, 17 << 20)[10..].contains(&false));
    }
}
