//! Stands in for `translation.rs` when the `translate` feature is off. No deployment can ask for translation then.

use bytes::Bytes;
use http::{HeaderMap, Uri};

use super::Upstream;
use crate::Error;
use crate::provider::request::RequestFields;
use crate::router::ParsedRequest;
use crate::router::resources::Resources;

pub(crate) enum Translation {}

pub(crate) enum StreamTranslator {}

pub(crate) fn can_translate(_: &ParsedRequest) -> bool {
    false
}

pub(crate) fn is_mark(_: &[u8]) -> bool {
    false
}

pub(crate) async fn repair(
    _: &ParsedRequest,
    _: &str,
    _: &Resources,
) -> Result<Option<(RequestFields, Bytes)>, Error> {
    Ok(None)
}

pub(crate) fn count_tokens(_: &ParsedRequest) -> Option<String> {
    None
}

impl Translation {
    pub(crate) async fn new(
        _: &Upstream,
        _: &ParsedRequest,
        _: &Resources,
    ) -> Result<(Self, Uri, Bytes), Error> {
        Err(Error::other("translation needs the `translate` feature"))
    }

    pub(crate) fn request_headers(&self, _: &HeaderMap) -> HeaderMap {
        match *self {}
    }

    pub(crate) fn label(&self, _: &mut HeaderMap, _: &'static str) {}

    pub(crate) async fn reply(&self, _: Bytes, _: &Resources) -> Result<Bytes, Error> {
        match *self {}
    }

    pub(crate) fn stream(&self) -> Box<StreamTranslator> {
        match *self {}
    }

    pub(crate) fn error(&self, _: Error) -> Error {
        match *self {}
    }
}

impl StreamTranslator {
    pub(crate) fn content_type(&self) -> &'static str {
        match *self {}
    }

    pub(crate) fn kept(&self) -> usize {
        match *self {}
    }

    pub(crate) fn keep_alive(&self) -> &'static str {
        match *self {}
    }

    pub(crate) fn push(&mut self, _: &[u8], _: &mut String) -> Result<(), Error> {
        match *self {}
    }

    pub(crate) fn finish(&mut self, _: &mut String) -> Result<(), Error> {
        match *self {}
    }
}
