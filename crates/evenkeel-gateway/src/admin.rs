//! The routes that the gateway answers itself: health checks, metrics, the status page, recent requests and holds.

use std::sync::atomic::Ordering::Relaxed;

use evenkeel::ErrorKind;
use evenkeel::router::Body;
use evenkeel_core::pipeline::RequestId;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use percent_encoding::percent_decode_str;

use crate::async_jobs::JOBS;
use crate::auth::Identity;
use crate::observe::requests::Search;
use crate::observe::{METRICS_TYPE, PageFile};
use crate::{Gateway, Refusal, Setup};

pub(super) enum AdminRoute<'a> {
    Health,
    Ready,
    Metrics,
    Status,
    Usage,
    Requests,
    Request {
        id: &'a str,
    },
    Page(PageFile),
    PageWithoutSlash,
    Robots,
    /// Browsers and crawlers ask every site for it, so it is no caller's request.
    AbsentSiteFile,
    Job {
        token: &'a str,
    },
    Hold {
        deployment: &'a str,
    },
    Unknown,
}

impl<'a> AdminRoute<'a> {
    pub(super) fn of(request: &'a Parts) -> Option<Self> {
        let path = request.uri.path();
        Some(match path {
            // Other clients ask for the root to learn whether a server such as Ollama is up, and reach it.
            "/" if is_from_a_browser(request) => Self::PageWithoutSlash,
            "/favicon.ico" => Self::Page(PageFile::at("/icon.svg")?),
            "/robots.txt" => Self::Robots,
            "/sitemap.xml" | "/.well-known/security.txt" => Self::AbsentSiteFile,
            _ if path.starts_with("/apple-touch-icon") || path.starts_with("/.well-known/appspecific/") => {
                Self::AbsentSiteFile
            }
            "/healthz" => Self::Health,
            "/readyz" => Self::Ready,
            "/metrics" => Self::Metrics,
            "/_evenkeel/status" => Self::Status,
            "/_evenkeel/usage" => Self::Usage,
            "/_evenkeel/requests" => Self::Requests,
            "/_evenkeel" => Self::PageWithoutSlash,
            _ => {
                let rest = path.strip_prefix("/_evenkeel")?;
                if let Some(file) = PageFile::at(rest) {
                    return Some(Self::Page(file));
                }
                if let Some(id) = rest.strip_prefix("/requests/") {
                    return Some(Self::Request { id });
                }
                if let Some(token) = path.strip_prefix(JOBS) {
                    return Some(Self::Job { token });
                }
                let held = rest.strip_prefix("/deployments/").and_then(|rest| rest.strip_suffix("/hold"));
                held.map_or(Self::Unknown, |deployment| Self::Hold { deployment })
            }
        })
    }

    pub(super) async fn answer(
        self,
        gateway: &Gateway,
        setup: &Setup,
        (request, id): (&Parts, RequestId),
    ) -> Result<Response<Body>, Refusal> {
        match self {
            Self::Ready if gateway.is_draining.load(Relaxed) => {
                Err(Refusal::new(503, ErrorKind::Overloaded, "this gateway is shutting down"))
            }
            Self::Health | Self::Ready => Ok(reply("text/plain", "ok\n".to_owned())),
            Self::Metrics => {
                let viewer = reader(setup, request).await?;
                Ok(reply(METRICS_TYPE, setup.snapshot(&viewer).metrics()))
            }
            Self::Status => {
                let viewer = reader(setup, request).await?;
                let with_history =
                    request.uri.query().is_some_and(|query| query.split('&').any(|key| key == "history"));
                let status = setup.snapshot(&viewer).status(gateway.is_draining.load(Relaxed), with_history);
                Ok(reply("application/json", status.to_string()))
            }
            Self::Usage => {
                let viewer = reader(setup, request).await?;
                let report = crate::usage::report(setup, &viewer, request.uri.query().unwrap_or_default());
                Ok(reply("application/json", report.await?))
            }
            Self::Requests => {
                let viewer = reader(setup, request).await?;
                setup.authenticator.allow_search(&viewer, request)?;
                let search = Search::parse(request.uri.query().unwrap_or_default())
                    .map_err(|problem| Refusal::invalid(400, problem))?;
                Ok(reply("application/json", setup.observer.requests.list(&viewer, &search).to_string()))
            }
            Self::Request { id } => {
                let (viewer, id) =
                    (reader(setup, request).await?, percent_decode_str(id).decode_utf8_lossy());
                // Only its caller has an id of ours. One that a caller chose can be guessed.
                if !setup.observer.requests.has_own_id(&id) {
                    setup.authenticator.allow_search(&viewer, request)?;
                }
                let unknown = "no recent request of yours has that id; it may still be running, or be too old to be \
                               kept, in which case `access_log` would have it";
                let found = setup.observer.requests.find(&viewer, &id);
                let found = found.ok_or_else(|| Refusal::invalid(404, unknown))?;
                Ok(reply("application/json", found.to_string()))
            }
            Self::Page(file) => only_reads(request).map(|()| file.response()),
            Self::PageWithoutSlash => only_reads(request).map(|()| to_the_page()),
            Self::Robots => Ok(reply("text/plain", "User-agent: *\nDisallow: /\n".to_owned())),
            Self::AbsentSiteFile => {
                let mut response = reply("text/plain", String::new());
                *response.status_mut() = StatusCode::NOT_FOUND;
                Ok(response)
            }
            Self::Hold { deployment } => hold(setup, request, deployment),
            Self::Job { token } if let Some(jobs) = gateway.async_jobs.get() => {
                jobs.fetch(setup, (request, id), token).await
            }
            Self::Unknown | Self::Job { .. } => {
                setup.authenticator.admit_viewer(request).await?;
                Err(Refusal::invalid(404, "the gateway has no such route; the status page is at /_evenkeel/"))
            }
        }
    }
}

fn is_from_a_browser(request: &Parts) -> bool {
    let accepted = request.headers.get(ACCEPT).and_then(|value| value.to_str().ok());
    request.method == Method::GET && accepted.is_some_and(|kinds| kinds.contains("text/html"))
}

async fn reader(setup: &Setup, request: &Parts) -> Result<Identity, Refusal> {
    let viewer = setup.authenticator.admit_viewer(request).await?;
    only_reads(request).map(|()| viewer)
}

fn only_reads(request: &Parts) -> Result<(), Refusal> {
    match request.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Refusal::invalid(405, "this route takes only GET")),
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
            return Err(Refusal::invalid(
                405,
                "use POST to take this deployment out of service, or DELETE to put it back",
            ));
        }
    };
    let deployment = &*percent_decode_str(deployment).decode_utf8_lossy();
    if !setup.router.hold(deployment, is_held) {
        return Err(Refusal::invalid(
            404,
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
