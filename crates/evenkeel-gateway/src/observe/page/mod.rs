//! The status page's files. They hold no data, so they need no key: the page fetches the status itself.

use evenkeel::router::Body;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response};

/// The browser loads nothing from elsewhere, and refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub struct PageFile {
    content_type: &'static str,
    text: &'static str,
}

impl PageFile {
    /// `path` is from the page's own folder.
    pub fn at(path: &str) -> Option<Self> {
        let (content_type, text) = match path {
            "/" => ("text/html; charset=utf-8", include_str!("index.html")),
            "/page.css" => ("text/css; charset=utf-8", include_str!("page.css")),
            "/icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
            "/main.js" => (SCRIPT, include_str!("main.js")),
            "/sections.js" => (SCRIPT, include_str!("sections.js")),
            "/requests.js" => (SCRIPT, include_str!("requests.js")),
            "/usage.js" => (SCRIPT, include_str!("usage.js")),
            "/timeline.js" => (SCRIPT, include_str!("timeline.js")),
            "/headline.js" => (SCRIPT, include_str!("headline.js")),
            "/charts.js" => (SCRIPT, include_str!("charts.js")),
            "/dom.js" => (SCRIPT, include_str!("dom.js")),
            "/words.js" => (SCRIPT, include_str!("words.js")),
            _ => return None,
        };
        Some(Self { content_type, text })
    }

    pub fn response(&self) -> Response<Body> {
        let mut response = Response::new(bytes::Bytes::from_static(self.text.as_bytes()).into());
        let headers = [
            (CONTENT_TYPE, self.content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
