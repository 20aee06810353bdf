//! The layers that each request passes, outermost first. Each is one async function.
//!
//! 1. The gate fails the call at once if the cluster is paused, and cancels it if that happens
//!    later.
//! 2. The concurrency limit gives a permit, which is held until the body is read. A watch returns
//!    its permit when its headers arrive.
//! 3. The rate limit gives a token.
//! 4. The deadline starts only now, so that a cluster is never blamed for the waits above.
//! 5. Retry-After repeats a 429 for any method and a 5xx only for GET, within the deadline.
//! 6. The request is signed, gets a stream, passes the write fence, and is sent.
//!
//! A request never gives a verdict. After a timeout, a broken connection or a 401 it leaves a hint,
//! and the prober probes. These are not tower layers, since a stack of those would have to be kept
//! for each cluster, or built for each request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    Body, Deadline, Exchange, Purpose, SendError, Transport, body, request_kind::RequestKind,
};
use crate::{Error, RequestReport, WriteRequest};

type Reply = Result<Response<Body>, Error>;
type Layer = fn(Arc<Transport>, Request<Bytes>, Next) -> BoxFuture<'static, Reply>;

/// After the last of them, the request is signed and sent.
const LAYERS: &[Layer] = &[
    |transport, request, next| Box::pin(span(transport, request, next)),
    |transport, request, next| Box::pin(gate(transport, request, next)),
    |transport, request, next| Box::pin(concurrency(transport, request, next)),
    |transport, request, next| Box::pin(rate(transport, request, next)),
    |transport, request, next| Box::pin(deadline(transport, request, next)),
    |transport, request, next| Box::pin(retry_after(transport, request, next)),
];

/// The layers that a request has yet to pass.
#[derive(Clone, Copy)]
struct Next {
    layers: &'static [Layer],
    kind: RequestKind,
}

impl Next {
    fn run(self, transport: &Arc<Transport>, request: Request<Bytes>) -> BoxFuture<'static, Reply> {
        let transport = transport.clone();
        match self.layers.split_first() {
            Some((layer, layers)) => layer(transport, request, Self { layers, ..self }),
            None => Box::pin(authenticate(transport, request, self.kind)),
        }
    }
}

/// Sends a request through all layers, and gives the response whatever its status.
pub(crate) fn through_layers(
    transport: &Arc<Transport>,
    request: Request<Bytes>,
) -> BoxFuture<'static, Reply> {
    let all = Next {
        layers: LAYERS,
        kind: RequestKind::of(&request),
    };
    all.run(transport, request)
}

/// Names the request in whatever is logged until its response's headers. The query may hold
/// secrets.
async fn span(transport: Arc<Transport>, request: Request<Bytes>, next: Next) -> Reply {
    let span = tracing::debug_span!(
        "request",
        cluster = %transport.cluster,
        method = %request.method(),
        path = request.uri().path(),
        status = tracing::field::Empty,
    );
    let response = next
        .run(&transport, request)
        .instrument(span.clone())
        .await?;
    span.record("status", response.status().as_u16());
    Ok(response)
}

/// Fails at once while the breaker is open, and cancels what is in flight when it opens.
async fn gate(transport: Arc<Transport>, request: Request<Bytes>, next: Next) -> Reply {
    let sending = next.run(&transport, request);
    let mut closed = Box::pin(async move { Error::Unavailable(transport.refused().await) });
    let response = tokio::select! {
        biased;
        error = &mut closed => return Err(error),
        response = sending => response?,
    };
    Ok(response.map(|inner| body::until(inner, async move { Some(closed.await) })))
}

/// Bounds the requests in flight, body included, and those that wait behind them.
async fn concurrency(transport: Arc<Transport>, request: Request<Bytes>, next: Next) -> Reply {
    struct Waiter<'a>(&'a AtomicU32);
    impl Drop for Waiter<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Relaxed);
        }
    }

    let limits = transport.limits.lock().clone();
    let permit = match limits.permits.clone().try_acquire_owned() {
        Ok(permit) => permit,
        Err(_) => {
            let ahead = transport.waiting.fetch_add(1, Relaxed);
            let _waiter = Waiter(&transport.waiting);
            if ahead >= limits.settings.max_waiting {
                return Err(Error::Overloaded);
            }
            limits
                .permits
                .clone()
                .acquire_owned()
                .await
                .map_err(|_| Error::Overloaded)?
        }
    };
    let response = next.run(&transport, request).await?;
    Ok(if next.kind.is_endless() {
        response
    } else {
        response.map(|inner| body::holding(inner, permit))
    })
}

async fn take_token(transport: &Transport) {
    let limits = transport.limits.lock().clone();
    limits.rate.take().await;
}

