//! Bounds the connections that have not been admitted yet, so that silent ones cannot keep others
//! out.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

pub struct PendingConnection {
    _permit: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
    crowded_time: Duration,
}

impl PendingConnection {
    /// Waits until the holder has had its time, and another connection is waiting.
    pub async fn until_needed(&self) {
        sleep(self.crowded_time).await;
        self.crowded.notified().await;
    }
}

#[derive(Clone)]
pub struct PendingConnections {
    free: Arc<Semaphore>,
    crowded: Arc<Notify>,
    crowded_time: Duration,
}

impl PendingConnections {
    /// `crowded_time` is how long a connection may stay pending while others wait to be accepted.
    pub fn new(count: usize, crowded_time: Duration) -> Self {
        Self {
            free: Arc::new(Semaphore::new(count)),
            crowded: Arc::default(),
            crowded_time,
        }
    }

    pub async fn take(&self) -> PendingConnection {
        loop {
            let free = self.free.clone().acquire_owned();
            if let Ok(Ok(permit)) = timeout(self.crowded_time / 20, free).await {
                return PendingConnection {
                    _permit: permit,
                    crowded: self.crowded.clone(),
                    crowded_time: self.crowded_time,
                };
            }
            self.crowded.notify_waiters();
        }
    }
}
