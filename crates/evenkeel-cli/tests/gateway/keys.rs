use crate::process::Gateway;
use crate::provider::{ANSWER, NO_CREDIT, Provider, SERVER_ERROR};
use crate::wire::{CHAT, send};

const ENV: [(&str, &str); 4] =
    [("STORED", "sk-stored"), ("CLIENTS", "ck-one, ck-two"), ("ADMINS", "ak-one"), ("RUST_LOG", "trace")];
const GUARDED: &str = "[server]\nclient_keys_env = 'CLIENTS'\nadmin_keys_env = 'ADMINS'\n";

#[tokio::test]
async fn a_client_key_is_taken_from_any_dialects_place_and_goes_no_further() {
    let provider = Provider::start(&[SERVER_ERROR, ANSWER]).await;
    let gateway =
        Gateway::start(&format!("{GUARDED}{}api_key_env = 'STORED'", provider.deployment("main")), &ENV)
            .await;

    for wrong in [("authorization", "Bearer ck-on"), ("authorization", "Bearer "), ("x-api-key", "ak-one")] {
        assert_eq!(gateway.chat(&[wrong]).await.status, 401, "{wrong:?}");
    }
    let places = ["x-api-key", "x-goog-api-key", "api-key", "x-evenkeel-key"].map(|name| (name, "ck-two"));
    for right in places.into_iter().chain([("authorization", "bearer ck-one")]) {
        assert_eq!(gateway.chat(&[right]).await.status, 200, "{right:?}");
    }
    assert_eq!(send(gateway.port, "POST", "/v1/chat/completions?key=ck-one", &[], CHAT).await.status, 200);
    assert_eq!(gateway.get("/healthz", &[]).await.status, 200);

    for call in provider.calls() {
        assert_eq!(call.headers()["authorization"], "Bearer sk-stored");
        assert!(!format!("{call:?}").contains("ck-"), "{call:?}");
    }
    let log = gateway.log();
    assert!(log.contains("attempt 1 of 8 failed: server_error (HTTP 500); retrying in"), "{log}");
    assert!(!["sk-stored", "ck-", "private prompt"].iter().any(|secret| log.contains(secret)), "{log}");
}

#[tokio::test]
async fn where_keys_are_forwarded_the_client_key_has_its_own_header() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway =
        Gateway::start(&format!("{GUARDED}{}forward_key = true", provider.deployment("main")), &ENV).await;

    let refused = gateway.chat(&[("authorization", "Bearer ck-one")]).await;
    assert!(refused.status == 401 && refused.body.contains("x-evenkeel-key"), "{refused:?}");
    assert_eq!(
        gateway.chat(&[("authorization", "Bearer sk-own"), ("x-evenkeel-key", "ck-one")]).await.status,
        200
    );

    let [call] = &provider.calls()[..] else { panic!("one call was expected") };
    assert_eq!(call.headers()["authorization"], "Bearer sk-own");
    assert!(!call.headers().contains_key("x-evenkeel-key"));
}

#[tokio::test]
async fn a_web_page_cannot_use_an_unguarded_gateway() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    for foreign in [("origin", "https://site.example"), ("origin", "null"), ("host", "site.example:8080")] {
        assert_eq!(gateway.chat(&[foreign]).await.status, 403, "{foreign:?}");
    }
    assert_eq!(gateway.chat(&[("origin", "http://localhost:3000")]).await.status, 200);
    assert_eq!(provider.calls().len(), 1);
}

#[tokio::test]
async fn only_an_admin_holds_a_deployment_and_puts_it_back() {
    let (main, spare) = (Provider::start(&[NO_CREDIT, ANSWER]).await, Provider::start(&[ANSWER]).await);
    let config = format!("{GUARDED}{}{}", main.deployment("'the main'"), spare.deployment("spare"));
    let gateway = Gateway::start(&config, &ENV).await;
    let hold = async |method, name: &str, key| {
        let path = format!("/_evenkeel/deployments/{name}/hold");
        send(gateway.port, method, &path, &[("x-evenkeel-key", key)], "").await.status
    };
    let answerer =
        async || gateway.chat(&[("x-api-key", "ck-one")]).await.header("x-evenkeel-deployment").to_owned();

    assert_eq!(hold("POST", "the%20main", "ck-one").await, 401);
    assert_eq!(hold("POST", "other", "ak-one").await, 404);
    assert_eq!(hold("POST", "the%20main", "ak-one").await, 200);
    assert_eq!((answerer().await.as_str(), main.calls().len()), ("spare", 0));
    assert_eq!(hold("DELETE", "the%20main", "ak-one").await, 200);
    assert_eq!((answerer().await.as_str(), main.calls().len()), ("spare", 1));
    // Putting it back also ends its parking, as an operator wants after paying the bill.
    assert_eq!(hold("DELETE", "the%20main", "ak-one").await, 200);
    assert_eq!(answerer().await, "the main");

    let unguarded = Gateway::start(&main.deployment("main"), &[]).await;
    assert_eq!(send(unguarded.port, "POST", "/_evenkeel/deployments/main/hold", &[], "").await.status, 403);
}

#[tokio::test]
async fn with_no_client_keys_a_relayed_caller_gets_no_stored_key_and_no_list_of_requests() {
    let (stored, own) = (Provider::start(&[ANSWER]).await, Provider::start(&[ANSWER]).await);
    let config =
        format!("server.admin_keys_env = 'ADMINS'\n{}api_key_env = 'STORED'\n", stored.deployment("stored"));
    let only_stored = Gateway::start(&config, &ENV).await;
    let both = Gateway::start(&format!("{config}{}forward_key = true", own.deployment("own")), &ENV).await;
    for name in ["forwarded", "x-forwarded-for", "x-real-ip", "via", "cf-connecting-ip"] {
        let relayed = [(name, "192.0.2.7"), ("x-request-id", "order-17")];
        assert_eq!(only_stored.chat(&relayed).await.status, 403, "{name}");
        let reply = both.chat(&relayed).await;
        assert_eq!(reply.header("x-evenkeel-deployment"), "own");
        let ours = format!("/{}", reply.header("x-evenkeel-request-id"));
        for (rest, key, status) in
            [("", "", 401), ("/order-17", "", 401), (&ours, "", 200), ("", "ak-one", 200)]
        {
            let headers = [relayed[0], ("x-evenkeel-key", key)];
            assert_eq!(
                both.get(&format!("/_evenkeel/requests{rest}"), &headers).await.status,
                status,
                "{rest}"
            );
        }
    }
    assert!(stored.calls().is_empty());
}

#[tokio::test]
async fn a_stored_key_is_the_operators_under_a_project_header() {
    let (revoked, spare) = (Provider::start(&[(401, "{}")]).await, Provider::start(&[ANSWER]).await);
    let config =
        format!("{}api_key_env = 'STORED'\n{}", revoked.deployment("main"), spare.deployment("spare"));
    let gateway = Gateway::start(&config, &ENV).await;
    for _ in 0..40 {
        assert_eq!(gateway.chat(&[("openai-project", "proj_1")]).await.status, 200);
    }
    assert!(revoked.calls().len() <= 20);
    let status = gateway.get("/_evenkeel/status", &[]).await.json();
    assert_eq!(status["deployments"][0]["troubled"][0]["forwarded_key"], false);
}
