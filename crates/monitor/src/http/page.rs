//! The page's files.

use std::borrow::Cow;
use std::path::Path;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Response};

use crate::Fault;

/// It is empty in a debug build.
const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub async fn file(method: Method, uri: Uri) -> Response {
    let path = if uri.path() == "/" { "/index.html" } else { uri.path() };
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => "application/octet-stream",
    };
    match read(path).filter(|_| matches!(method, Method::GET | Method::HEAD)) {
        Some(bytes) => {
            ([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-cache")], bytes).into_response()
        }
        None => super::failure(&Fault::missing("such page or route")),
    }
}

fn read(path: &str) -> Option<Cow<'static, [u8]>> {
    if !EMBEDDED.is_empty() {
        return EMBEDDED
            .iter()
            .find(|(name, _)| *name == path)
            .map(|(_, bytes)| Cow::Borrowed(*bytes));
    }
    let relative =
        path.strip_prefix('/').filter(|it| it.split('/').all(|part| !matches!(part, "" | "..")))?;
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("web/public").join(relative))
        .ok()
        .map(Cow::Owned)
}
