//! The dashboard's files, built into the binary.

use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;
use include_dir::{Dir, include_dir};

use crate::handlers::guard::{self, Sites};

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/dashboard/assets");

pub fn router(sites: Sites) -> Router {
    let mut router = Router::new();
    for file in ASSETS.files() {
        let asset = format!("/assets/{}", file.path().display());
        let (path, format) = match asset.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (&*asset, "text/css; charset=utf-8"),
            Some("js") => (&*asset, "text/javascript; charset=utf-8"),
            Some("svg") => (&*asset, "image/svg+xml"),
            _ => continue,
        };
        let answer = async move || ([(CONTENT_TYPE, format)], file.contents());
        router = router.route(path, get(answer));
    }
    // No route here takes a body.
    guard::protect(router, sites, 0)
}
