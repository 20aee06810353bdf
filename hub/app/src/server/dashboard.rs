//! The dashboard's files, built into the binary.

use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;

use super::guard::{self, Sites};

pub fn router(sites: Sites) -> Router {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    macro_rules! asset {
        ($name:literal, $format:expr) => {
            (
                concat!("/assets/", $name),
                $format,
                include_str!(concat!("../../dashboard/", $name)),
            )
        };
    }
    let files = [
        (
            "/",
            "text/html; charset=utf-8",
            include_str!("../../dashboard/index.html"),
        ),
        asset!("style.css", "text/css; charset=utf-8"),
        asset!("icon.svg", "image/svg+xml"),
        asset!("actions.js", SCRIPT),
        asset!("api.js", SCRIPT),
        asset!("app.js", SCRIPT),
        asset!("charts.js", SCRIPT),
        asset!("clock.js", SCRIPT),
        asset!("cluster.js", SCRIPT),
        asset!("cluster-tables.js", SCRIPT),
        asset!("dom.js", SCRIPT),
        asset!("grid.js", SCRIPT),
        asset!("hub.js", SCRIPT),
        asset!("navigation.js", SCRIPT),
        asset!("outages.js", SCRIPT),
        asset!("overview.js", SCRIPT),
        asset!("resources.js", SCRIPT),
        asset!("search.js", SCRIPT),
        asset!("sets.js", SCRIPT),
        asset!("table.js", SCRIPT),
        asset!("verdicts.js", SCRIPT),
    ];
    let mut router = Router::new();
    for (path, format, text) in files {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, format)], text)));
    }
    // No route here takes a body.
    guard::protect(router, sites, 0)
}
