//! The layers for a router that browsers use: checks against other web sites, size limits and safe
//! response headers.

use std::net::IpAddr;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{map_request, map_request_with_state, map_response},
};
use clusterhub_core::config::ServerConfig;
use http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority};
use tower::ServiceBuilder;
use tower_http::{limit::RequestBodyLimitLayer, set_header::SetResponseHeaderLayer};

use crate::{
    listener::MAX_HEADER_BYTES,
    problem::{self, Problem},
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Which web sites may send requests through a user's browser.
#[derive(Clone, Copy, PartialEq)]
pub enum Sites {
    /// Every request needs a token, which a browser never sends on its own.
    Any,
    SameOrigin,
    /// Only the hub's own origin. The host must also be a loopback name, or any site could point
    /// its own name at 127.0.0.1.
    SameLoopbackOrigin,
}

impl Sites {
    pub fn allowed_by(config: &ServerConfig) -> Self {
        if config.access_review.is_some() {
            Self::Any
        } else if config.listen.ip().is_loopback() {
            Self::SameLoopbackOrigin
        } else {
            Self::SameOrigin
        }
    }
}

pub fn protect(router: Router, sites: Sites, max_body_bytes: usize) -> Router {
    let always = |name: HeaderName, value: &'static str| {
        SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value))
    };
    let outermost_first = ServiceBuilder::new()
        .layer(always(
            header::CONTENT_SECURITY_POLICY,
            CONTENT_SECURITY_POLICY,
        ))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .layer(map_response(problem::from_plain_refusal))
        .layer(map_request(limit_headers))
        .layer(map_request_with_state(sites, refuse_other_sites));
    router
        .layer(RequestBodyLimitLayer::new(max_body_bytes))
        .layer(outermost_first)
}

/// hyper's own limit only stops a buffer from growing further.
async fn limit_headers(request: Request) -> Result<Request, Problem> {
    let headers: usize = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum();
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    if headers + target > MAX_HEADER_BYTES {
        let detail = format!("the URL and headers may have {MAX_HEADER_BYTES} bytes");
        return Err(Problem::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            detail,
        ));
    }
    Ok(request)
}

async fn refuse_other_sites(
    State(sites): State<Sites>,
    request: Request,
) -> Result<Request, Problem> {
    if sites == Sites::Any {
        return Ok(request);
    }
    let text = |name: HeaderName| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    // HTTP/2 has the host in the URI, and no header for it.
    let host = text(header::HOST).or(request.uri().authority().map(Authority::as_str));
    if sites == Sites::SameLoopbackOrigin && host.is_some_and(|host| !is_loopback(host)) {
        let detail = "without --auth, the Host must be localhost or a loopback address";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    if text(header::ORIGIN).is_some_and(|origin| !is_origin_of(origin, host)) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "requests from other origins are refused",
        ));
    }
    Ok(request)
}

fn is_origin_of(origin: &str, host: Option<&str>) -> bool {
    match (origin.split_once("://"), host) {
        (Some((_scheme, from)), Some(host)) => from.eq_ignore_ascii_case(host),
        _ => false,
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
