//! A gateway that signs in to a cloud. Its environment is empty but for an application whose authority is on loopback.

use crate::config::refusal;
use crate::process::Gateway;
use crate::provider::{ANSWER, Provider};

const SECRET: &str = "made-up-secret";

async fn start(entra: &Provider, azure: &Provider, rest: &str) -> Gateway {
    let env = [
        ("AZURE_AUTHORITY_HOST", &*entra.url),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &*entra.url),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_CLIENT_SECRET", SECRET),
    ];
    Gateway::start(&format!("{}cloud = 'azure'\n{rest}", azure.deployment("azure")), &env).await
}

#[tokio::test]
async fn a_token_survives_a_reload() {
    let entra = Provider::start(&[(200, r#"{"access_token":"made-up","expires_in":3600}"#)]).await;
    let azure = Provider::start(&[ANSWER]).await;
    let gateway = start(&entra, &azure, "").await;
    assert_eq!(gateway.chat(&[]).await.status, 200);
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    assert_eq!(gateway.chat(&[]).await.status, 200);
    assert_eq!(azure.calls()[1].headers()["authorization"], "Bearer made-up");
    assert_eq!(entra.calls().len(), 1);
}

#[tokio::test]
async fn a_deployment_that_cannot_sign_in_says_why_and_is_passed_over() {
    let refused = r#"{"error":"invalid_client","error_description":"made-up-secret is wrong"}"#;
    let entra = Provider::start(&[(401, refused)]).await;
    let (azure, backup) = (Provider::start(&[ANSWER]).await, Provider::start(&[ANSWER]).await);
    let gateway = start(&entra, &azure, &backup.deployment("backup")).await;
    assert_eq!(gateway.chat(&[]).await.header("x-evenkeel-deployment"), "backup");
    gateway.logs("answered HTTP 401 (invalid_client)").await;
    assert!(azure.calls().is_empty() && !gateway.log().contains(SECRET));
}

#[test]
fn a_bad_cloud_config_is_refused_with_its_key_and_the_fix() {
    for (rest, expected) in [
        ("cloud = 'aws'", "expected one of `bedrock`, `vertex`, `azure`"),
        ("region = 'us-east-1'", "line 3: `deployments.a.region` is only for Bedrock"),
        ("cloud = 'bedrock'\nregion = 'Ohio'", "line 4: `deployments.a.region` must be an AWS region"),
        ("cloud = 'bedrock'\ntranslate_to = 'chat'", "line 4: `deployments.a.translate_to` can be only"),
        ("cloud = 'vertex'\n[server]\nlisten = '0.0.0.0:0'", "set `client_keys_env` under [server]"),
    ] {
        let message = refusal(&format!("[deployments.a]\nbase_url = 'http://127.0.0.1:1'\n{rest}"));
        assert!(message.contains(expected), "{rest}\n{message}");
    }
}
