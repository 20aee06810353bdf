//! The tower layers, outermost first. Each is one async function.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tower::{
    Layer, ServiceBuilder, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService,
};

use super::{Body, Line, body, shape::Shape};
use crate::{Error, RequestReport};

type Http = BoxCloneSyncService<Request<Bytes>, Response<Body>, Error>;
type Reply = Result<Response<Body>, Error>;

pub(crate) fn stack(line: &Arc<Line>) -> Http {
    let innermost = line.clone();
    ServiceBuilder::new()
        .layer(layer(line, gate))
        .layer(layer(line, concurrency))
        .layer(layer(line, rate))
        .layer(layer(line, deadline))
        .layer(layer(line, retry_after))
        .service(Http::new(service_fn(move |request| {
            authenticate(innermost.clone(), request)
        })))
}

fn layer<F>(
    line: &Arc<Line>,
    step: fn(Arc<Line>, Request<Bytes>, Http) -> F,
) -> impl Layer<Http, Service = Http>
where
    F: Future<Output = Reply> + Send + 'static,
{
    layer_fn(move |next: Http| {
        let line = line.clone();
        Http::new(service_fn(move |request| {
            step(line.clone(), request, next.clone())
        }))
    })
}

/// Fails at once while the breaker is open, and cancels what is in flight when it opens.
async fn gate(line: Arc<Line>, request: Request<Bytes>, next: Http) -> Reply {
    let mut closed =
        Box::pin(
            async move { Error::Unavailable(line.until(|gate| gate.refusal().cloned()).await) },
        );
    let response = tokio::select! {
        biased;
        error = &mut closed => return Err(error),
        response = next.oneshot(request) => response?,
    };
    Ok(response.map(|inner| body::until(inner, async move { Some(closed.await) })))
}

/// Bounds the requests in flight, body included, and the line that waits behind them.
async fn concurrency(line: Arc<Line>, request: Request<Bytes>, next: Http) -> Reply {
    struct Place<'a>(&'a AtomicU32);
    impl Drop for Place<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Relaxed);
        }
    }

    let limits = line.limits.lock().clone();
    let permit = match limits.permits.clone().try_acquire_owned() {
        Ok(permit) => permit,
        Err(_) => {
            let ahead = line.waiting.fetch_add(1, Relaxed);
            let _place = Place(&line.waiting);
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
    let endless = Shape::of(&request).is_endless();
    let response = next.oneshot(request).await?;
    Ok(if endless {
        response
    } else {
        response.map(|inner| body::holding(inner, permit))
    })
}

async fn take_token(line: &Line) {
    let limits = line.limits.lock().clone();
    limits.rate.take().await;
}

async fn rate(line: Arc<Line>, request: Request<Bytes>, next: Http) -> Reply {
    let method = request.method().clone();
    let arrived = Instant::now();
    take_token(&line).await;
    let admitted = Instant::now();
    let reply = next.oneshot(request).await;
    let code = reply
        .as_ref()
        .ok()
        .map(|response| response.status().as_u16());
    let report = RequestReport {
        method,
        code,
        throttled: admitted - arrived,
        duration: admitted.elapsed(),
    };
    line.shared.options.observer.request(&report);
    reply
}

/// Starts after the waits above, so that a cluster is never blamed for them.
async fn deadline(line: Arc<Line>, request: Request<Bytes>, next: Http) -> Reply {
    let settings = line.settings();
    let shape = Shape::of(&request);
    let allowance = settings.request_timeout;
    let due = Instant::now() + allowance;
    let on_timeout = move || {
        line.hint(|hints| hints.suspect = true);
        Error::Timeout(allowance)
    };
    let response = timeout_at(due, next.oneshot(request))
        .await
        .map_err(|_| on_timeout())??;
    let (due, progress, limit) = match shape {
        _ if !response.status().is_success() => (due, None, settings.max_object_bytes),
        Shape::Watch | Shape::Stream => return Ok(response),
        Shape::List => (
            Instant::now() + allowance,
            Some(allowance),
            settings.max_cache_bytes,
        ),
        Shape::Single => (due, None, settings.max_object_bytes),
    };
    let timer = Box::pin(sleep_until(due));
    Ok(response.map(|body| {
        body::Bounded {
            body,
            timer,
            progress,
            limit,
            read: 0,
            on_timeout,
        }
        .boxed_unsync()
    }))
}

/// Repeats a request when the server asks for that and the deadline allows it.
async fn retry_after(line: Arc<Line>, request: Request<Bytes>, next: Http) -> Reply {
    let due = Instant::now() + line.settings().request_timeout;
    loop {
        let response = next.clone().oneshot(request.clone()).await?;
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
                take_token(&line).await;
            }
            _ => {
                // An eviction's 429 speaks of a disruption budget, not of load.
                if throttled && !request.uri().path().ends_with("/eviction") {
                    line.hint(|hints| hints.throttled = true);
                }
                return Ok(response);
            }
        }
    }
}

/// Signs the request with the current credentials and sends it on the current connection.
async fn authenticate(line: Arc<Line>, mut request: Request<Bytes>) -> Reply {
    let route = line.route().await;
    let shape = Shape::of(&request);
    if !request.method().is_safe() && !(line.shared.options.admit_write)(request.uri().path()) {
        return Err(Error::Fenced);
    }
    route.issued.sign(request.headers_mut());
    let sent = route.link.send(request).await;
    let response = sent.inspect_err(|_| line.hint(|hints| hints.suspect = true))?;
    if response.status() == StatusCode::UNAUTHORIZED {
        line.hint(|hints| (hints.suspect, hints.rejected) = (true, true));
    }
    if shape != Shape::Watch {
        return Ok(response);
    }
    let replaced = async move {
        line.until(|gate| {
            gate.route()
                .filter(|current| !Arc::ptr_eq(current, &route))
                .map(drop)
        })
        .await;
        None
    };
    Ok(response.map(|inner| body::until(inner, replaced)))
}
