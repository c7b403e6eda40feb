//! The gateway's own routes, which reach no provider.

use std::sync::atomic::Ordering::Relaxed;

use evenkeel::ErrorKind;
use evenkeel::router::Body;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Response};

use super::{Gateway, Refusal, Setup};

pub(super) enum OwnRoute<'a> {
    Health,
    Ready,
    Hold { deployment: &'a str },
    Unknown,
}

impl<'a> OwnRoute<'a> {
    pub(super) fn of(path: &'a str) -> Option<Self> {
        Some(match path {
            "/healthz" => Self::Health,
            "/readyz" => Self::Ready,
            _ => {
                let rest = path.strip_prefix("/_evenkeel")?;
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
            Self::Hold { deployment } => hold(setup, request, deployment),
            Self::Unknown => {
                setup.door.admit(request)?;
                Err(Refusal::new(404, ErrorKind::InvalidRequest, "the gateway has no such route"))
            }
        }
    }
}

fn hold(setup: &Setup, request: &Parts, deployment: &str) -> Result<Response<Body>, Refusal> {
    setup.door.admit_admin(request)?;
    let is_held = match request.method {
        Method::POST => true,
        Method::DELETE => false,
        _ => {
            return Err(Refusal::new(
                405,
                ErrorKind::InvalidRequest,
                "POST holds a deployment, and DELETE puts it back",
            ));
        }
    };
    let deployment = &*percent_encoding::percent_decode_str(deployment).decode_utf8_lossy();
    if !setup.router.hold(deployment, is_held) {
        return Err(Refusal::new(404, ErrorKind::InvalidRequest, "there is no deployment of that name"));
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
