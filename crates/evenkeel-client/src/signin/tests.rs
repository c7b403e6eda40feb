//! Sign-in on a paused clock. The environment is made up, and the transport is a stand-in that opens no socket and
//! refuses any host but loopback, so no test can reach a real metadata service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use evenkeel_router::{Cloud, SignIn};
use futures_util::future::join_all;
use http::{HeaderMap, Request, Response};
use parking_lot::Mutex;
use reqsign_core::StaticEnv;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Signer, aws, azure, context};

const LOOPBACK: &str = "http://127.0.0.1:1";
const SECRET: &str = "made~up&secret=1";
const APPLICATION: [(&str, &str); 3] =
    [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "client"), ("AZURE_CLIENT_SECRET", SECRET)];
const AWS_KEYS: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "MADEUP"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_SESSION_TOKEN", "session")];

/// Answers with a status and a body after a delay. `NUMBER` in the body becomes the count of requests.
struct Server {
    reply: Mutex<(u16, Value, Duration)>,
    seen: Mutex<Vec<Request<Bytes>>>,
}

impl Server {
    fn new(body: Value) -> Arc<Self> {
        Arc::new(Self { reply: Mutex::new((200, body, Duration::ZERO)), seen: Mutex::default() })
    }

    fn calls(&self) -> usize {
        self.seen.lock().len()
    }

    fn last(&self) -> Request<Bytes> {
        self.seen.lock().last().unwrap().clone()
    }

    fn last_form(&self) -> HashMap<String, String> {
        form_urlencoded::parse(self.last().body()).into_owned().collect()
    }
}

impl Transport for Server {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(async move {
            assert_eq!(request.uri().host(), Some("127.0.0.1"), "only loopback may be asked");
            self.seen.lock().push(request.map(Payload::into_bytes));
            let (status, body, delay) = self.reply.lock().clone();
            let body = body.to_string().replace("NUMBER", &self.calls().to_string());
            sleep(delay).await;
            Ok(Response::builder().status(status).body(Body::from(body)).unwrap())
        })
    }
}

struct Bench {
    cloud: Cloud,
    signer: Signer,
    issuer: Arc<Server>,
    provider: Arc<Server>,
}

/// `variables`, over a loopback address for every source.
fn env(variables: &[(&str, &str)]) -> StaticEnv {
    let sealed = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", LOOPBACK),
        ("AWS_ENDPOINT_URL", LOOPBACK),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("AZURE_AUTHORITY_HOST", LOOPBACK),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", LOOPBACK),
    ];
    let envs = sealed.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())).collect();
    StaticEnv { home_dir: None, envs }
}

impl Bench {
    fn new(cloud: Cloud, variables: &[(&str, &str)]) -> Self {
        let issuer = Server::new(json!({"access_token": "token-NUMBER", "expires_in": 3600}));
        Self { cloud, signer: Signer::new(env(variables)), issuer, provider: Server::new(json!({})) }
    }

    /// The headers that the provider was sent.
    async fn call_with(&self, request: http::request::Builder) -> Result<HeaderMap, Error> {
        let sign_in = SignIn { cloud: self.cloud, region: Some("eu-west-3".into()) };
        let request = request.method("POST").uri(format!("{LOOPBACK}/model/a:0%2Fb/invoke"));
        let request = request.body(Payload::new("{}".into(), true)).unwrap();
        self.signer.send(sign_in, request, &*self.provider, self.issuer.clone()).await?;
        Ok(self.provider.last().headers().clone())
    }

    async fn authorization(&self) -> String {
        let headers = self.call_with(Request::builder()).await.unwrap();
        assert!(headers["authorization"].is_sensitive());
        headers["authorization"].to_str().unwrap().into()
    }

    async fn failure(&self) -> String {
        let error = self.call_with(Request::builder()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Auth && error.is_unsent(), "{error:?}");
        assert!(!error.message().contains(SECRET), "{error}");
        error.message().into()
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn file(text: &str) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    let path = file.path().to_str().unwrap().to_owned();
    (file, path)
}

#[tokio::test(start_paused = true)]
async fn one_token_serves_a_burst_and_is_renewed_without_holding_calls_up() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    bench.issuer.reply.lock().2 = secs(2);
    assert_eq!(join_all((0..20).map(|_| bench.authorization())).await, ["Bearer token-1"; 20]);

