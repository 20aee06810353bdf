//! The stream of changes.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    extract::State,
    response::sse::{Event, Sse},
};
use cluster_tracker::{ClusterId, Subscription};
use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    time::{Instant, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;

use super::bodies;
use crate::{
    auth::Caller,
    handlers::{AppState, extract::Shared},
    listener::UNREAD_TIME,
    problem::Problem,
};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// Half of the listener's connections, so that these streams leave room for all other requests.
const MAX_READERS: usize = 2048;
static READERS: Semaphore = Semaphore::const_new(MAX_READERS);

/// Server-sent events: `cluster` with a cluster that changed, `removed` with its namespace and
/// name, and `resync`, which comes first and means: list the clusters.
#[utoipa::path(
    get, path = "/api/v1/events",
    responses((status = 200, content_type = "text/event-stream"))
)]
pub async fn stream(
    State(state): Shared,
    caller: Caller,
) -> Result<Sse<impl Stream<Item = Result<Event, axum::Error>>>, Problem> {
    caller.scope().await?;
    let permit = READERS.try_acquire().map_err(|_| {
        Problem::unavailable(format!(
            "this replica streams events to {MAX_READERS} readers already; try again"
        ))
    })?;
    let stopping = state.stopping.clone().cancelled_owned();
    let reader = Reader {
        changes: state.fleet.changes.subscribe(),
        state,
        caller,
        _permit: permit,
    };
    let resync = Event::default().event("resync").data("{}");
    let changes = stream::unfold(reader, |mut reader| async move {
        let event = reader.next().await?;
        Some((event, reader))
    });
    let events = stream::iter([Ok(resync)]).chain(changes);
    Ok(Sse::new(while_read(events).take_until(stopping)))
}

/// Drops `source` once its reader has gone or has stopped reading. That needs a task, since nothing
/// polls a response whose reader has stopped.
fn while_read<T: Send + 'static>(
    source: impl Stream<Item = T> + Send + 'static,
) -> ReceiverStream<T> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut source = pin!(source.take_until(sender.closed()));
        while let Some(item) = source.next().await {
            if sender.send_timeout(item, UNREAD_TIME).await.is_err() {
                break;
            }
        }
    });
    ReceiverStream::new(receiver)
}

struct Reader {
    state: Arc<AppState>,
    caller: Caller,
    changes: Subscription<ClusterId>,
    _permit: SemaphorePermit<'static>,
}

impl Reader {
    /// The next change that the caller may see, or a heartbeat. None once the caller's token is no
    /// longer good.
    async fn next(&mut self) -> Option<Result<Event, axum::Error>> {
        let heartbeat_due = Instant::now() + HEARTBEAT;
        loop {
            let changed = timeout_at(heartbeat_due, self.changes.next()).await;
            let mut scope = self.caller.scope().await.ok()?;
            let Ok(id) = changed else {
                return Some(Ok(Event::default().comment("")));
            };
            let id = id?;
            if scope.includes(id.namespace()).await.ok()? {
                return Some(self.event(&id));
            }
        }
    }

    fn event(&self, id: &ClusterId) -> Result<Event, axum::Error> {
        match self.state.view(id) {
            Some(view) => Event::default()
                .event("cluster")
                .json_data(bodies::cluster(view)),
            None => Event::default()
                .event("removed")
                .json_data(json!({"namespace": id.namespace(), "name": id.name()})),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_keeps_its_stream_and_one_that_stops_loses_it() {
        let held = Arc::new(());
        let mut reader = while_read(stream::repeat(held.clone()).map(drop));
        for _ in 0..5 {
            sleep(UNREAD_TIME / 2).await;
            assert_eq!(reader.next().await, Some(()));
        }
        assert_eq!(Arc::strong_count(&held), 2);
        sleep(UNREAD_TIME * 2).await;
        assert_eq!(Arc::strong_count(&held), 1);
        assert_eq!(reader.count().await, 1);
    }
}
