//! The schedule's order and backoff, and a model of which keys it still owes a run.

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn active(concurrency: u32, now: Instant) -> Schedule<u32> {
    let mut schedule = Schedule::new(QueueOptions {
        concurrency,
        ..QueueOptions::default()
    });
    schedule.set_parked(false, now);
    schedule
}

#[test]
fn fresh_keys_go_first_without_starving_bulk_ones() {
    let now = Instant::now();
    let mut schedule = active(1, now);
    for key in 100..103 {
        schedule.add(key, Priority::Bulk, now);
    }
    for key in (0..8).chain([102]) {
        schedule.add(key, Priority::Fresh, now);
    }
    let order = std::iter::from_fn(|| {
        let (key, _) = schedule.start(now)?;
        schedule.finish(key, AfterRun::Forget, now);
        Some(key)
    });
    assert_eq!(
        order.collect::<Vec<_>>(),
        [0, 1, 2, 3, 100, 4, 5, 6, 7, 101, 102]
    );
}

#[test]
fn a_backlog_leaves_a_slot_for_a_fresh_key() {
    let now = Instant::now();
    let mut schedule = active(4, now);
    for key in 100..200 {
        schedule.add(key, Priority::Bulk, now);
    }
    while schedule.start(now).is_some() {}
    schedule.add(1, Priority::Fresh, now);
    assert_eq!(schedule.start(now), Some((1, Duration::ZERO)));
}

#[test]
fn retries_back_off_and_have_no_timer_while_parked() {
    let mut now = Instant::now();
    let mut schedule = active(1, now);
    let mut delay = Duration::ZERO;
    schedule.add(1, Priority::Fresh, now);
    for _ in 0..20 {
        now += delay;
        schedule.tick(now);
        schedule.start(now).unwrap();
        schedule.finish(1, AfterRun::Retry, now);
        delay = schedule.tick(now).unwrap() - now;
    }
    let max = QueueOptions::default().retry_max;
    assert!(delay > max / 2 && delay <= max);
    schedule.set_parked(true, now);
    assert_eq!(
        (schedule.tick(now), schedule.counts()),
        (
            None,
            Counts {
                ready: 0,
                running: 0,
                parked: 1
            }
        )
    );
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Add(u32, Priority),
    Start,
    Finish(AfterRun),
    Park,
    /// Also lets every delay pass.
    Unpark,
}

fn step() -> impl Strategy<Value = Step> {
    let priority = prop_oneof![Just(Priority::Bulk), Just(Priority::Fresh)];
    let again = prop_oneof![
        Just(AfterRun::Retry),
        Just(AfterRun::Park),
        Just(AfterRun::Delay(Duration::from_secs(9))),
    ];
    prop_oneof![
        2 => (0..6u32, priority).prop_map(|(key, priority)| Step::Add(key, priority)),
        2 => Just(Step::Start),
        2 => Just(Step::Finish(AfterRun::Forget)),
        1 => again.prop_map(Step::Finish),
        1 => Just(Step::Park),
        1 => Just(Step::Unpark),
    ]
}

struct Model {
    schedule: Schedule<u32>,
    now: Instant,
    parked: bool,
    /// The keys that must still run.
    owed: BTreeSet<u32>,
    running: Vec<u32>,
}

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Add(key, priority) => {
                self.schedule.add(key, priority, self.now);
                self.owed.insert(key);
            }
            Step::Start => {
                if let Some((key, _)) = self.schedule.start(self.now) {
                    assert!(!self.parked && !self.running.contains(&key));
                    assert!(self.owed.remove(&key), "ran without cause");
                    self.running.push(key);
                }
            }
            Step::Finish(after) => {
                if let Some(key) = self.running.pop() {
                    self.schedule.finish(key, after, self.now);
                    if !matches!(after, AfterRun::Forget) {
                        self.owed.insert(key);
                    }
                }
            }
            Step::Park => self.set_parked(true, Duration::from_secs(1)),
            Step::Unpark => self.set_parked(false, Duration::from_secs(1000)),
        }
    }

    fn set_parked(&mut self, parked: bool, after: Duration) {
        self.parked = parked;
        self.now += after;
        self.schedule.set_parked(parked, self.now);
        self.schedule.tick(self.now);
    }
}

fn check_against_the_model(steps: Vec<Step>, slots: u32) {
    let now = Instant::now();
    let mut model = Model {
        schedule: active(slots, now),
        now,
        parked: false,
        owed: BTreeSet::new(),
        running: Vec::new(),
    };
    let drain = [Step::Unpark, Step::Start, Step::Finish(AfterRun::Forget)].repeat(20);
    for step in steps.into_iter().chain(drain) {
        model.take(step);
        let Counts { ready, running, .. } = model.schedule.counts();
        assert!(running == model.running.len() && running <= slots as usize);
        assert!(!model.parked || ready == 0);
    }
    assert!(model.owed.is_empty() && model.schedule.entries.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_key_is_lost_doubled_or_run_twice_at_once(
        steps in prop::collection::vec(step(), 1..200),
        slots in 1..4u32,
    ) {
        check_against_the_model(steps, slots);
    }
}
