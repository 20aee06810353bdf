//! What every request passes: checks against other web sites, size limits, and safe response headers.

use std::net::IpAddr;

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority};

use super::{Hub, MAX_HEADER_BYTES, Problem, READ_TIME, Shared, problem::PROBLEM_JSON};

const MAX_BODY_BYTES: usize = 4 << 10;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub async fn guard(State(hub): Shared, request: Request, next: Next) -> Response {
    let mut response = match admit(&hub, request).await {
        Ok(request) => as_problem(next.run(request).await).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

async fn admit(hub: &Hub, request: Request) -> Result<Request, Problem> {
    let (head, body) = request.into_parts();
    // hyper's own limit only stops a buffer from growing further.
    let length = head
        .headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum::<usize>();
    if length
        + head
            .uri
            .path_and_query()
            .map_or(0, |target| target.as_str().len())
        > MAX_HEADER_BYTES
    {
        let detail = format!("the URL and headers may have {MAX_HEADER_BYTES} bytes");
        return Err(Problem::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            detail,
        ));
    }
    // A token is never sent by a browser on its own, so these matter only without one.
    if hub.reviewer.is_none() {
        let host = text(&head.headers, header::HOST);
        if hub.loopback && host.is_some_and(|host| !is_local(host)) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "without --auth, the Host must be localhost or a loopback address",
            ));
        }
        let same = |origin: &str| {
            origin
                .split_once("://")
                .zip(host)
                .is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
        };
        if text(&head.headers, header::ORIGIN).is_some_and(|origin| !same(origin)) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "requests from other origins are refused",
            ));
        }
    }
    let format =
        text(&head.headers, header::CONTENT_TYPE).and_then(|format| format.split(';').next());
    if head.method == Method::POST
        && !format.is_some_and(|format| format.trim().eq_ignore_ascii_case("application/json"))
    {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send Content-Type: application/json",
        ));
    }
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body may have {MAX_BODY_BYTES} bytes"),
        )
    };
    if hyper::body::Body::size_hint(&body).lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(READ_TIME, to_bytes(body, MAX_BODY_BYTES)).await;
    read.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| too_large())?;
    Ok(Request::from_parts(head, Body::empty()))
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// Turns the router's own plain-text refusals into problem documents.
async fn as_problem(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || text(response.headers(), header::CONTENT_TYPE) == Some(PROBLEM_JSON)
    {
        return response;
    }
    let (head, body) = response.into_parts();
    let detail = to_bytes(body, MAX_HEADER_BYTES * 2)
        .await
        .unwrap_or_default();
    let detail = if detail.is_empty() {
        "see /openapi.json".into()
    } else {
        String::from_utf8_lossy(&detail)
    };
    let mut problem = Problem::new(status, detail).into_response();
    problem.headers_mut().extend(
        head.headers
            .get(header::ALLOW)
            .map(|allowed| (header::ALLOW, allowed.clone())),
    );
    problem
}
