//! The error codes and types that the official SDKs of OpenAI, Anthropic and Google declare for model calls.
//!
//! To add one, put it in its kind's row, spelt as the SDK spells it. Case does not matter. Codes of the providers'
//! administration APIs are left out: they come with a type and a status that say enough.

use crate::ErrorKind::{self, *};

/// Each kind with its codes, which are separated by spaces.
pub(super) type Codes = &'static [(ErrorKind, &'static str)];

/// Codes that name one cause, and so decide whatever the status and the message are.
#[rustfmt::skip]
pub(super) const EXACT: Codes = &[
    // OpenAI: `ResponseError` and `SessionTurnError`.
    (InvalidRequest, "invalid_image invalid_image_format invalid_base64_image invalid_image_url invalid_image_mode
        image_too_small image_parse_error unsupported_image_media_type empty_image_file failed_to_download_image
        image_file_not_found unsupported_file invalid_file executor_version_incompatible active_turn_not_steerable"),
    (RequestTooLarge, "image_too_large image_file_too_large"),
    (ContextLength, "context_length_exceeded"),
    (ContentFiltered, "bio_policy cyber_policy misalignment_policy_violation image_content_policy_violation"),
    (Auth, "data_residency_mismatch invalid_grant invalid_subject_token"),
    (QuotaExhausted, "usage_limit_exceeded project_spend_limit_exceeded organization_spend_limit_exceeded
        organization_usage_limit_exceeded billing_not_active credit_balance_exhausted"),
    (Overloaded, "flex_unavailable server_overloaded"),
    (Timeout, "vector_store_timeout"),

    // Anthropic: the `error_code` in an error's details. A full file store or a spent session stops no other call.
    (InvalidRequest, "media_download_failed media_processing_failed file_expired file_not_downloadable
        compaction_block_ambiguous compaction_block_misplaced compaction_content_mismatch compaction_incomplete_turn
        compaction_nothing_to_summarize compaction_signature_invalid thread_already_continued thread_not_found
        thread_continue_in_flight thread_fingerprint_mismatch thread_unsupported_request inference_geo_required
        request_body_encoding_invalid request_body_encoding_unsupported unsupported_charset user_profile_required
        user_profile_not_found linked_billing_required claude_code_version_too_old storage_quota_exceeded
        session_budget_exceeded"),
    (RequestTooLarge, "request_too_large request_body_too_large_after_decoding request_json_values_limit_exceeded
        document_text_limit_exceeded image_dimensions_too_large available_tools_limit_exceeded"),
    (Auth, "organization_on_hold organization_media_urls_disabled organization_url_fetch_disabled
        organization_type_not_supported organization_not_enrolled_in_beta region_not_supported ip_not_in_allowed_range
        cmek_key_disabled cmek_key_network_blocked cmek_not_approved claude_code_key_creator_not_member
        sandbox_egress_restricted skill_read_blocked_undecryptable user_profile_billing_not_authorized
        user_profile_not_billable"),
    (QuotaExhausted, "billing_error enforced_spend_limit_reached contract_spend_limit_reached
        linked_organization_spend_limit_reached linked_organization_billing_unavailable"),
    (RateLimited, "ramp_limit_exceeded schema_compilation_rate_limit_exceeded"),
    (ServerError, "compaction_unavailable cmek_context_unavailable cmek_key_unreachable storage_not_ready"),
    (Timeout, "request_body_timeout"),

    // Google: any `BlockedReason`, for which `envelope` gives this one code.
    (ContentFiltered, "blocked_prompt"),
];

/// Types that cover many causes. One stands in for the status, once the message has been read and says no more.
#[rustfmt::skip]
pub(super) const BROAD: Codes = &[
    // OpenAI.
    (InvalidRequest, "invalid_request invalid_prompt invalid_input max_output_tokens resource_not_found"),
    (RateLimited, "rate_limit_exceeded"),
    (Timeout, "request_timeout"),
    (ServerError, "server_error internal_error connection_failed sandbox_error"),

    // Anthropic: `ErrorType`.
    (InvalidRequest, "invalid_request_error not_found_error conflict_error memory_path_conflict_error
        memory_precondition_failed_error"),
    (Auth, "authentication_error permission_error"),
    (RateLimited, "rate_limit_error"),
    (Overloaded, "overloaded_error"),
    (Timeout, "timeout_error"),
    (ServerError, "api_error"),

    // Google: an `APIError`'s `status`, which is a `google.rpc.Code`.
    (InvalidRequest, "invalid_argument failed_precondition out_of_range not_found already_exists unimplemented"),
    (Auth, "unauthenticated permission_denied"),
    (RateLimited, "resource_exhausted"),
    (Overloaded, "unavailable"),
    (Timeout, "deadline_exceeded cancelled"),
    (ServerError, "internal unknown aborted data_loss"),
];

/// The kind of the innermost of a reply's codes that the table has. Those outside it are a gateway's, or vaguer.
pub(super) fn kind_of(codes: &[String], table: Codes) -> Option<ErrorKind> {
    codes.iter().rev().find_map(|code| {
        let has_it = |known: &str| known.split_whitespace().any(|known| known.eq_ignore_ascii_case(code));
        table.iter().find(|(_, known)| has_it(known)).map(|&(kind, _)| kind)
    })
}
