//! The table that gives a failed reply its kind. The first row that fits wins.
//!
//! To teach it a new reply, record the reply in `fixtures/provider-replies.jsonl`, then add a code to
//! `codes`, a word to `topics`, a phrase to `words`, or a row here.

use std::sync::LazyLock;
use std::time::Duration;

use regex::bytes::Regex;

use super::matcher::{Evidence, Rule, look_up, regex, rule};
use super::topics::*;
use super::words::*;
use crate::ErrorKind::{self, *};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[rustfmt::skip]
pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| vec![
    rule("redirect", InvalidRequest).status_in(300..400),
    rule("no-answer", InvalidResponse).when(|reply| !reply.is_error),
    look_up("exact-code", |reply| reply.exact_kind),

    // Throttles dressed as bills: OpenRouter's 402 for calls in flight, and Alibaba's copy of OpenAI's wording.
    rule("in-flight-budget", RateLimited).code(&["in flight"]),
    rule("token-rate-link", RateLimited).says(&["error code#token limit"]).unless(&[r"\bfree\b"]),

    // Structured fields that leave no doubt, whatever the status.
    rule("money-code", QuotaExhausted).code(MONEY_CODES),
    rule("context-code", ContextLength).code(CONTEXT_CODES),
    rule("policy-code", ContentFiltered).code(POLICY_CODES),
    rule("model-code", ModelNotFound).code(NO_SUCH_MODEL_CODES),
    rule("payment-required", QuotaExhausted).status(&[402]),

    // Mistakes in the request whose words would mislead the rows below.
    rule("bad-link", InvalidRequest).status(&[400, 422]).says(BAD_LINK),
    rule("bad-schema", InvalidRequest).status(&[400, 422]).says(&["^invalid schema for"]),
    rule("list-too-long", InvalidRequest).says(&["array above max length|array too long"]).unless(&[r"^invalid (input|messages):"]),
    rule("field-too-long", InvalidRequest).code(&["above max length"]).unless(&[r"content:|input:"]),
    rule("output-cap", InvalidRequest).status(&[400, 422]).says(OUTPUT_CAP).unless(THE_INPUT),

    // Limits that no wait will get past.
    rule("limit-of-zero", QuotaExhausted).status(&[403, 429]).says(&[r"\blimit(:| of)? 0(,|\.?$)"]),
    rule("larger-than-limit", RequestTooLarge).when(asks_for_more_than_the_limit),

    // The period tells "slow down" from "come back tomorrow". It goes before money, as throttles advertise plans.
    rule("long-period-code", QuotaExhausted).code(LONG_PERIOD),
    rule("short-period", RateLimited).unless_status(&[400, 401, 413, 422]).says(A_LIMIT).says_before(SHORT_PERIOD, LONG_PERIOD),
    rule("long-period", QuotaExhausted).says(A_LIMIT).says(LONG_PERIOD),
    rule("money", QuotaExhausted).says(MONEY),

    // Faults of the request or the account, which come under almost any status.
    rule("context", ContextLength).unless_status(&[429]).says(CONTEXT),
    rule("too-large", RequestTooLarge).says(TOO_LARGE),
    rule("shut-out", Auth).says(SHUT_OUT).unless(SLOW_DOWN),
    rule("policy", ContentFiltered).unless_status(&[401, 429]).says(POLICY),
    rule("bad-key", Auth).unless_status(&[429]).says(BAD_KEY),
    rule("no-such-model", ModelNotFound).unless_status(&[401, 429]).says(NO_SUCH_MODEL),
    rule("wrong-kind-of-model", ModelNotFound).status(&[400, 404, 422]).says(WRONG_KIND_OF_MODEL).unless(A_SETTING),
    rule("wrong-path", InvalidRequest).says(&["unexpected endpoint|invalid url|unknown (request )?url"]),
    rule("missing-model", ModelNotFound).status(&[404, 410]).says(SERVES_A_MODEL),

    // Limits that name no period, from the plainest words to the vaguest.
    rule("out-of-service", Overloaded).status(&[400]).says(OUT_OF_SERVICE),
    rule("capacity", Overloaded).unless_status(&[400, 401, 403, 404, 422]).says(CAPACITY).unless(&["your capacity"]),
    rule("limit-with-wait", RateLimited).status(&[429]).when(names_a_wait),
    rule("quota-with-wait", RateLimited).status(&[200, 403]).says(A_LIMIT).when(names_a_wait),
    rule("allowance", QuotaExhausted).says(ALLOWANCE_SPENT),
    rule("slow-down", RateLimited).unless_status(&[401, 422]).says(SLOW_DOWN),
    rule("resource-exhausted", RateLimited).code(&["resource exhausted"]),
    rule("quota", QuotaExhausted).says(QUOTA_SPENT),
    rule("pay-up", QuotaExhausted).status(&[200, 400, 403, 429]).says(PAY_UP),

    // No known phrase fits, so each sentence is read for its subject and what it says of that. A reply
    // that names a setting may be quoting it, and a tool called `get_balance` must not park a deployment.
    rule("about-funds", QuotaExhausted).pairs(&[THE_FUNDS, RUN_OUT]).unless(A_SETTING),
    rule("about-key", Auth).pairs(&[THE_KEY, NOT_VALID]).unless(A_SETTING),
    rule("about-access", Auth).pairs(&[THE_CALLER, NOT_ALLOWED]).unless(TRY_LATER),
    rule("about-load", RequestTooLarge).unless_status(&[429]).pairs(&[THE_LOAD, TOO_MUCH]).unless(A_RANGE),
    rule("about-length", ContextLength).unless_status(&[429]).pairs(&[THE_TEXT, THE_TOKENS, TOO_MUCH]).unless(A_RANGE),
    rule("too-many-tokens", ContextLength).status(&[400, 413, 422]).says(&[r"too many tokens|tokens? limit (\w+ )?exceeded"]).unless(A_RANGE),
    rule("about-content", ContentFiltered).unless_status(&[401, 429]).pairs(&[THE_CONTENT, FORBIDDEN_CONTENT]),
    rule("about-backend", ServerError).status(&[400, 404, 422, 500]).pairs(&[THE_BACKEND, BROKE]).unless(A_SETTING),
    rule("about-model", ModelNotFound).status(&[200, 400, 403, 404, 410, 422, 500]).pairs(&[THE_MODEL, NOT_SERVED]).unless(A_SETTING).unless(TRY_LATER),

    rule("generation-failed", ServerError).says(GENERATION_FAILED),
    rule("timed-out", Timeout).status(&[200, 500]).says(&["timed out|timeout|deadline (exceeded|expired)|超时"]),
    rule("about-setting", InvalidRequest).status(&[200, 500]).pairs(&[A_SETTING, IS_WRONG]).unless(TRY_LATER).unless(THE_OUTPUT),
    rule("try-later", ServerError).status(&[400]).says(TRY_LATER).unless(A_SETTING),

    // A 200 or a 500 says nothing of the cause, so the error's type stands in for the status.
    look_up("broad-code", |reply| reply.broad_kind).status(&[200, 500]).when(|reply| !reply.should_retry),
    rule("permission-code", Auth).status(&[200]).code(&["permission|forbidden|access denied"]),
    rule("unavailable-code", Overloaded).status(&[200]).code(&["unavailable"]),
    rule("request-code", InvalidRequest).status(&[200]).code(BAD_REQUEST_CODES),

    // Nothing in the body decided, so the status does.
    rule("status-429", RateLimited).status(&[429]),
    rule("status-auth", Auth).status(&[401, 403, 407]),
    rule("status-413", RequestTooLarge).status(&[413]),
    rule("status-timeout", Timeout).status(&[408, 499, 504, 522, 524]),
    rule("status-overloaded", Overloaded).status(&[498, 503, 529]),
    rule("told-to-retry", ServerError).when(|reply| reply.should_retry),
    rule("status-transient", ServerError).status(&[409, 424, 425]),
    rule("status-4xx", InvalidRequest).status_in(400..500),
]);

/// The name and kind of the first row that fits.
pub(super) fn first_match(reply: &Evidence) -> (&'static str, ErrorKind) {
    match RULES.iter().find_map(|rule| Some((rule.name, rule.judge(reply)?))) {
        Some((_, RateLimited)) if reply.wait >= Some(HOUR) => ("long-wait", QuotaExhausted),
        Some(found) => found,
        None => ("anything-else", ServerError),
    }
}

fn names_a_wait(reply: &Evidence) -> bool {
    reply.wait.is_some()
}

/// "Limit 7000, Used 0, Requested ~12903" cannot pass however long the caller waits.
fn asks_for_more_than_the_limit(reply: &Evidence) -> bool {
    static FIGURES: LazyLock<Regex> = LazyLock::new(|| regex(r"\blimit:? (\d+),.* requested:? ~?(\d+)"));
    FIGURES.captures(reply.text.as_bytes()).is_some_and(|figures| {
        let [limit, requested] =
            figures.extract().1.map(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
        limit.is_some() && requested > limit
    })
}
