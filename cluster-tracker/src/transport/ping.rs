//! HTTP/2 pings. They find a silent socket, and tell a slow link from a slow server.

use std::future::{pending, poll_fn};

use h2::{Ping, PingPong};
use tokio::{sync::Mutex, time::Instant};

use super::last_activity::LastActivity;

/// The pings of one socket. h2 allows one at a time, so callers share them.
pub(crate) struct Pinger {
    pub last_activity: LastActivity,
    pings: Mutex<Pings>,
}

struct Pings {
    channel: PingPong,
    /// When the ping that awaits its answer was sent.
    unanswered: Option<Instant>,
    /// When the last ping that was answered was sent.
    answered: Option<Instant>,
}

impl Pinger {
    pub fn new(channel: PingPong, last_activity: LastActivity) -> Self {
        let pings = Pings {
            channel,
            unanswered: None,
            answered: None,
        };
        Self {
            last_activity,
            pings: Mutex::new(pings),
        }
    }

    /// Waits for the answer to a ping that is sent after this call. By then, all earlier bytes in
    /// either direction have arrived. The wait never ends on a closed socket, and is safe to
    /// cancel.
    pub async fn round_trip(&self) {
        if self.try_round_trip().await.is_err() {
            pending().await
        }
    }

    async fn try_round_trip(&self) -> Result<(), h2::Error> {
        let asked = Instant::now();
        let mut pings = self.pings.lock().await;
        while pings.answered.is_none_or(|sent| sent < asked) {
            if pings.unanswered.is_none() {
                pings.channel.send_ping(Ping::opaque())?;
                pings.unanswered = Some(Instant::now());
            }
            poll_fn(|cx| pings.channel.poll_pong(cx)).await?;
            pings.answered = pings.unanswered.take();
        }
        Ok(())
    }
}
