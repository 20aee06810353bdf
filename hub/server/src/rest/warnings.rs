//! Warns of query parameters that a route does not know. A misspelt filter would otherwise look like
//! one that everything matches.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{MatchedPath, Request, State},
    middleware::Next,
    response::Response,
};
use http::{HeaderValue, header::WARNING};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const MAX_WARNINGS: usize = 8;
const MAX_NAME_CHARS: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// The query parameters of each route.
pub struct Parameters(HashMap<String, Vec<String>>);

impl Parameters {
    /// Reads the parameters from the OpenAPI document, so that the two cannot disagree.
    pub fn of(document: &Value) -> Arc<Self> {
        let mut by_route = HashMap::new();
        for (route, operations) in document["paths"].as_object().into_iter().flatten() {
            let parameters = operations["get"]["parameters"]
                .as_array()
                .into_iter()
                .flatten();
            let in_query = parameters.filter(|parameter| parameter["in"] == "query");
            let names = in_query.filter_map(|parameter| parameter["name"].as_str());
            by_route.insert(route.clone(), names.map(String::from).collect());
        }
        Arc::new(Self(by_route))
    }

    fn unknown_in(&self, request: &Request) -> Option<Vec<String>> {
        let known = self
            .0
            .get(request.extensions().get::<MatchedPath>()?.as_str())?;
        let given = form_urlencoded::parse(request.uri().query()?.as_bytes());
        let unknown = given.filter(|(name, _)| !known.iter().any(|known| known == name));
        let clipped = unknown.map(|(name, _)| name.chars().take(MAX_NAME_CHARS).collect());
        Some(clipped.take(MAX_WARNINGS).collect())
    }
}

/// The header is the one that Kubernetes uses.
pub async fn of_unknown_parameters(
    State(parameters): State<Arc<Parameters>>,
    request: Request,
    next: Next,
) -> Response {
    let unknown = parameters.unknown_in(&request).unwrap_or_default();
    let mut response = next.run(request).await;
    for name in unknown {
        let name = utf8_percent_encode(&name, ESCAPED);
        let warning = format!("299 - \"the unknown query parameter {name} is ignored\"");
        if let Ok(warning) = HeaderValue::try_from(warning) {
            response.headers_mut().append(WARNING, warning);
        }
    }
    response
}
