//! Gives the credential chains their environment, files, commands and HTTP client.

use std::fmt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::Bytes;
use evenkeel::router::{Payload, Transport};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use reqsign_core::{CommandExecute, CommandOutput, Context, Env, Error, FileRead, HttpSend, Result};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::crypto::Ring;
use crate::origin::host_and_port;

/// The most that is read of a credential file or a token server's reply.
const LARGEST_DOCUMENT: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_FAILURES_SHOWN: usize = 3;

/// A context that can do everything but reach the network.
pub fn offline(env: impl Env) -> Context {
    Context::new().with_env(env).with_crypto(Ring).with_file_read(System).with_command_execute(System)
}

/// Runs `fetch` with `transport` as its HTTP client. A chain hides why each of its sources failed, so an error is
/// told what went wrong on the network.
pub async fn online<T, F: Future<Output = anyhow::Result<T>>>(
    context: Context,
    transport: Arc<dyn Transport>,
    fetch: impl FnOnce(Context) -> F,
) -> anyhow::Result<T> {
    let failures = Arc::new(Mutex::new(Vec::new()));
    let outcome = fetch(context.with_http_send(Http { transport, failures: failures.clone() })).await;
    outcome.map_err(|error| match failures.lock().join("; ") {
        failures if failures.is_empty() => error,
        failures => anyhow!("{error}: {failures}"),
    })
}

#[derive(Debug)]
struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = async {
            tokio::fs::File::open(path).await?.take(LARGEST_DOCUMENT as u64).read_to_end(&mut bytes).await
        };
        // The path is not shown: a common mistake puts the credential itself in the variable that should name it.
        read.await.map_err(|cause| Error::config_invalid(format!("the file cannot be read: {cause}")))?;
        Ok(bytes)
    }
}

impl CommandExecute for System {
    async fn command_execute<'a>(&'a self, program: &'a str, args: &'a [&'a str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output =
            output.map_err(|cause| Error::command_unavailable(format!("cannot run {program}: {cause}")))?;
        // What it wrote to stderr could end up in a message, and may hold a secret.
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: vec![],
        })
    }
}

struct Http {
    transport: Arc<dyn Transport>,
    failures: Arc<Mutex<Vec<String>>>,
}

impl Http {
    async fn exchange(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let server = host_and_port(request.uri());
        let exchange = async {
            let sent = self.transport.send(request.map(|body| Payload::new(body, true))).await;
            let (head, body) = sent.map_err(|error| anyhow!("{}", error.summary()))?.into_parts();
            let body = Limited::new(body, LARGEST_DOCUMENT).collect().await;
            let body = body.map_err(|cause| anyhow!("the reply from {server} cannot be read: {cause}"))?;
            anyhow::Ok(Response::from_parts(head, body.to_bytes()))
        };
        let outcome = timeout(REQUEST_TIMEOUT, exchange).await;
        outcome.with_context(|| format!("{server} did not answer in {REQUEST_TIMEOUT:?}"))?
    }

    fn note(&self, failure: String) {
        let mut failures = self.failures.lock();
        if failures.len() < MOST_FAILURES_SHOWN && !failures.contains(&failure) {
            failures.push(failure);
        }
    }
}

impl HttpSend for Http {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let server = host_and_port(request.uri());
        let response = self.exchange(request).await.map_err(|cause| {
            self.note(cause.to_string());
            Error::unexpected("the request for credentials failed")
        })?;
        if !response.status().is_success() {
            let (status, codes) = (response.status().as_u16(), error_codes(response.body()));
            self.note(format!("{server} answered HTTP {status}{codes}"));
        }
        Ok(response)
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

/// OAuth's name for an error, and Entra's number. The prose beside them may echo the request, so it is not read.
fn error_codes(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_name = |name: &&str| name.len() <= 40 && name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    match (body["error"].as_str().filter(is_name), body["error_codes"][0].as_u64()) {
        (Some(name), Some(number)) => format!(" ({name}, AADSTS{number})"),
        (Some(name), None) => format!(" ({name})"),
        (None, _) => String::new(),
    }
}
