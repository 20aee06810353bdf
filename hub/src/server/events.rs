//! The stream of changes.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::State,
    response::sse::{Event, Sse},
};
use cluster_tracker::ClusterId;
use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::{
    Hub, Problem, Shared,
    auth::{Caller, Right},
};

const HEARTBEAT: Duration = Duration::from_secs(5);

/// Server-sent events: `cluster` with a cluster that changed, `removed` with its namespace and name, and `resync`,
/// at the start and whenever the reader has fallen behind, which means: list the clusters again.
#[utoipa::path(get, path = "/api/v1/events", responses((status = 200, content_type = "text/event-stream")))]
pub async fn stream(
    State(hub): Shared,
    caller: Caller,
) -> Result<Sse<impl Stream<Item = Result<Event, axum::Error>>>, Problem> {
    caller.scope(Right::List).await?;
    let changes = hub.fleet.changes.subscribe();
    let stopping = hub.stopping.clone().cancelled_owned();
    let later = stream::unfold(
        (hub, caller, changes),
        |(hub, caller, mut changes)| async move {
            Some((
                next(&hub, &caller, &mut changes).await?,
                (hub, caller, changes),
            ))
        },
    );
    Ok(Sse::new(
        stream::iter([Ok(resync())])
            .chain(later)
            .take_until(stopping),
    ))
}

fn resync() -> Event {
    Event::default().event("resync").data("{}")
}

/// The stream ends once the caller's token is no longer good.
async fn next(
    hub: &Arc<Hub>,
    caller: &Caller,
    changes: &mut Receiver<ClusterId>,
) -> Option<Result<Event, axum::Error>> {
    let due = tokio::time::Instant::now() + HEARTBEAT;
    loop {
        let received = tokio::time::timeout_at(due, changes.recv()).await;
        let mut scope = caller.scope(Right::List).await.ok()?;
        let id = match received {
            Err(_) => return Some(Ok(Event::default().comment(""))),
            Ok(Err(RecvError::Closed)) => return None,
            Ok(Err(RecvError::Lagged(_))) => {
                *changes = changes.resubscribe();
                return Some(Ok(resync()));
            }
            Ok(Ok(id)) => id,
        };
        if scope.includes(id.namespace()).await.ok()? {
            return Some(match hub.view(&id) {
                Some(view) => Event::default().event("cluster").json_data(view),
                None => Event::default()
                    .event("removed")
                    .json_data(json!({"namespace": id.namespace(), "name": id.name()})),
            });
        }
    }
}
