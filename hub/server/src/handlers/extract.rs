//! What handlers take from a request.

use std::{error::Error, sync::Arc};

use axum::{
    body::{Body, to_bytes},
    extract::{FromRequestParts, Request, State},
};
use cluster_tracker::ClusterId;
use http::{Method, StatusCode, header, request::Parts};
use serde::Deserialize;
use tower_http::timeout::TimeoutError;
use utoipa::IntoParams;

use super::{AppState, not_found};
use crate::{
    auth::{Caller, Right},
    problem::Problem,
};

/// The longest body that a route needs is a note on maintenance.
pub const MAX_BODY_BYTES: usize = 4 << 10;

pub type Shared = State<Arc<AppState>>;

#[derive(Deserialize, IntoParams)]
pub struct Named {
    pub namespace: String,
    pub name: String,
}

impl Named {
    pub fn id(&self) -> ClusterId {
        ClusterId::new(&self.namespace, &self.name)
    }

    /// Fails unless the caller may list the namespace's clusters, and this one exists.
    pub async fn visible_cluster(
        self,
        state: &AppState,
        caller: &Caller,
    ) -> Result<ClusterId, Problem> {
        let id = self.visible_name(caller).await?;
        state.view(&id).ok_or_else(|| not_found(&id))?;
        Ok(id)
    }

    /// The same, whether or not the cluster exists.
    pub async fn visible_name(self, caller: &Caller) -> Result<ClusterId, Problem> {
        let id = self.id();
        caller
            .require(Right::List {
                namespace: self.namespace,
            })
            .await?;
        Ok(id)
    }
}

impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> Result<Self, Problem> {
        Self::of(&head.headers, state.list_authorizers.as_ref())
    }
}

/// A POST must say that it is JSON, which no HTML form can. Its body is read here, so that the
/// limits apply to every route.
pub async fn read_json_body(request: Request) -> Result<Request, Problem> {
    let (head, body) = request.into_parts();
    let content_type = head
        .headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let format = content_type
        .and_then(|value| value.split(';').next())
        .unwrap_or_default();
    if head.method == Method::POST && !format.trim().eq_ignore_ascii_case("application/json") {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send Content-Type: application/json",
        ));
    }
    match to_bytes(body, usize::MAX).await {
        Ok(bytes) => Ok(Request::from_parts(head, Body::from(bytes))),
        Err(error) if is_timeout(&error) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body came too slowly",
        )),
        Err(_) => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body may have {MAX_BODY_BYTES} bytes"),
        )),
    }
}

fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    error.is::<TimeoutError>() || error.source().is_some_and(is_timeout)
}