async fn rate(transport: Arc<Transport>, request: Request<Bytes>, next: Next) -> Reply {
    let method = request.method().clone();
    let arrived = Instant::now();
    take_token(&transport).await;
    let admitted = Instant::now();
    let reply = next.run(&transport, request).await;
    let code = reply
        .as_ref()
        .ok()
        .map(|response| response.status().as_u16());
    let report = RequestReport {
        cluster: transport.cluster.clone(),
        method,
        code,
        throttled: admitted - arrived,
        duration: admitted.elapsed(),
    };
    transport
        .shared
        .observe(|observer| observer.request(&report));
    reply
}

/// Starts after the waits above, so that a cluster is never blamed for them.
async fn deadline(transport: Arc<Transport>, mut request: Request<Bytes>, next: Next) -> Reply {
    let settings = transport.settings();
    let allowance = if request.method().is_safe() {
        settings.request_timeout
    } else {
        settings.request_timeout.max(settings.write_timeout)
    };
    let deadline = Deadline::new(allowance);
    request.extensions_mut().insert(deadline.clone());
    let sending = next.run(&transport, request);
    let on_timeout = move || {
        transport.hint(|hints| hints.suspect = true);
        Error::Timeout(allowance)
    };
    let Some(response) = deadline.limit(sending).await else {
        return Err(on_timeout());
    };
    let response = response?;
    let limit = match next.kind {
        _ if !response.status().is_success() => settings.max_object_bytes,
        RequestKind::Watch | RequestKind::Stream => return Ok(response),
        RequestKind::List => settings.max_cache_bytes,
        RequestKind::Single => settings.max_object_bytes,
    };
    Ok(response.map(|inner| body::bounded(inner, limit, deadline, on_timeout)))
}

/// Repeats a request when the server asks for that and the deadline allows it.
async fn retry_after(transport: Arc<Transport>, request: Request<Bytes>, next: Next) -> Reply {
    let due = Instant::now() + transport.settings().request_timeout;
    loop {
        let response = next.run(&transport, request.clone()).await?;
        let status = response.status();
        let throttled = status == StatusCode::TOO_MANY_REQUESTS;
        // A 429 was not processed. After a 5xx, a write may have been.
        let repeatable = throttled || (status.is_server_error() && request.method() == Method::GET);
        let seconds = response
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        match seconds.map(|seconds| Duration::from_secs(seconds.max(1).into())) {
            Some(wait) if repeatable && Instant::now() + wait + wait / 4 < due => {
                drop(response);
                sleep(wait).await;
                take_token(&transport).await;
            }
            _ => {
                // An eviction's 429 is about a disruption budget, not load.
                if throttled && !request.uri().path().ends_with("/eviction") {
                    transport.hint(|hints| hints.throttled = true);
                }
                return Ok(response);
            }
        }
    }
}

/// Signs the request with the current credentials and sends it on the current connection.
async fn authenticate(
    transport: Arc<Transport>,
    mut request: Request<Bytes>,
    kind: RequestKind,
) -> Reply {
    let deadline: Deadline = request
        .extensions_mut()
        .remove()
        .expect("the deadline layer is above");
    let exchange = Exchange {
        purpose: Purpose::Work,
        deadline: &deadline,
        fence: &|request| check_fence(&transport, request),
    };
    let (session, sent) = loop {
        let session = transport.session().await;
        let mut signed = request.clone();
        session.issued.sign(signed.headers_mut());
        match session.connection.send(signed, &exchange).await {
            // Nothing was sent, so it can wait for the prober's next connection.
            Err(SendError::NoSocket(_) | SendError::NotTaken(_))
                if session.connection.is_lost() => {}
            sent => break (session, sent),
        }
    };
    let response = sent.map_err(|error| report_failure(&transport, error))?;
    if response.status() == StatusCode::UNAUTHORIZED {
        transport.hint(|hints| {
            hints.suspect = true;
            hints.rejected = true;
        });
    } else if response.status().is_success() && session.connection.is_unidentified() {
        transport.hint(|hints| hints.suspect = true);
    }
    if kind != RequestKind::Watch {
        return Ok(response);
    }
    let opened_on = session.serial;
    let replaced = async move {
        transport
            .until(|gate| {
                gate.session()
                    .is_some_and(|current| current.serial != opened_on)
            })
            .await;
        None
    };
    Ok(response.map(|inner| body::until(inner, replaced)))
}

fn check_fence(transport: &Transport, request: &Request<Bytes>) -> Result<(), Error> {
    let write = WriteRequest {
        cluster: &transport.cluster,
        method: request.method(),
        path: request.uri().path(),
    };
    if request.method().is_safe() || (transport.shared.options.write_fence)(&write) {
        Ok(())
    } else {
        Err(Error::Fenced)
    }
}

/// Gives the caller's error, and calls for a probe if the connection is to blame.
fn report_failure(transport: &Transport, error: SendError) -> Error {
    let error = match error {
        SendError::NoSocket(failure) => Error::Connection {
            cause: failure.message,
        },
        SendError::NotTaken(error) | SendError::Failed(error) => error,
    };
    if let Error::Connection { .. } = error {
        transport.hint(|hints| hints.suspect = true);
    }
    error
}
