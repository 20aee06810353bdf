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
        asset!("app.js", SCRIPT),
        asset!("charts.js", SCRIPT),
        asset!("cluster.js", SCRIPT),
        asset!("dom.js", SCRIPT),
        asset!("grid.js", SCRIPT),
        asset!("hub.js", SCRIPT),
        asset!("overview.js", SCRIPT),
        asset!("table.js", SCRIPT),
    ];
    let mut router = Router::new();
    for (path, format, text) in files {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, format)], text)));
    }
    // No route here takes a body.
    guard::protect(router, sites, 0)
}
