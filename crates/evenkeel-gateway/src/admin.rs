//! The routes that the gateway answers itself: health checks, metrics, the status page and holds.

use std::sync::atomic::Ordering::Relaxed;

use evenkeel::ErrorKind;
use evenkeel::router::Body;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use crate::observe::{METRICS_TYPE, PageFile};
use crate::{Gateway, Refusal, Setup};

pub(super) enum AdminRoute<'a> {
    Health,
    Ready,
    Metrics,
    Status,
    Page(PageFile),
    PageWithoutSlash,
    Hold { deployment: &'a str },
    Unknown,
}

impl<'a> AdminRoute<'a> {
    pub(super) fn of(request: &'a Parts) -> Option<Self> {
        let path = request.uri.path();
        Some(match path {
            // Other clients ask for the root to learn whether a server such as Ollama is up, and reach it.
            "/" if is_from_a_browser(request) => Self::PageWithoutSlash,
            "/favicon.ico" => Self::Page(PageFile::at("/icon.svg")?),
            "/healthz" => Self::Health,
            "/readyz" => Self::Ready,
            "/metrics" => Self::Metrics,
            "/_evenkeel/status" => Self::Status,
            "/_evenkeel" => Self::PageWithoutSlash,
            _ => {
                let rest = path.strip_prefix("/_evenkeel")?;
                if let Some(file) = PageFile::at(rest) {
                    return Some(Self::Page(file));
                }
                let held = rest.strip_prefix("/deployments/").and_then(|rest| rest.strip_suffix("/hold"));
                held.map_or(Self::Unknown, |deployment| Self::Hold { deployment })
            }
        })
    }

    pub(super) fn answer(
        self,
        gateway: &Gateway,
        setup: &Setup,
        request: &Parts,
    ) -> Result<Response<Body>, Refusal> {
        match self {
            Self::Ready if gateway.is_draining.load(Relaxed) => {
                Err(Refusal::new(503, ErrorKind::Overloaded, "this gateway is shutting down"))
            }
            Self::Health | Self::Ready => Ok(reply("text/plain", "ok\n".to_owned())),
            Self::Metrics => {
                setup.authenticator.admit(request)?;
                only_reads(request).map(|()| reply(METRICS_TYPE, setup.snapshot().metrics()))
            }
            Self::Status => {
                setup.authenticator.admit(request)?;
                only_reads(request)?;
                let with_history =
                    request.uri.query().is_some_and(|query| query.split('&').any(|key| key == "history"));
                let status = setup.snapshot().status(gateway.is_draining.load(Relaxed), with_history);
                Ok(reply("application/json", status.to_string()))
            }
            Self::Page(file) => only_reads(request).map(|()| file.response()),
            Self::PageWithoutSlash => only_reads(request).map(|()| to_the_page()),
            Self::Hold { deployment } => hold(setup, request, deployment),
            Self::Unknown => {
                setup.authenticator.admit(request)?;
                Err(Refusal::new(
                    404,
                    ErrorKind::InvalidRequest,
                    "the gateway has no such route; the status page is at /_evenkeel/",
                ))
            }
        }
    }
}

fn is_from_a_browser(request: &Parts) -> bool {
    let accepted = request.headers.get(ACCEPT).and_then(|value| value.to_str().ok());
    request.method == Method::GET && accepted.is_some_and(|kinds| kinds.contains("text/html"))
}

fn only_reads(request: &Parts) -> Result<(), Refusal> {
    match request.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Refusal::new(405, ErrorKind::InvalidRequest, "this route takes only GET")),
    }
}

/// The address is relative, as the page's own are, so that a proxy may serve it under a prefix.
fn to_the_page() -> Response<Body> {
    let mut response = reply("text/plain", String::new());
    *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
    response.headers_mut().insert(LOCATION, HeaderValue::from_static("_evenkeel/"));
    response
}

fn hold(setup: &Setup, request: &Parts, deployment: &str) -> Result<Response<Body>, Refusal> {
    setup.authenticator.admit_admin(request)?;
    let is_held = match request.method {
        Method::POST => true,
        Method::DELETE => false,
        _ => {
            return Err(Refusal::new(
                405,
                ErrorKind::InvalidRequest,
                "use POST to take this deployment out of service, or DELETE to put it back",
            ));
        }
    };
    let deployment = &*percent_encoding::percent_decode_str(deployment).decode_utf8_lossy();
    if !setup.router.hold(deployment, is_held) {
        return Err(Refusal::new(
            404,
            ErrorKind::InvalidRequest,
            "there is no deployment of that name; /_evenkeel/status lists them",
        ));
    }
    tracing::warn!(deployment, "{}", if is_held { "held out of service" } else { "put back in service" });
    Ok(reply(
        "application/json",
        serde_json::json!({ "deployment": deployment, "held": is_held }).to_string(),
    ))
}

pub(super) fn reply(content_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
