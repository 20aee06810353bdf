//! Serves the hub's liveness and readiness probes when it is at its limit of connections, so that a
//! flood of callers cannot get its pod killed.

use std::time::Duration;

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
};
use clusterhub_core::net::waiting::PendingConnections;
use http::{HeaderValue, header};

use crate::problem::Problem;

const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const CONNECTIONS: usize = 256;
/// Long enough for a kubelet's handshake and request.
const CROWDED_TIME: Duration = Duration::from_millis(500);

pub struct Overflow {
    /// For the connections that are admitted here.
    pub router: Router,
    pending: PendingConnections,
}

impl Overflow {
    pub fn of(router: &Router) -> Self {
        Self {
            router: router.clone().layer(from_fn(only_one_probe)),
            pending: PendingConnections::new(CONNECTIONS, CROWDED_TIME),
        }
    }

    /// Waits for a slot, and serves the connection until it ends or a newer one needs the slot.
    pub async fn admit(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let slot = self.pending.take().await;
        tokio::spawn(async move {
            tokio::select! {
                () = connection => {}
                () = slot.until_needed() => {}
            }
        });
    }
}

async fn only_one_probe(request: Request, next: Next) -> Response {
    let mut response = if PROBES.contains(&request.uri().path()) {
        next.run(request).await
    } else {
        Problem::unavailable("this replica has too many connections open; try again")
            .into_response()
    };
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(header::CONNECTION, close);
    response
}