    sleep(secs(1801)).await;
    let start = Instant::now();
    assert_eq!(join_all((0..20).map(|_| bench.authorization())).await, ["Bearer token-1"; 20]);
    assert!(start.elapsed() < secs(1));
    sleep(secs(3)).await;
    assert_eq!((&*bench.authorization().await, bench.issuer.calls()), ("Bearer token-2", 2));
}

#[tokio::test(start_paused = true)]
async fn a_token_outlasts_a_failed_renewal_but_not_its_expiry() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    bench.authorization().await;
    bench.issuer.reply.lock().0 = 500;
    for _ in 0..2 {
        sleep(secs(1000)).await;
        assert_eq!(bench.authorization().await, "Bearer token-1");
    }
    sleep(secs(1590)).await;
    assert!(bench.failure().await.contains("HTTP 500"));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_explained_without_secrets_and_the_server_is_not_hammered() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    let good = bench.issuer.reply.lock().clone();
    let refusal = json!({"error": "invalid_client", "error_codes": [7000215], "error_description": SECRET});
    *bench.issuer.reply.lock() = (401, refusal, Duration::ZERO);
    for _ in 0..600 {
        assert!(
            bench.failure().await.ends_with("127.0.0.1:1 answered HTTP 401 (invalid_client, AADSTS7000215)")
        );
        sleep(Duration::from_millis(100)).await;
    }
    assert_eq!((bench.issuer.calls(), bench.provider.calls()), (6, 0));
    *bench.issuer.reply.lock() = good;
    sleep(secs(30)).await;
    assert_eq!(bench.authorization().await, "Bearer token-7");
}

#[tokio::test(start_paused = true)]
async fn a_silent_token_server_holds_up_only_the_first_calls() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    bench.issuer.reply.lock().2 = secs(3600);
    let start = Instant::now();
    for _ in 0..3 {
        assert!(bench.failure().await.contains("has answered yet"));
    }
    assert_eq!(start.elapsed().as_secs(), 5);
    sleep(Duration::from_millis(5500)).await;
    assert!(bench.failure().await.contains("did not answer in 10s"));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_the_cloud_refuses_is_replaced() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    bench.provider.reply.lock().0 = 401;
    for _ in 0..45 {
        bench.authorization().await;
        sleep(secs(1)).await;
    }
    assert_eq!((&*bench.authorization().await, bench.issuer.calls()), ("Bearer token-2", 2));
}

#[tokio::test]
async fn an_azure_application_proves_itself_by_a_secret_or_a_federated_token() {
    let bench = Bench::new(Cloud::Azure, &APPLICATION);
    bench.authorization().await;
    assert_eq!(bench.issuer.last().uri().path(), "/tenant/oauth2/v2.0/token");
    let form = bench.issuer.last_form();
    assert_eq!((&*form["client_id"], &*form["client_secret"]), ("client", SECRET));
    assert_eq!(form["scope"], "https://cognitiveservices.azure.com/.default");

    let (_file, path) = file("assertion\n");
    let bench =
        Bench::new(Cloud::Azure, &[APPLICATION[0], APPLICATION[1], ("AZURE_FEDERATED_TOKEN_FILE", &path)]);
    bench.authorization().await;
    assert_eq!(bench.issuer.last_form()["client_assertion"], "assertion");
}

