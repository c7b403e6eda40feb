//! Answers `GET /v1/models` and `GET /v1/models/NAME` with the routes that have exact names, and the models of the route `"*"`.

use bytes::Bytes;

use super::table::Table;
use crate::answer::{ProviderResponse, RouteFailure};
use crate::upstream::document::DocumentReader;
use crate::{ParsedRequest, RequestRecord, Router};
use evenkeel_core::ErrorKind;
use evenkeel_providers::endpoint::{Purpose, after_version};
use evenkeel_providers::model_list::{entry, with_models};

/// The name in `GET /v1/models/NAME`.
pub(super) fn model_looked_up(parsed: &ParsedRequest) -> Option<&str> {
    let path = (parsed.endpoint.purpose == Purpose::ListModels).then(|| parsed.uri.path())?;
    after_version(path).strip_prefix("models/").filter(|name| !name.is_empty())
}

impl Table {
    /// The route with an exact name that the request looks up, if it does.
    fn route_looked_up(&self, parsed: &ParsedRequest) -> Option<&str> {
        let route = &self.routes.all[self.routes.serving(model_looked_up(parsed)?)?];
        (!route.is_pattern()).then_some(&*route.name)
    }

    /// Whether the request is for the first page of the list or for a route, and the provider's own answer may not do.
    #[inline]
    pub(crate) fn has_own_model_list(&self, parsed: &ParsedRequest) -> bool {
        let turns_page =
            |pair: &str| ["after_id=", "before_id=", "pageToken="].iter().any(|name| pair.starts_with(name));
        let is_first_page = || {
            after_version(parsed.uri.path().trim_end_matches('/')) == "models"
                && !parsed.uri.query().unwrap_or_default().split('&').any(turns_page)
                && self.routes.all.iter().any(|route| !route.is_pattern())
        };
        parsed.endpoint.purpose == Purpose::ListModels
            && (is_first_page() || self.route_looked_up(parsed).is_some())
    }
}

impl Router {
    pub(crate) async fn list_models(
        &self,
        mut parsed: Box<ParsedRequest>,
        record: &mut RequestRecord,
    ) -> Result<ProviderResponse, RouteFailure> {
        let (dialect, client) = (parsed.endpoint.dialect, parsed.context.client.clone());
        if let Some(name) = self.table.route_looked_up(&parsed) {
            parsed.route(&self.table, record)?;
            parsed.options.fails_fast = true;
            return match self.answer(parsed).await {
                // The name may be an alias, which no provider knows.
                Err(failure) if failure.error.kind() != ErrorKind::Auth => {
                    Ok(ProviderResponse::of_our_own("".into(), entry(dialect, name).to_string()))
                }
                theirs => theirs,
            };
        }
        let (mut deployment, mut theirs) = ("".into(), Bytes::new());
        if self.table.routes.named("*").is_some() && parsed.route(&self.table, record).is_ok() {
            parsed.options.fails_fast = true;
            let answer = match self.table.guards_answer(&parsed) {
                true => self.answer_about_stored(parsed).await,
                false => self.answer(parsed).await,
            };
            match answer {
                Ok(ProviderResponse { head, body }) => {
                    deployment = head.deployment;
                    theirs = DocumentReader::of_reply(body, &self.table.resources).whole().await?;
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
