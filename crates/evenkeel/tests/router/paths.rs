//! What a provider is sent: the address, the key and the headers.

use evenkeel::router::Deployment;
use http::Request;

use crate::grammar::ALL;
use crate::script::*;
use crate::support::*;

async fn sent(deployment: Deployment, request: Request<bytes::Bytes>) -> Result<Call, u16> {
    let providers = Providers::deciding(|_| ok());
    let got = ask(&over([deployment]).build(providers.clone()).unwrap(), request).await;
    providers.calls().pop().ok_or(got.status)
}

#[tokio::test(start_paused = true)]
async fn a_path_is_joined_as_the_providers_own_sdk_would() {
    let azure = "/openai/deployments/d/chat/completions?api-version=1";
    for (base, path, expected) in [
        ("http://a/v1", "/v1/chat/completions?x=1", "http://a/v1/chat/completions?x=1"),
        ("http://a/v1/", "/chat/completions", "http://a/v1/chat/completions"),
        ("http://a", "/v1/chat/completions", "http://a/v1/chat/completions"),
        ("http://a/v1beta/openai", "/v1/chat/completions", "http://a/v1beta/openai/chat/completions"),
        ("http://a/anthropic", "/v1/messages", "http://a/anthropic/v1/messages"),
        ("http://a/v1", "/v1/messages", "http://a/v1/messages"),
        (
            "http://a/v1beta",
            "/v1beta/models/m:generateContent?key=k",
            "http://a/v1beta/models/m:generateContent",
        ),
        ("http://a/v1", "/openai/responses?api-version=1", "http://a/v1/responses"),
        ("http://a/v1", "/openai/v1/embeddings", "http://a/v1/embeddings"),
        ("http://a/openai/v1", "/openai/v1/embeddings", "http://a/openai/v1/embeddings"),
        ("http://a/v1beta/openai", "/openai/v1/embeddings", "http://a/v1beta/openai/embeddings"),
        ("http://a/openai", "/openai/v1/embeddings", "http://a/openai/v1/embeddings"),
        ("http://a", "/openai/responses?api-version=1", "http://a/openai/responses?api-version=1"),
        ("http://a/v1/team", "/openai/embeddings", "http://a/v1/team/openai/embeddings"),
        ("http://a/v1", azure, "http://a/v1/chat/completions"),
        ("http://a/v1", "http://elsewhere/v1/embeddings", "http://a/v1/embeddings"),
    ] {
        let call = sent(Deployment::new(base, policy("a")), post(path, r#"{"model":"m"}"#)).await.unwrap();
        assert_eq!(call.request.uri(), expected, "{base} + {path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_cannot_climb_out_of_the_base_url() {
    for path in ["/v1/../admin", "/v1/%2e%2E/admin", "/v1/..%2fadmin", "/v1/files/..%5c..%5cadmin"] {
        assert_eq!(sent(at("a"), post(path, "{}")).await.unwrap_err(), 400, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_key_goes_in_the_dialects_header_and_the_callers_does_not() {
    for (path, header, value) in [
        ("/v1/chat/completions", "authorization", "Bearer stored"),
        ("/v1/messages", "x-api-key", "stored"),
        ("/v1beta/models/m:generateContent?key=own", "x-goog-api-key", "stored"),
    ] {
        let names = [
            "authorization",
            "x-api-key",
            "api-key",
            "x-goog-api-key",
            "cookie",
            "x-evenkeel-key",
            "x-auth-token",
            "cf-access-client-secret",
            "cf-access-jwt-assertion",
            "x-forwarded-access-token",
        ];
        let request = names
            .iter()
            .fold(post(path, r#"{"model":"m"}"#), |request, name| with_header(request, name, "own"));
        let call = sent(at("a").api_key("stored"), request).await.unwrap();
        assert_eq!(call.request.headers()[header], value);
        assert!(
            !call.request.headers().values().any(|value| value == "own")
                && call.request.uri().query().is_none()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_key_is_lent_only_where_it_is_allowed() {
    let lent =
        async |path| sent(at("a").api_key("k").allow_path("/v1/files"), post(path, "{}")).await.map(drop);
    assert_eq!(lent("/v1/files/file-1").await, Ok(()));
    for path in ["/v1/filesystem", "/v1/organization/admin_api_keys", "/v1/batches?x=/chat/completions"] {
        assert_eq!(lent(path).await, Err(403), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_in_a_header_or_the_url_is_lent_no_further() {
    let in_url = evenkeel::router::Deployment::new("https://a/v1?key=k", evenkeel::Pipeline::builder("a"));
    for (deployment, expected) in [
        (at("a").header("Api-Key", "k"), Err(403)),
        (in_url, Err(403)),
        (at("a").header("x-team", "t"), Ok(())),
    ] {
        assert_eq!(sent(deployment, post("/v1/files", "{}")).await.map(drop), expected);
    }
}

// A paused clock would not wait for the thread that reads the file.
#[tokio::test]
async fn a_key_file_is_read_again_when_it_changes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}first\r\n").unwrap();
    let (router, providers) = scripted(over([at("a").api_key_file(file.path())]), &[&[ok()]]);
    for next in ["", "second\n", ""] {
        ask(&router, chat()).await;
        std::fs::write(&file, next).unwrap();
    }
    let keys: Vec<_> =
        providers.calls().iter().map(|call| call.request.headers()["authorization"].clone()).collect();
    assert_eq!(keys, ["Bearer first", "Bearer first", "Bearer second"]);
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_key_file_that_stalls_leaves_the_last_key_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    std::fs::write(&path, "first").unwrap();
    let (router, providers) = scripted(over([at("a").api_key_file(&path)]), &[&[ok()]]);
    std::fs::remove_file(&path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    for millis in [500, 0] {
        assert_eq!(ask(&router, chat()).await.took.as_millis(), millis);
    }
    assert_eq!(providers.calls()[1].request.headers()["authorization"], "Bearer first");
}

#[tokio::test(start_paused = true)]
async fn one_forwarded_keys_trouble_spares_the_others() {
    let deployments = ["a", "b"].map(|name| at(name).forward_key());
    let (router, providers) = scripted(over(deployments), &[&[no_credit(), ok()], &[ok()]]);
    for key in ["broke", "other", "broke"] {
        ask(&router, with_header(chat(), "authorization", key)).await;
    }
    assert_eq!(providers.hosts(), "abab");
}

#[tokio::test(start_paused = true)]
async fn what_only_sounds_like_a_secret_passes() {
    let request = with_header(get("/v1/files?pageToken=t&client_secret=s"), "idempotency-key", "order-17");
    let call = sent(at("a"), request).await.unwrap().request;
    assert_eq!(call.uri().query(), Some("pageToken=t"));
    assert_eq!(call.headers()["idempotency-key"], "order-17");
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_provider_quotes_reaches_no_caller() {
    let quoted = "key=the%2Fstored-key, the-header-key, the-query-key";
    let error = format!(r#"{{"error":{{"message":"suspended: {quoted}"}}}}"#);
    let cut = events([text(ALL[0].token), Piece::Wait(5), text(format!("data: {error}\n\n"))]);
    for (step, request) in [
        (reply(403, &error).header("www-authenticate", quoted), chat()),
        (reply(200, &error), chat()),
        (cut, ALL[0].request()),
        (reply(200, &error.replacen('{', r#"{"id":"r","status":"failed","#, 1)), get("/v1/responses/r")),
    ] {
        let deployment = Deployment::new("http://a/v1?key=the-query-key", policy("a"))
            .api_key("the/stored-key")
            .allow_path("/v1/responses")
            .header("helicone-auth", "Bearer the-header-key");
        let got = ask(&scripted(over([deployment]), &[&[step]]).0, request).await;
        assert!(got.body.contains("suspended: key=[redacted], [redacted], [redacted]"), "{got:?}");
        assert!(!format!("{got:?}").contains("-key"), "{got:?}");
    }
}