#[tokio::test]
async fn a_managed_identity_is_asked_in_its_hosts_way() {
    let app_service = [("IDENTITY_ENDPOINT", "http://127.0.0.1:1/id"), ("IDENTITY_HEADER", "h")];
    let service_fabric = [app_service[0], app_service[1], ("IDENTITY_SERVER_THUMBPRINT", "ab")];
    let machine_learning = [("MSI_ENDPOINT", "http://127.0.0.1:1/msi"), ("MSI_SECRET", "s")];
    let (on, within) = (("expires_on", "4102444800"), ("expires_in", "3600"));
    for (variables, start, header, end, expiry) in [
        (&app_service[..], "GET /id?api-version=2019-08-01", "x-identity-header", "&client_id=client", on),
        (&service_fabric, "GET /id?api-version=2019-07-01-preview", "secret", "", on),
        (&machine_learning, "GET /msi?api-version=2017-09-01", "secret", "&clientid=client", on),
        (&machine_learning[..1], "POST /msiresource=", "metadata", "", within),
        (&[], "GET /metadata/identity/oauth2/token?", "metadata", "&client_id=client", within),
    ] {
        let bench = Bench::new(Cloud::Azure, &[variables, &APPLICATION[1..2]].concat());
        bench.issuer.reply.lock().1 = json!({"access_token": "t", expiry.0: expiry.1});
        assert_eq!(bench.authorization().await, "Bearer t");
        let asked = bench.issuer.last();
        let (target, body) = (asked.uri().path_and_query().unwrap(), String::from_utf8_lossy(asked.body()));
        let sent = format!("{} {target}{body}", asked.method());
        assert!(
            sent.starts_with(start) && sent.ends_with(&format!("cognitiveservices.azure.com{end}")),
            "{sent}"
        );
        assert!(asked.headers().contains_key(header), "{sent}");
    }
}

/// Azure Arc's agent, and the one file that it wants shown.
#[derive(Debug)]
struct ArcAgent;

impl reqsign_core::FileRead for ArcAgent {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        assert_eq!(path, "/var/opt/azcmagent/tokens/a.key");
        Ok(b"shown".into())
    }
}

