//! Lets a fleet's first dials start no faster than they are answered.
//!
//! Thousands at once would queue for whatever they share, such as this process's CPU or its uplink, until all of them
//! time out and start over. A silent cluster holds nobody up: answers to later dials show that the way is free.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

/// How many live clusters may be dialled beyond the newest dial that has been overtaken.
const WIDTH: u64 = 64;
/// A dial is overtaken once this many later ones are answered. One alone may just have been lucky.
const OVERTAKERS: usize = 4;
/// With no sign of life for this long, and for twice as long as answers take, the dials under way no longer count.
const QUIET: Duration = Duration::from_millis(250);
/// A slower answer counts as this, so that one slow cluster cannot make the others wait long for dead ones.
const SLOWEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Ramp {
    window: Mutex<Window>,
    joined: Notify,
}

/// Dials are numbered from 1 as they start.
#[derive(Default)]
struct Window {
    waiting: Vec<oneshot::Sender<u64>>,
    started: u64,
    /// Those up to this one no longer count.
    passed: u64,
    newest_answered: BTreeSet<u64>,
    /// Periods of [`QUIET`] begun since the last sign of life.
    silence: u32,
    /// About the longest that recent answers took.
    slowest: Duration,
    /// The last dial before this burst, and how many have connected since.
    origin: u64,
    connected: u64,
}

impl Window {
    fn admit(&mut self) {
        // Dead clusters are no load, so it widens by their share so far: twofold with each round that finds no other.
        let width = WIDTH * (WIDTH + self.passed - self.origin) / (WIDTH + self.connected);
        while self.started < self.passed + width.max(WIDTH) && !self.waiting.is_empty() {
            // At random, because the clusters of a dead region have neighbouring names.
            let next = self
                .waiting
                .swap_remove(fastrand::usize(..self.waiting.len()));
            self.started += u64::from(next.send(self.started + 1).is_ok());
        }
    }

    /// Ends a period of [`QUIET`], and says whether the burst goes on.
    fn tick(&mut self) -> bool {
        self.silence += 1;
        if self.silence > 1 && QUIET * self.silence > self.slowest * 2 {
            self.passed = self.started;
            self.silence = 1;
            self.admit();
        }
        if self.passed == self.started {
            self.origin = self.started;
            self.connected = 0;
            self.slowest = Duration::ZERO;
        }
        self.passed < self.started
    }
}

impl Ramp {
    pub async fn turn(&self) -> Turn<'_> {
        let (sender, number) = oneshot::channel();
        {
            let mut window = self.window.lock();
            window.waiting.push(sender);
            window.admit();
        }
        self.joined.notify_one();
        Turn {
            window: &self.window,
            number: number.await.unwrap_or_default(),
            began: Instant::now(),
        }
    }

    pub async fn keep_time(&self) {
        loop {
            self.joined.notified().await;
            tokio::time::sleep(QUIET).await;
            while self.window.lock().tick() {
                tokio::time::sleep(QUIET).await;
            }
        }
    }
}

/// One dial. A failure is not reported: a refusal comes at once, however long the queue for everything else.
pub(crate) struct Turn<'a> {
    window: &'a Mutex<Window>,
    number: u64,
    began: Instant,
}

impl Turn<'_> {
    pub fn connected(&self) {
        let mut window = self.window.lock();
        window.silence = 0;
        window.connected += 1;
    }

    pub fn answered(self) {
        let window = &mut *self.window.lock();
        window.silence = 0;
        window.slowest = self
            .began
            .elapsed()
            .clamp(window.slowest.mul_f64(0.98), SLOWEST);
        window.newest_answered.insert(self.number);
        if window.newest_answered.len() > OVERTAKERS {
            window.passed = window
                .passed
                .max(window.newest_answered.pop_first().unwrap_or_default());
            window.admit();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::{task::JoinSet, time::sleep};

    use super::*;

    /// Dials the dead clusters, then the live ones, which share something that serves one at a time. Gives the
    /// longest that a live dial took, and when the last ended.
    async fn start_up(
        dead: usize,
        live: usize,
        shared: fn(usize) -> Duration,
    ) -> (Duration, Duration) {
        fastrand::seed(1);
        let ramp = Arc::new(Ramp::default());
        let queue = Arc::new(tokio::sync::Mutex::new(()));
        let start = Instant::now();
        let mut dials = JoinSet::new();
        let clock = ramp.clone();
        tokio::spawn(async move { clock.keep_time().await });
        for number in 0..dead + live {
            let ramp = ramp.clone();
            let queue = queue.clone();
            dials.spawn(async move {
                let turn = ramp.turn().await;
                let began = Instant::now();
                if number < dead {
                    return std::future::pending().await;
                }
                turn.connected();
                let _served = queue.lock().await;
                sleep(shared(number)).await;
                turn.answered();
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
        let ramp: &Ramp = Box::leak(Box::default());
        tokio::spawn(ramp.keep_time());
        let slow = ramp.turn().await;
        sleep(Duration::from_secs(600)).await;
        slow.answered();
        let start = Instant::now();
        for _ in 0..WIDTH * 3 {
            ramp.turn().await;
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
