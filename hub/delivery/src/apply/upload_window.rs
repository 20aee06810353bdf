//! Bounds the bytes in flight to one cluster by the measured speed of its link.
//!
//! Concurrent requests share the link, so each takes as long as all of them. An API server gives up
//! on a write after about half a minute, upload included, and a reset loses all that is in flight.

use std::time::Duration;

use cluster_tracker::Error;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// How long the bytes in flight should take to arrive.
const FLIGHT_TIME: Duration = Duration::from_secs(4);
/// What 64 kbit/s carry in that time.
const SMALLEST_LIMIT: usize = 32 << 10;

#[derive(Default)]
pub struct UploadWindow {
    /// Held while a request waits for room, so that small ones do not overtake a large one for
    /// ever.
    turn: tokio::sync::Mutex<()>,
    window: Mutex<Measurement>,
    landed: Notify,
}

#[derive(Default)]
struct Measurement {
    /// What the link carried in one `FLIGHT_TIME`, at its latest speed.
    measured: usize,
    in_flight: usize,
    /// The bytes of all requests that were answered.
    delivered: u64,
}

/// A request's share of the window.
struct Flight<'a> {
    upload_window: &'a UploadWindow,
    bytes: usize,
    started: Instant,
    delivered_before: u64,
}

impl UploadWindow {
    /// Sends a request of this size once there is room. One is always let through, however large.
    pub async fn send<T>(
        &self,
        bytes: usize,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let flight = self.wait_for_room(bytes).await;
        let result = request.await;
        match &result {
            Ok(_) => flight.arrived(),
            Err(error) if error.is_transient() => self.window.lock().measured = 0,
            Err(_) => {}
        }
        result
    }

    async fn wait_for_room(&self, bytes: usize) -> Flight<'_> {
        let _turn = self.turn.lock().await;
        loop {
            let landed = self.landed.notified();
            if let Some(flight) = self.take_room(bytes) {
                return flight;
            }
            landed.await;
        }
    }

    fn take_room(&self, bytes: usize) -> Option<Flight<'_>> {
        let mut window = self.window.lock();
        if window.in_flight > 0 && window.in_flight + bytes > window.limit() {
            return None;
        }
        window.in_flight += bytes;
        Some(Flight {
            upload_window: self,
            bytes,
            started: Instant::now(),
            delivered_before: window.delivered,
        })
    }
}

impl Measurement {
    fn limit(&self) -> usize {
        self.measured.max(SMALLEST_LIMIT)
    }
}

impl Flight<'_> {
    fn arrived(&self) {
        let mut window = self.upload_window.window.lock();
        window.delivered += self.bytes as u64;
        let meanwhile = (window.delivered - self.delivered_before) as f64;
        let carried = meanwhile * FLIGHT_TIME.div_duration_f64(self.started.elapsed());
        // A shaped link lets a first burst through quickly, so the limit grows only by what
        // arrives.
        window.measured = (carried as usize).min(window.limit() + self.bytes);
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.upload_window.window.lock().in_flight -= self.bytes;
        self.upload_window.landed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::{StreamExt, stream};
    use tokio::time::sleep;

    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(200);

    /// Sends requests eight at a time over a shared link. Gives the longest time that one was in
    /// flight, and the time for all.
    async fn send_all(count: usize, size: usize, bytes_a_second: u32) -> (Duration, Duration) {
        const FRAME: usize = 4 << 10;
        let upload_window = UploadWindow::default();
        let link = tokio::sync::Mutex::new(());
        let longest = Cell::new(Duration::ZERO);
        let request = async || {
            let sent = Instant::now();
            for _frame in 0..size / FRAME {
                let _link = link.lock().await;
                sleep(Duration::from_secs(FRAME as u64) / bytes_a_second).await;
            }
            sleep(ROUND_TRIP).await;
            longest.set(longest.get().max(sent.elapsed()));
            Ok(())
        };
        let started = Instant::now();
        let send = async |_| upload_window.send(size, request()).await.unwrap();
        stream::iter(0..count).for_each_concurrent(8, send).await;
        (longest.get(), started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn on_a_slow_link_no_request_takes_much_longer_than_it_would_alone() {
        for (size, alone) in [(512 << 10, 16), (32 << 10, 1)] {
            let (longest, _) = send_all(30, size, 32 << 10).await;
            assert!(
                longest.as_secs() <= alone + FLIGHT_TIME.as_secs(),
                "{longest:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn on_a_long_fast_link_requests_go_side_by_side() {
        let (_, total) = send_all(80, 32 << 10, 8 << 20).await;
        assert!(total < ROUND_TRIP * 80 / 4, "{total:?}");
    }
}
