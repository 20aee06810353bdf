//! The stream of changes.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::State,
    response::sse::{Event, Sse},
};
use cluster_tracker::ClusterId;
use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{bodies, extract::Shared};
use crate::{
    fleet::feed::Subscription,
    server::{auth::Caller, problem::Problem, state::AppState},
};

const HEARTBEAT: Duration = Duration::from_secs(5);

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
    let stopping = state.stopping.clone().cancelled_owned();
    let reader = Reader {
        changes: state.hub.fleet.changes.subscribe(),
        state,
        caller,
    };
    let resync = Event::default().event("resync").data("{}");
    let changes = stream::unfold(reader, |mut reader| async move {
        let event = reader.next().await?;
        Some((event, reader))
    });
    Ok(Sse::new(
        stream::iter([Ok(resync)])
            .chain(changes)
            .take_until(stopping),
    ))
}

struct Reader {
    state: Arc<AppState>,
    caller: Caller,
    changes: Subscription<ClusterId>,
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
