//! Errors as RFC 9457 documents.

use std::fmt::Display;

use axum::{
    Json,
    body::to_bytes,
    response::{IntoResponse, Response},
};
use cluster_tracker::Unavailable;
use clusterhub_api::rest;
use http::{HeaderValue, StatusCode, header};

const PROBLEM_JSON: &str = "application/problem+json";
/// A refusal may quote the URL, so this is about as long as the longest URL.
const MAX_REFUSAL_BYTES: usize = 128 << 10;

/// An error that is sent as an RFC 9457 document.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
    /// Why a cluster is unavailable, without its name, for a client that names the cluster itself.
    pub cause: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            status,
            detail: detail.to_string(),
            cause: None,
        }
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unauthorized(detail: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl From<Unavailable> for Problem {
    fn from(cluster: Unavailable) -> Self {
        let cause = format!(
            "{} ({}): {}",
            cluster.state, cluster.reason, cluster.message
        );
        Self {
            cause: Some(cause),
            ..Self::unavailable(cluster)
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail, .. } = self;
        let title = status.canonical_reason().unwrap_or_default().into();
        let body = Json(rest::Problem {
            title,
            status: status.as_u16(),
            detail,
        });
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Turns the plain-text refusals of the router and its layers into problem documents.
pub async fn from_plain_refusal(response: Response) -> Response {
    let status = response.status();
    let is_problem = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|format| format == PROBLEM_JSON);
    if !status.is_client_error() || is_problem {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = to_bytes(body, MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let detail = if text.is_empty() {
        "see /openapi.json".into()
    } else {
        String::from_utf8_lossy(&text)
    };
    let mut problem = Problem::new(status, detail).into_response();
    if let Some(allowed) = head.headers.get(header::ALLOW) {
        problem.headers_mut().insert(header::ALLOW, allowed.clone());
    }
    problem
}
