//! The last 15 minutes of this replica's queues, for the dashboard's charts.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use clusterhub_core::{
    clock,
    fleet::{Fleet, view::QueueDepth},
};
use jiff::Timestamp;
use parking_lot::Mutex;

const SAMPLE_EVERY: Duration = Duration::from_secs(3);
const SAMPLES_KEPT: usize = 300;

#[derive(Clone, Copy)]
pub struct QueueSample {
    pub at: Timestamp,
    pub depth: QueueDepth,
    /// The longest that a ready key waited since the sample before.
    pub longest_wait: Duration,
}

#[derive(Default)]
pub struct QueueHistory {
    longest_wait_micros: AtomicU64,
    samples: Mutex<VecDeque<QueueSample>>,
}

impl QueueHistory {
    pub(super) fn note_wait(&self, waited: Duration) {
        self.longest_wait_micros
            .fetch_max(waited.as_micros() as u64, Relaxed);
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<QueueSample> {
        self.samples.lock().iter().copied().collect()
    }

    pub async fn keep_sampling(self: Arc<Self>, fleet: Arc<Fleet>) {
        loop {
            self.sample(&fleet);
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    fn sample(&self, fleet: &Fleet) {
        let mut depth = QueueDepth::default();
        for cluster in fleet.directory.all_tracked() {
            depth += QueueDepth::of(&cluster);
        }
        let longest_wait = Duration::from_micros(self.longest_wait_micros.swap(0, Relaxed));
        let mut samples = self.samples.lock();
        if samples.len() == SAMPLES_KEPT {
            samples.pop_front();
        }
        samples.push_back(QueueSample {
            at: clock::now(),
            depth,
            longest_wait,
        });
    }
}
