//! Sends the outbox in order, from the leader, and tries each message until the receiver takes it.

use std::time::Duration;

use cluster_tracker::Backoff;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Hub,
    receiver::{Answer, Receiver, TIME_LIMIT},
    record::{Message, Record},
    store::Store,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// By then a former leader has finished with a message, and has removed it if it was taken.
const TAKEOVER_TIME: Duration = TIME_LIMIT.saturating_add(Duration::from_secs(5));

pub struct Sender<'a> {
    hub: &'a Hub,
    store: &'a Store,
    receiver: &'a Receiver,
    /// The ID of a message that needs no further try, and may still be in the outbox.
    finished: Option<String>,
    /// The ID of a message that another replica had begun to send, and when this one first saw that.
    foreign: Option<(String, Instant)>,
    failures: u32,
}

impl<'a> Sender<'a> {
    pub fn new(hub: &'a Hub, store: &'a Store, receiver: &'a Receiver) -> Self {
        Self {
            hub,
            store,
            receiver,
            finished: None,
            foreign: None,
            failures: 0,
        }
    }

    pub async fn run(mut self, tick: Duration, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            // The composer warns of a record that cannot be read or written.
            if let Err(error) = self.send_next().await {
                tracing::debug!(%error, "cannot update the outbox");
            }
            let pause = match self.failures {
                0 => tick,
                failures => Backoff::new(FIRST_RETRY, LONGEST_RETRY).delay(failures - 1),
            };
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn send_next(&mut self) -> anyhow::Result<()> {
        self.remove_finished().await?;
        let Some(message) = self.claim().await? else {
            self.failures = 0;
            return Ok(());
        };
        match self.receiver.post(&message).await {
            Answer::Taken => {}
            Answer::Rejected(status) => {
                tracing::error!(%status, text = %message.body["text"], "the receiver rejects a notification");
            }
            Answer::Failed(problem) => {
                tracing::warn!(problem, "cannot send a notification; trying again");
                self.failures += 1;
                return Ok(());
            }
        }
        self.failures = 0;
        self.finished = Some(message.id);
        self.remove_finished().await
    }

    /// A replica does this even if it has ceased to lead.
    async fn remove_finished(&mut self) -> anyhow::Result<()> {
        if let Some(id) = &self.finished {
            let remove = |record: &mut Record| record.outbox.retain(|message| message.id != *id);
            if self.store.update(remove).await? {
                self.finished = None;
            }
        }
        Ok(())
    }

    /// The oldest message, once the record says that this replica sends it.
    async fn claim(&mut self) -> anyhow::Result<Option<Message>> {
        if !self.hub.leads() || self.finished.is_some() {
            self.foreign = None;
            return Ok(None);
        }
        let store = self.store;
        let mut claimed = None;
        let claim = |record: &mut Record| {
            if let Some(message) = record.outbox.first_mut()
                && self.may_send(message)
            {
                message.sender = Some(self.hub.fleet.replica.clone());
                claimed = Some(message.clone());
            }
        };
        store.update(claim).await?;
        Ok(claimed)
    }

    fn may_send(&mut self, message: &Message) -> bool {
        let own = &self.hub.fleet.replica;
        if message.sender.as_ref().is_none_or(|sender| sender == own) {
            return true;
        }
        self.foreign.take_if(|(id, _)| *id != message.id);
        let (_, seen) = self
            .foreign
            .get_or_insert_with(|| (message.id.clone(), Instant::now()));
        seen.elapsed() >= TAKEOVER_TIME
    }
}
