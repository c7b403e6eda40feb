//! Answers `GET /v1/models` with the routes that have exact names, and the models of the route `"*"`.

use bytes::Bytes;

use super::table::Table;
use crate::ErrorKind;
use crate::provider::endpoint::{Purpose, after_version};
use crate::provider::model_list::with_models;
use crate::router::dispatch::{ProviderResponse, RouteFailure};
use crate::router::upstream::attempt::LARGEST_REPLY;
use crate::router::upstream::document::DocumentReader;
use crate::router::{ParsedRequest, RequestRecord, Router};

impl Table {
    /// Whether the request is for the first page of the list, and the provider's own list would not do.
    #[inline]
    pub(crate) fn has_own_model_list(&self, parsed: &ParsedRequest) -> bool {
        let turns_page =
            |pair: &str| ["after_id=", "before_id=", "pageToken="].iter().any(|name| pair.starts_with(name));
        parsed.endpoint.purpose == Purpose::ListModels
            && after_version(parsed.uri.path().trim_end_matches('/')) == "models"
            && !parsed.uri.query().unwrap_or_default().split('&').any(turns_page)
            && self.routes.all.iter().any(|route| !route.is_pattern())
    }
}

impl Router {
    pub(crate) async fn list_models(
        &self,
        mut parsed: Box<ParsedRequest>,
        record: &mut RequestRecord,
    ) -> Result<ProviderResponse, RouteFailure> {
        let (dialect, client) = (parsed.endpoint.dialect, parsed.context.client.clone());
        let (mut deployment, mut theirs) = ("".into(), Bytes::new());
        if self.table.routes.named("*").is_some() && parsed.route(&self.table, record).is_ok() {
            parsed.options.has_planned_answer = true;
            match self.answer(parsed).await {
                Ok(ProviderResponse { head, body }) => {
                    (deployment, theirs) =
                        (head.deployment, DocumentReader::new(body, LARGEST_REPLY).whole().await?);
                }
                // Callers list the models to test their key.
                Err(failure) if failure.error.kind() == ErrorKind::Auth => return Err(failure),
                // The routes may work although this provider is down, or has no list.
                Err(_) => {}
            }
        }
        let names =
            self.table.routes.all.iter().filter(|route| !route.is_pattern()).map(|route| &*route.name);
        let allowed = names.filter(|name| client.as_ref().is_none_or(|client| client.may_use(name)));
        Ok(ProviderResponse::of_our_own(deployment, with_models(dialect, &theirs, allowed)))
    }
}
