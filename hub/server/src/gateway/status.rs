//! The gateway's own refusals, as the Kubernetes `Status` that clients understand.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::problem::Problem;

/// A `Status`, and its code.
fn status_of(problem: &Problem, is_watch: bool) -> (StatusCode, Value) {
    let code = match problem.status {
        // After a 429 a reflector resumes its watch. After anything else it lists again.
        StatusCode::SERVICE_UNAVAILABLE if is_watch => StatusCode::TOO_MANY_REQUESTS,
        code => code,
    };
    let mut status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
        "message": problem.detail,
    });
    if let Some(cause) = &problem.cause {
        status["details"] = json!({"causes": [{"message": cause}]});
    }
    (code, status)
}

/// The last line of a watch in JSON that is cut.
pub fn watch_event(mut problem: Problem) -> Bytes {
    problem.detail.insert_str(0, "the watch was cut: ");
    let (_, status) = status_of(&problem, true);
    format!("{}\n", json!({"type": "ERROR", "object": status})).into()
}

/// client-go repeats a request with `Retry-After` ten times, which would hold its worker. So only a
/// caller who is over its limit gets that.
pub fn of(problem: Problem, is_watch: bool) -> Response {
    let is_over_limit = problem.status == StatusCode::TOO_MANY_REQUESTS;
    let (code, status) = status_of(&problem, is_watch);
    let mut response = (code, Json(status)).into_response();
    // kubectl discards the body of a failed discovery, but prints a warning.
    let warning = format!("299 - \"{}\"", problem.detail.replace(['"', '\\'], "'"));
    if problem.status == StatusCode::SERVICE_UNAVAILABLE
        && let Ok(warning) = HeaderValue::try_from(warning)
    {
        response.headers_mut().insert(header::WARNING, warning);
    }
    if is_over_limit {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
