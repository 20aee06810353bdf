//! Measures how late this process's own timers run, so that no cluster is blamed for that.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const TICK: Duration = Duration::from_millis(100);
const NOTICEABLE: Duration = Duration::from_millis(25);
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct Lag(Mutex<Record>);

#[derive(Default)]
struct Record {
    due: Option<Instant>,
    /// When each late tick ran, and how late.
    stalls: VecDeque<(Instant, Duration)>,
}

impl Lag {
    pub async fn measure(&self) {
        loop {
            let due = *self.0.lock().due.insert(Instant::now() + TICK);
            sleep_until(due).await;
            if due.elapsed() >= NOTICEABLE {
                let stalls = &mut self.0.lock().stalls;
                stalls.truncate(REMEMBERED);
                stalls.push_front((Instant::now(), due.elapsed()));
            }
        }
    }

    /// Whether the process was stalled for half of a wait that has just run out.
    pub fn excuses(&self, waited: Duration) -> bool {
        let record = self.0.lock();
        let ongoing = record.due.map(|due| due.elapsed()).unwrap_or_default();
        let recent = record
            .stalls
            .iter()
            .take_while(|(ended, _)| ended.elapsed() <= waited);
        ongoing + recent.map(|(_, length)| *length).sum::<Duration>() >= waited / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_timeout_that_overlaps_a_stall_is_excused() {
        let (lag, wait): (&Lag, _) = (Box::leak(Box::default()), Duration::from_secs(5));
        tokio::spawn(lag.measure());
        tokio::time::sleep(wait).await;
        assert!(!lag.excuses(wait));
        tokio::time::advance(Duration::from_secs(4)).await;
        assert!(lag.excuses(wait));
        tokio::time::sleep(wait * 2).await;
        assert!(!lag.excuses(wait));
    }
}
