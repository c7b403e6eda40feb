//! The calls to one provider's Batch API. Each is made once, and has a time limit.

use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Router};
use evenkeel::{Error, ErrorKind};
use evenkeel_providers::batches::{Batch, BatchApi, api_for, read_id};
use evenkeel_router::BatchAccount;
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::time::timeout;

use crate::store::BatchTarget;

const LONGEST_DOCUMENT: usize = 16 << 20;
const PAGE: usize = 100;
/// The most pages of a list that are searched.
const MOST_PAGES: usize = 10_000;

pub(super) struct Remote {
    pub account: BatchAccount,
    pub api: &'static dyn BatchApi,
    patience: Duration,
}

impl Remote {
    /// `None` if the config no longer has the target's address.
    pub fn new(router: &Router, target: &BatchTarget, patience: Duration) -> Option<Self> {
        let account = router.batch_account(&target.deployment, &target.base_url, &target.model)?;
        Some(Self { account, api: api_for(&target.url), patience })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: Option<&str>,
        body: Payload,
    ) -> Result<Body, Error> {
        let mut head = Request::builder().method(method).uri(path);
        if let Some(content_type) = content_type {
            head = head.header("content-type", content_type);
        }
        if path.starts_with("/v1/messages") {
            head = head.header("anthropic-version", "2023-06-01");
        }
        let head = head.body(Bytes::new()).map_err(|error| Error::other(error).unsent())?;
        self.account.send(head, body).await
    }

    async fn ask(&self, method: Method, path: &str) -> Result<Value, Error> {
        let asking =
            async { document(self.send(method, path, None, Payload::new(Bytes::new(), true)).await?).await };
        within(self.patience, asking).await
    }

    /// Uploads a file or creates a batch, and gives its id. `extra_time` is for a large body.
    pub async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: Payload,
        extra_time: Duration,
    ) -> Result<String, Error> {
        let posting =
            async { document(self.send(Method::POST, path, Some(content_type), body).await?).await };
        let reply = within(self.patience + extra_time, posting).await?;
        read_id(&reply["id"]).map(Into::into).ok_or_else(unreadable)
    }

    pub async fn poll(&self, batch: &str) -> Result<Batch, Error> {
        self.api
            .read_batch(&self.ask(Method::GET, &format!("{}/{batch}", self.api.path())).await?)
            .ok_or_else(unreadable)
    }

    pub async fn cancel(&self, batch: &str) -> Result<(), Error> {
        self.ask(Method::POST, &format!("{}/{batch}/cancel", self.api.path())).await.map(drop)
    }

    /// It is no error if the thing has gone already.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        match within(self.patience, self.send(Method::DELETE, path, None, Payload::new(Bytes::new(), true)))
            .await
        {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// The id and the time of the account's newest batch.
    pub async fn newest(&self) -> Result<Option<(String, i64)>, Error> {
        let page = self.ask(Method::GET, &format!("{}?limit=1", self.api.path())).await?;
        let first = page["data"].as_array().ok_or_else(unreadable)?.first();
        Ok(first.and_then(|batch| self.api.read_batch(batch)).map(|batch| (batch.id, batch.created)))
    }

    /// The batches that were made after that one.
    pub async fn made_after(&self, newest_before: Option<&(String, i64)>) -> Result<Vec<Batch>, Error> {
        let mut batches = Vec::new();
        let take = |item: &Value| {
            let batch = self.api.read_batch(item).ok_or_else(unreadable)?;
            // That one may have been deleted.
            let is_newer =
                newest_before.is_none_or(|(id, created)| batch.id != *id && batch.created >= *created);
            batches.extend(is_newer.then_some(batch));
            Ok(is_newer)
        };
        self.list(&format!("{}?limit={PAGE}", self.api.path()), take).await?;
        Ok(batches)
    }

    /// The paths of the files with this label, for an upload whose reply never came.
    pub async fn files_labelled(&self, label: &str) -> Result<Vec<String>, Error> {
        let mut paths = Vec::new();
        if let Some(files) = self.api.files() {
            let take = |file: &Value| {
                let id = read_id(&file["id"]).filter(|_| file["filename"] == files.name(label));
                paths.extend(id.map(|id| format!("{}/{id}", files.path())));
                Ok(true)
            };
            self.list(&format!("{}?purpose=batch", files.path()), take).await?;
        }
        Ok(paths)
    }

    /// Hands over each item of a list, until `take` gives false.
    async fn list(
        &self,
        first_page: &str,
        mut take: impl FnMut(&Value) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut path = first_page.to_owned();
        for _ in 0..MOST_PAGES {
            let page = self.ask(Method::GET, &path).await?;
            let items = page["data"].as_array().ok_or_else(unreadable)?;
            for item in items {
                if !take(item)? {
                    return Ok(());
                }
            }
            if page["has_more"] != true {
                return Ok(());
            }
            let last = items.last().and_then(|item| read_id(&item["id"])).ok_or_else(unreadable)?;
            path = format!("{first_page}&{}={last}", self.api.page_parameter());
        }
        Err(unreadable())
    }

    pub async fn download(&self, path: &str) -> Result<Body, Error> {
        within(self.patience, self.send(Method::GET, path, None, Payload::new(Bytes::new(), true))).await
    }

    /// `None` at the end of the download.
    pub async fn next_piece(&self, download: &mut Body) -> Result<Option<Bytes>, Error> {
        let frame = within(self.patience, async { download.frame().await.transpose() }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, call)
        .await
        .map_err(|_| Error::new(ErrorKind::Timeout, "the provider did not answer in time"))?
}

async fn document(body: Body) -> Result<Value, Error> {
    let bytes = Limited::new(body, LONGEST_DOCUMENT).collect().await;
    let bytes =
        bytes.map_err(|cause| cause.downcast().map_or_else(|_| unreadable(), |error| *error))?.to_bytes();
    serde_json::from_slice(&bytes).map_err(|_| unreadable())
}

fn unreadable() -> Error {
    Error::new(ErrorKind::InvalidResponse, "the reply is not that of a Batch API")
}

/// Whether the provider has refused the call for a reason that will not pass.
pub(super) fn is_lasting(error: &Error) -> bool {
    error.kind() == ErrorKind::QuotaExhausted || matches!(error.status(), Some(300..=407 | 410..=428 | 501))
}