impl reqsign_core::HttpSend for ArcAgent {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let is_shown = request.headers().get("authorization").is_some_and(|key| key == "Basic shown");
        let reply = Response::builder().status(if is_shown { 200 } else { 401 });
        let reply = reply.header("www-authenticate", "Basic realm=/elsewhere/a.key");
        Ok(reply.body(r#"{"access_token":"t","expires_in":"3600"}"#.into()).unwrap())
    }
}

#[tokio::test]
async fn azure_arc_is_shown_its_key_and_may_not_give_another_identity() {
    let variables = [("IDENTITY_ENDPOINT", LOOPBACK), ("IMDS_ENDPOINT", LOOPBACK), APPLICATION[1]];
    let token = |variables| {
        azure::token(context::offline(env(variables)).with_file_read(ArcAgent).with_http_send(ArcAgent), "r")
    };
    assert_eq!(token(&variables[..2]).await.unwrap().credential, "Bearer t");
    assert!(token(&variables).await.err().unwrap().to_string().contains("AZURE_CLIENT_ID"));
}

#[tokio::test]
async fn a_secret_is_not_sent_in_the_clear_or_without_its_tenant() {
    let in_clear = [&APPLICATION[..], &[("AZURE_AUTHORITY_HOST", "http://login.example")]].concat();
    for (variables, cause) in
        [(&in_clear[..], "must start with https://"), (&APPLICATION[1..], "AZURE_TENANT_ID")]
    {
        let bench = Bench::new(Cloud::Azure, variables);
        assert!(bench.failure().await.contains(cause));
        assert_eq!(bench.issuer.calls(), 0);
    }
}

#[test]
fn the_host_tells_azures_resource_and_awss_scope() {
    let uri = |host: &str| format!("https://{host}/").parse().unwrap();
    assert_eq!(azure::resource(&uri("a.services.ai.azure.com")), "https://ai.azure.com");
    assert_eq!(azure::resource(&uri("a.openai.azure.com")), "https://cognitiveservices.azure.com");

    let context = context::offline(env(&[("AWS_REGION", "ap-south-1")]));
    for (host, configured, service, region) in [
        ("bedrock-runtime.us-east-1.amazonaws.com", None, "bedrock", "us-east-1"),
        ("bedrock-runtime.us-east-1.amazonaws.com", Some("eu-west-3"), "bedrock", "eu-west-3"),
        ("vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com", None, "bedrock", "us-west-2"),
        ("bedrock-mantle.us-east-2.api.aws", None, "bedrock-mantle", "us-east-2"),
        ("bedrock.corp.example", None, "bedrock", "ap-south-1"),
    ] {
        let scope = aws::Scope::of(&uri(host), configured, &context).unwrap();
        assert_eq!(scope, aws::Scope { service, region: region.into() });
    }
    let error = aws::Scope::of(&uri("proxy.example"), None, &context::offline(env(&[]))).unwrap_err();
    assert!(error.to_string().contains("`region`"));
}

#[tokio::test]
async fn a_google_service_accounts_key_is_exchanged_at_its_own_token_uri() {
    // `ring` cannot make an RSA key, and one in the repository would look like a leak.
    let key = std::process::Command::new("openssl").args(["genrsa", "2048"]).output().unwrap().stdout;
    let account = json!({
        "type": "service_account",
        "client_email": "robot@example.com",
        "private_key": String::from_utf8(key).unwrap(),
        "token_uri": format!("{LOOPBACK}/token"),
        "quota_project_id": "billed",
    });
    let (_file, path) = file(&account.to_string());
    let bench = Bench::new(Cloud::Vertex, &[("GOOGLE_APPLICATION_CREDENTIALS", &path)]);
    assert_eq!(bench.authorization().await, "Bearer token-1");
    assert_eq!(bench.provider.last().headers()["x-goog-user-project"], "billed");
    assert_eq!(bench.issuer.last().uri().path(), "/token");
    assert_eq!(bench.issuer.last_form()["assertion"].split('.').count(), 3);
}

#[tokio::test]
async fn googles_metadata_server_is_asked_only_if_no_file_is_named() {
    let bench = Bench::new(Cloud::Vertex, &[]);
    assert_eq!(bench.authorization().await, "Bearer token-1");
    assert_eq!(bench.issuer.last().headers()["metadata-flavor"], "Google");

    let (_file, garbled) = file(&json!({"type": SECRET}).to_string());
    for path in [&*garbled, SECRET] {
        let bench = Bench::new(Cloud::Vertex, &[("GOOGLE_APPLICATION_CREDENTIALS", path)]);
        assert!(bench.failure().await.contains("GOOGLE_APPLICATION_CREDENTIALS: "));
        assert_eq!(bench.issuer.calls(), 0);
    }
}

#[tokio::test]
async fn a_signature_covers_the_body_and_replaces_the_callers() {
    let bench = Bench::new(Cloud::Bedrock, &AWS_KEYS);
    let request =
        Request::builder().header("x-amz-date", "20200101T000000Z").header("user-agent", "unsigned");
    let headers = bench.call_with(request).await.unwrap();
    let text = |name: &str| headers[name].to_str().unwrap();
    assert_ne!(text("x-amz-date"), "20200101T000000Z");
    assert_eq!(
        text("x-amz-content-sha256"),
        "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    );
    assert!(text("authorization").contains("/eu-west-3/bedrock/aws4_request"));
    assert!(text("authorization").contains("=host;x-amz-content-sha256;x-amz-date;x-amz-security-token,"));
    assert!(!headers.contains_key("host"));
}

#[tokio::test]
async fn aws_keys_come_from_a_profile_or_the_container_or_are_missed() {
    let (_file, path) = file("[work]\naws_access_key_id = PROFILE\naws_secret_access_key = s\n");
    let bench =
        Bench::new(Cloud::Bedrock, &[("AWS_SHARED_CREDENTIALS_FILE", &path), ("AWS_PROFILE", "work")]);
    assert!(bench.authorization().await.contains("Credential=PROFILE/"));

    let bench = Bench::new(Cloud::Bedrock, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", LOOPBACK)]);
    bench.issuer.reply.lock().1 = json!({"AccessKeyId": "TASK", "SecretAccessKey": "s", "Token": "t", "Expiration": "2099-01-01T00:00:00Z"});
    assert!(bench.authorization().await.contains("Credential=TASK/"));

    assert!(Bench::new(Cloud::Bedrock, &[]).failure().await.contains("AWS_ACCESS_KEY_ID"));
}

#[tokio::test(start_paused = true)]
async fn credentials_are_blanked_out_of_providers_errors() {
    Bench::new(Cloud::Azure, &APPLICATION).authorization().await;
    Bench::new(Cloud::Bedrock, &AWS_KEYS).authorization().await;
    let _proxies = crate::Proxies::new(|_| Some("http://me:hunter%40two@127.0.0.1:1".into()));
    for quoted in ["token-1", "session", "hunter@two", "bWU6aHVudGVyQHR3bw=="] {
        let error = Error::from_response(http::StatusCode::FORBIDDEN, &HeaderMap::new(), quoted);
        assert_eq!(error.body(), Some(&b"[redacted]"[..]), "{quoted}");
    }
}
