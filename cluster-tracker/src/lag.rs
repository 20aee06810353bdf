//! Measures how late this process's own timers run, so that no cluster is blamed for that.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const TICK: Duration = Duration::from_millis(100);
const NOTICEABLE: Duration = Duration::from_millis(25);
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct Lag(Mutex<Ticks>);

#[derive(Default)]
struct Ticks {
    due: Option<Instant>,
    /// Newest first.
    stalls: VecDeque<Stall>,
}

struct Stall {
    ended: Instant,
    length: Duration,
}

impl Lag {
    pub async fn measure(&self) {
        loop {
            let due = Instant::now() + TICK;
            self.0.lock().due = Some(due);
            sleep_until(due).await;
            let length = due.elapsed();
            if length >= NOTICEABLE {
                let stalls = &mut self.0.lock().stalls;
                stalls.truncate(REMEMBERED);
                stalls.push_front(Stall {
                    ended: Instant::now(),
                    length,
                });
            }
        }
    }

    /// Whether the process was stalled for half of a wait that has just run out.
    pub fn excuses(&self, waited: Duration) -> bool {
        let ticks = self.0.lock();
        let ongoing = ticks.due.map(|due| due.elapsed()).unwrap_or_default();
        let recent = ticks
            .stalls
            .iter()
            .take_while(|stall| stall.ended.elapsed() <= waited);
        ongoing + recent.map(|stall| stall.length).sum::<Duration>() >= waited / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_timeout_that_overlaps_a_stall_is_excused() {
        let lag: &Lag = Box::leak(Box::default());
        let wait = Duration::from_secs(5);
        tokio::spawn(lag.measure());
        tokio::time::sleep(wait).await;
        assert!(!lag.excuses(wait));
        tokio::time::advance(Duration::from_secs(4)).await;
        assert!(lag.excuses(wait));
        tokio::time::sleep(wait * 2).await;
        assert!(!lag.excuses(wait));
    }
}
