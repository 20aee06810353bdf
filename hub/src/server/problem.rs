use std::fmt::Display;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use clusterhub_api::rest;
use http::{HeaderValue, StatusCode, header};

pub const PROBLEM_JSON: &str = "application/problem+json";

/// An error that is sent as an RFC 9457 document.
#[derive(Debug)]
pub struct Problem(StatusCode, String);

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self(status, detail.to_string())
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let title = status.canonical_reason().unwrap_or_default().into();
        let body = Json(build!(rest::Problem {
            title,
            status: status.as_u16(),
            detail
        }));
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
