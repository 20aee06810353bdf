//! Starts a fleet's first dials no faster than they are answered.
//!
//! Thousands of dials at once would queue for this process's CPU, its uplink or a proxy, until all
//! time out and start over. So they start in random order, about 64 live clusters at a time, and
//! their timeouts start then.
//!
//! A cluster that does not answer stops counting once four later dials are answered, or when
//! nothing at all is heard for twice as long as answers take: at least a quarter of a second, and
//! at most four. The limit grows with the share of dead clusters, so one live cluster among 10,000
//! dead ones is dialled within about two seconds. A dial and a probe take three round trips, so by
//! calculation 200 clusters connect a second on 100 ms links, and 35 on 600 ms links. A bottleneck
//! that only part of the fleet shares goes unnoticed.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

/// How many dials to live clusters may be in flight.
const WIDTH: u64 = 64;
/// A dial stops counting once this many later ones are answered. A single one may just be nearer.
const OVERTAKERS: usize = 4;
/// With no answer for this long, and for twice as long as answers take, the dials in flight stop
/// counting.
const QUIET: Duration = Duration::from_millis(250);
/// A slower answer counts as this, so that one slow cluster cannot make the others wait long for
/// dead ones.
const SLOWEST: Duration = Duration::from_secs(2);
/// How much of the slowest answer is still remembered after each quicker one.
const SLOWEST_DECAY: f64 = 0.98;

#[derive(Default)]
pub(crate) struct SlowStart {
    window: Mutex<DialWindow>,
    joined: Notify,
}

/// Dials are numbered from 1 as they start. A burst lasts until none is in flight.
#[derive(Default)]
struct DialWindow {
    waiting: Vec<oneshot::Sender<u64>>,
    /// The number of the newest dial.
    started: u64,
    /// The dials up to this number no longer count as in flight.
    settled: u64,
    newest_answered: BTreeSet<u64>,
    /// Periods of [`QUIET`] begun since the last answer.
    silent_periods: u32,
    /// About the longest that recent answers took.
    slowest_answer: Duration,
    settled_before_burst: u64,
    connected_in_burst: u64,
}

impl DialWindow {
    fn in_flight(&self) -> u64 {
        self.started - self.settled
    }

    /// How many dials may be in flight, dead clusters included.
    ///
    /// Dead clusters are no load, so the window is [`WIDTH`] times the dials that it has taken to
    /// find one live cluster. The estimate starts as if `WIDTH` dials had all connected. For
    /// example, after 192 dials of which 64 connected, it takes (64 + 192) / (64 + 64) = 2 dials
    /// for each live cluster, and the window is 128.
    fn width(&self) -> u64 {
        let dials = WIDTH + self.settled - self.settled_before_burst;
        let live = WIDTH + self.connected_in_burst;
        (WIDTH * dials / live).max(WIDTH)
    }

    fn admit(&mut self) {
        while self.in_flight() < self.width() && !self.waiting.is_empty() {
            // At random, because the clusters of a dead region have neighbouring names.
            let next = self
                .waiting
                .swap_remove(fastrand::usize(..self.waiting.len()));
            let still_waiting = next.send(self.started + 1).is_ok();
            if still_waiting {
                self.started += 1;
            }
        }
    }

    /// Ends a period of [`QUIET`].
    fn tick(&mut self) {
        self.silent_periods += 1;
        let whole_period_silent = self.silent_periods > 1;
        if whole_period_silent && QUIET * self.silent_periods > self.slowest_answer * 2 {
            self.settled = self.started;
            self.silent_periods = 1;
            self.admit();
        }
        if self.in_flight() == 0 {
            self.settled_before_burst = self.settled;
            self.connected_in_burst = 0;
            self.slowest_answer = Duration::ZERO;
        }
    }
}

impl SlowStart {
    /// Waits until one more dial may start.
    pub async fn permit(&self) -> DialPermit<'_> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut window = self.window.lock();
            window.waiting.push(sender);
            window.admit();
        }
        self.joined.notify_one();
        let number = receiver.await.unwrap_or_default();
        DialPermit {
            window: &self.window,
            number,
            began: Instant::now(),
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.window.lock().waiting.is_empty()
    }

    /// Ticks for as long as a burst lasts.
    pub async fn keep_time(&self) {
        loop {
            self.joined.notified().await;
            loop {
                tokio::time::sleep(QUIET).await;
                let mut window = self.window.lock();
                window.tick();
                if window.in_flight() == 0 {
                    break;
                }
            }
        }
    }
}

