//! Logs the refusals that only an operator can fix. They come in floods, so each kind gets at most
//! one line a minute.

use std::{net::SocketAddr, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::refusal::Refusal;

const LINE_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct RefusalLog {
    logins: Mutex<Throttle>,
    addresses: Mutex<Throttle>,
}

#[derive(Default)]
struct Throttle {
    last_line: Option<Instant>,
    unlogged: u64,
}

impl RefusalLog {
    pub fn note(&self, refusal: &Refusal, caller: SocketAddr) {
        let throttle = match refusal {
            Refusal::Unauthorized => &self.logins,
            Refusal::NotAllowed(_) => &self.addresses,
            _ => return,
        };
        if let Some(unlogged) = throttle.lock().admit(Instant::now()) {
            let cause = refusal.message();
            tracing::warn!(%caller, cause, unlogged, "the proxy refused a caller");
        }
    }
}

impl Throttle {
    /// If a line is due, returns how many refusals had none since the last one.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.last_line.is_some_and(|at| now < at + LINE_INTERVAL) {
            self.unlogged += 1;
            return None;
        }
        self.last_line = Some(now);
        Some(std::mem::take(&mut self.unlogged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_one_line_a_minute_which_counts_the_rest() {
        let start = Instant::now();
        let mut throttle = Throttle::default();
        let seconds = (0..130).map(|second| start + Duration::from_secs(second));
        let lines: Vec<u64> = seconds.filter_map(|now| throttle.admit(now)).collect();
        assert_eq!(lines, [0, 59, 59]);
    }
}
