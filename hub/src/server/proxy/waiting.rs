//! Bounds the callers that have not been admitted yet, so that silent ones cannot keep others out.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// Callers that have not been answered or given a stream yet.
const MAX_WAITING: usize = 256;
/// How long a caller may take over its request while others wait to be accepted.
const CROWDED_READ_TIME: Duration = Duration::from_secs(1);

/// One of the [`MAX_WAITING`] places.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
}

impl Place {
    /// Waits until the holder has had its time, and someone else needs the place.
    pub async fn until_needed(&self) {
        sleep(CROWDED_READ_TIME).await;
        self.crowded.notified().await;
    }
}

#[derive(Clone)]
pub struct Places {
    free: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

impl Places {
    pub fn new() -> Self {
        Self {
            free: Arc::new(Semaphore::new(MAX_WAITING)),
            crowded: Arc::default(),
        }
    }

    pub async fn take(&self) -> Place {
        loop {
            let free = self.free.clone().acquire_owned();
            if let Ok(Ok(permit)) = timeout(CROWDED_READ_TIME / 20, free).await {
                return Place {
                    _permit: permit,
                    crowded: self.crowded.clone(),
                };
            }
            self.crowded.notify_waiters();
        }
    }
}