/// Permission for one dial. Failures are not reported, since a refusal comes at once and says
/// nothing about the load.
pub(crate) struct DialPermit<'a> {
    window: &'a Mutex<DialWindow>,
    number: u64,
    began: Instant,
}

impl DialPermit<'_> {
    pub fn connected(&self) {
        let mut window = self.window.lock();
        window.silent_periods = 0;
        window.connected_in_burst += 1;
    }

    pub fn answered(&self) {
        let mut window = self.window.lock();
        window.silent_periods = 0;
        let remembered = window.slowest_answer.mul_f64(SLOWEST_DECAY);
        window.slowest_answer = self.began.elapsed().clamp(remembered, SLOWEST);
        window.newest_answered.insert(self.number);
        if window.newest_answered.len() > OVERTAKERS {
            let overtaken = window.newest_answered.pop_first().unwrap_or_default();
            window.settled = window.settled.max(overtaken);
            window.admit();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::{task::JoinSet, time::sleep};

    use super::*;

    /// Dials the dead clusters, then the live ones, which share something that serves one at a
    /// time. Gives the longest that a live dial took, and when the last ended.
    async fn start_up(
        dead: usize,
        live: usize,
        shared: fn(usize) -> Duration,
    ) -> (Duration, Duration) {
        fastrand::seed(1);
        let slow_start = Arc::new(SlowStart::default());
        let queue = Arc::new(tokio::sync::Mutex::new(()));
        let start = Instant::now();
        let mut dials = JoinSet::new();
        let clock = slow_start.clone();
        tokio::spawn(async move { clock.keep_time().await });
        for number in 0..dead + live {
            let slow_start = slow_start.clone();
            let queue = queue.clone();
            dials.spawn(async move {
                let permit = slow_start.permit().await;
                let began = Instant::now();
                if number < dead {
                    return std::future::pending().await;
                }
                permit.connected();
                let _served = queue.lock().await;
                sleep(shared(number)).await;
                permit.answered();
                began.elapsed()
            });
        }
        let mut longest = Duration::ZERO;
        for _ in 0..live {
            longest = longest.max(dials.join_next().await.unwrap().unwrap());
        }
        (longest, start.elapsed())
    }

    const EACH: Duration = Duration::from_millis(10);

    #[tokio::test(start_paused = true)]
    async fn a_shared_bottleneck_stays_busy_and_its_queue_short_even_when_it_stalls() {
        let (longest, end) = start_up(
            0,
            5000,
            |number| if number == 4000 { EACH * 101 } else { EACH },
        )
        .await;
        assert_eq!(end, EACH * 5100);
        assert!(longest <= EACH * (100 + WIDTH as u32), "{longest:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn one_very_slow_answer_does_not_let_dead_clusters_hold_the_way() {
        let slow_start: &SlowStart = Box::leak(Box::default());
        tokio::spawn(slow_start.keep_time());
        let slow = slow_start.permit().await;
        sleep(Duration::from_secs(600)).await;
        slow.answered();
        let start = Instant::now();
        for _ in 0..WIDTH * 3 {
            slow_start.permit().await;
        }
        assert!(
            start.elapsed() <= SLOWEST * 2 + QUIET * 2,
            "{:?}",
            start.elapsed()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn dead_clusters_cost_the_live_ones_little_however_many_come_first() {
        for (dead, live, lost) in [
            (500, 500, 2),
            (4500, 500, 4),
            (9900, 100, 12),
            (10_000, 1, 9),
        ] {
            let (longest, end) = start_up(dead, live, |_| EACH).await;
            assert!(
                longest <= EACH * 2 * WIDTH as u32,
                "{dead} dead: a dial took {longest:?}"
            );
            assert!(
                end <= EACH * live as u32 + QUIET * lost,
                "{dead} dead: ended after {end:?}"
            );
        }
    }
}
