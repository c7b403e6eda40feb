//! Named clients at the gateway: their keys, what they may see, and their budgets across reloads, restarts and a fleet.

use evenkeel_testkit::Redis;
use serde_json::json;

use crate::config::refusal;
use crate::process::{Gateway, until};
use crate::provider::{ANSWER, Provider};
use crate::wire::send;

pub const ENV: [(&str, &str); 4] =
    [("ANN", "ck-ann"), ("BOB", "ck-bob"), ("ADMIN", "ak-one"), ("PLAIN", "ck-plain")];
pub const CLIENTS: &str =
    "server.admin_keys_env = 'ADMIN'\nclients.ann.key_env = 'ANN'\nclients.bob.key_env = 'BOB'\n";
/// An answer costs ten cents.
const PRICE: &str = "price = { input = 0, output = 1000 }\n";

pub fn key(key: &str) -> [(&str, &str); 1] {
    [("x-api-key", key)]
}

async fn dimes(gateway: &Gateway, with: &str, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        let body = r#"{"model":"gpt-4o","max_tokens":100}"#;
        statuses.push(send(gateway.port, "POST", "/v1/chat/completions", &key(with), body).await.status);
    }
    statuses
}

#[tokio::test]
async fn a_client_sees_only_itself_and_an_admin_sees_all() {
    let provider = Provider::start(&[ANSWER]).await;
    let more = "server.client_keys_env = 'PLAIN'\nspend.limit = 9\n";
    let gateway =
        Gateway::start(&format!("{CLIENTS}{more}{}{PRICE}", provider.deployment("main")), &ENV).await;
    let statuses = [
        dimes(&gateway, "ck-ann", 2).await,
        dimes(&gateway, "ck-bob", 1).await,
        dimes(&gateway, "ak-one", 1).await,
    ];
    assert_eq!(statuses.concat(), [200, 200, 200, 401]);

    let status = async |with| gateway.get("/_evenkeel/status", &key(with)).await.json();
    let (admin, bob) = (status("ak-one").await, status("ck-bob").await);
    assert_eq!(
        (&admin["clients"]["ann"]["used_dollars"], &admin["total"]["requests"]),
        (&json!(0.2), &json!(4))
    );
    assert_eq!(
        (&bob["total"]["used_dollars"], &bob["spend_limit"], &bob["failures"]),
        (&json!(0.1), &json!(null), &json!([]))
    );
    assert_eq!(bob["clients"].as_object().unwrap().keys().collect::<Vec<_>>(), ["bob"]);

    for with in ["ck-ann", "ck-bob", "ck-bob"] {
        assert_eq!(send(gateway.port, "POST", "/v1/chat/completions", &key(with), "[]").await.status, 400);
    }
    let failures = async |with| -> serde_json::Value {
        let status = status(with).await;
        status["failures"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["client"], one["count"]]))
            .collect()
    };
    assert_eq!(failures("ak-one").await, json!([["bob", 2], ["ann", 1], [null, 1]]));
    assert_eq!(
        (failures("ck-bob").await, failures("ck-plain").await),
        (json!([["bob", 2]]), json!([[null, 1]]))
    );
    let plain = status("ck-plain").await;
    assert_eq!((&plain["clients"], &plain["total"]["used_dollars"]), (&json!({}), &json!(0.0)));
    assert!(!gateway.get("/metrics", &key("ck-plain")).await.body.contains("evenkeel_spend"));

    let metrics = gateway.get("/metrics", &key("ck-bob")).await.body;
    let series: Vec<_> = metrics.lines().filter(|line| line.starts_with("evenkeel")).collect();
    assert!(series.len() == 2 && series.iter().all(|line| line.contains(r#"client="bob""#)), "{metrics}");
}

#[tokio::test]
async fn a_key_file_can_be_replaced_while_the_gateway_runs() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let config = format!("clients.ann.key_file = 'key'\n{}", provider.deployment("main"));
    std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
    std::fs::write(folder.path().join("key"), "\u{feff}ck-old\r\n\r\n").unwrap();
    let gateway = Gateway::start_in(folder, &["--config", "evenkeel.toml"], &[]).await;
    let is_let_in = async |with| gateway.chat(&key(with)).await.status == 200;
    assert!(is_let_in("ck-old").await && !is_let_in("ck-new").await);

    std::fs::write(gateway.path("key"), "ck-old\nck-new\n").unwrap();
    until("the new key", async || is_let_in("ck-new").await.then_some(())).await;
    std::fs::write(gateway.path("key"), "ck-new\n").unwrap();
    until("the old key to be refused", async || (!is_let_in("ck-old").await).then_some(())).await;
    assert!(is_let_in("ck-new").await);

    std::fs::write(gateway.path("key"), "").unwrap();
    gateway.logs("its keys are revoked").await;
    until("the last key to be refused", async || (!is_let_in("ck-new").await).then_some(())).await;
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    assert_eq!(gateway.chat(&[]).await.status, 401);
    std::fs::write(gateway.path("key"), "ck-new").unwrap();
    until("the key to work again", async || is_let_in("ck-new").await.then_some(())).await;
}

#[tokio::test]
async fn a_key_that_is_copied_to_another_clients_file_stays_with_its_owner() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let files = "clients.cy.key_file = 'cy'\nclients.di.key_file = 'di'\n";
    let config = format!("{CLIENTS}{files}{}", provider.deployment("main"));
    for (name, text) in [("evenkeel.toml", &*config), ("cy", "ck-cy"), ("di", "ck-di")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let gateway = Gateway::start_in(folder, &["--config", "evenkeel.toml"], &ENV).await;
    std::fs::write(gateway.path("cy"), "ck-cy\nck-di\nak-one\n").unwrap();
    gateway.logs("is someone else's").await;
    assert_eq!(gateway.chat(&key("ak-one")).await.status, 401);
    let seen = gateway.get("/_evenkeel/status", &key("ck-di")).await.json();
    assert_eq!(seen["clients"].as_object().unwrap().keys().collect::<Vec<_>>(), ["di"]);
}

#[tokio::test]
async fn revoking_the_last_client_does_not_open_the_gateway() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway = Gateway::start(&format!("{CLIENTS}{}", provider.deployment("main")), &ENV).await;
    std::fs::write(gateway.path("evenkeel.toml"), provider.deployment("main")).unwrap();
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    assert_eq!([gateway.chat(&key("ck-ann")).await.status, gateway.chat(&[]).await.status], [401, 401]);
}

#[tokio::test]
async fn a_budget_survives_reloads_and_a_restart() {
    let (provider, kept) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let config = |dollars: f64| {
        let budget = format!("clients.ann.spend = {{ limit = {dollars}, per = 'month' }}");
        format!(
            "{CLIENTS}{budget}\nspend.file = {:?}\n{}{PRICE}",
            kept.path().join("spend"),
            provider.deployment("main")
        )
    };
    let gateway = Gateway::start(&config(0.2), &ENV).await;
    assert_eq!(dimes(&gateway, "ck-ann", 3).await, [200, 200, 429]);
    assert_eq!(
        gateway.get("/_evenkeel/status", &key("ak-one")).await.json()["clients"]["ann"]["spend_limit"]["spent"],
        0.2
    );

    std::fs::write(gateway.path("evenkeel.toml"), config(-1.0)).unwrap();
    gateway.signal("HUP");
    gateway.logs("`clients.ann.spend.limit` is -1").await;
    let lacks_a_file = format!("server.extra_ca_file = 'nowhere'\n{}", config(9.0));
    std::fs::write(gateway.path("evenkeel.toml"), lacks_a_file).unwrap();
    gateway.signal("HUP");
    gateway.logs("`server.extra_ca_file` cannot be used").await;
    assert_eq!(dimes(&gateway, "ck-ann", 1).await, [429]);
    std::fs::write(gateway.path("evenkeel.toml"), config(0.3)).unwrap();
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    assert_eq!(dimes(&gateway, "ck-ann", 2).await, [200, 429]);

    drop(gateway);
    let restarted = Gateway::start(&config(0.4), &ENV).await;
    assert_eq!(
        [dimes(&restarted, "ck-ann", 2).await, dimes(&restarted, "ck-bob", 1).await].concat(),
        [200, 429, 200]
    );
}

#[tokio::test]
async fn a_fleet_keeps_each_clients_budget_apart_from_the_overall_one() {
    let (redis, provider) = (Redis::start(), Provider::start(&[ANSWER]).await);
    let limits = "clients.ann.spend = { limit = 0.3, per = 'month' }\nspend = { limit = 9, per = 'month' }";
    let config =
        format!("{CLIENTS}{limits}\nfleet.url = '{}'\n{}{PRICE}", redis.url(), provider.deployment("main"));
    let mut replicas = [Gateway::start(&config, &ENV).await, Gateway::start(&config, &ENV).await];
    for replica in &replicas {
        replica.logs("joined the fleet").await;
    }
    assert_eq!(
        [dimes(&replicas[0], "ck-ann", 2).await, dimes(&replicas[0], "ck-bob", 2).await].concat(),
        [200; 4]
    );
    replicas[0].signal("TERM");
    replicas[0].exit_code().await;
    let spent =
        |total: &str| redis.command(&["HGET", &format!("evenkeel:v1:{{default}}:spend:{total}"), "spent"]);
    assert_eq!((spent("month:ann"), spent("month")), ("200000000".into(), "400000000".into()));
    assert_eq!(dimes(&replicas[1], "ck-ann", 2).await, [200, 429]);
}

#[test]
fn a_bad_client_or_step_is_refused_with_its_line_and_its_fix() {
    for (rest, expected) in [
        ("[clients.a]", "line 3: `clients.a` has no key; set `key_env` or `key_file`"),
        ("[clients.a]\nkey_env = 'UNSET'", "line 4: `clients.a.key_env` names UNSET, which is not set"),
        ("[clients.a]\nkey_env = 'af86d081884c7d659a2feaa0c55ad015'", "is set, not the key itself"),
        (
            "[clients.a]\nkey_file = 'nowhere'",
            "line 4: `clients.a.key_file` cannot be used: cannot read nowhere",
        ),
        (
            "[clients]\na.key_env = 'SET'\nb.key_env = 'SET'",
            "line 5: `clients.b.key_env` has the same key as the client \"a\"",
        ),
        (
            "[clients.a]\nkey_env = 'SET'\nroutes = ['o3']",
            "line 5: `clients.a.routes` names \"o3\", which is not a route",
        ),
        (
            "[clients.a]\nkey_env = 'SET'\nweight = 0",
            "line 5: `clients.a.weight` is 0, but must be from 1 to 100",
        ),
        (
            "[clients.a]\nkey_env = 'SET'\nconcurrency = 0",
            "line 5: `clients.a.concurrency` is 0, but must be from 1",
        ),
        ("weight = 101", "line 3: `deployments.main.weight` is 101, but must be from 1 to 100"),
        (
            "[server]\naccess_log = 'no/folder'",
            "line 4: `server.access_log` must be a file in a folder that exists",
        ),
        ("[routes.a]\ndeployments = [[]]", "line 4: `routes.a.deployments` has an empty pool"),
        ("[routes.a]\ndeployments = [[['main', 'main']]]", "a pool cannot hold another pool"),
        ("[routes.a]\ndeployments = [{ name = 'main', modle = 'm' }]", "unknown field `modle`"),
    ] {
        let message = refusal(&format!("[deployments.main]\nbase_url = 'http://127.0.0.1:1/v1'\n{rest}"));
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn the_metrics_of_a_thousand_clients_and_a_pool_of_a_hundred_are_under_2_mb() {
    let provider = Provider::start(&[ANSWER]).await;
    let keys: Vec<_> = (0..1000).map(|n| (format!("KEY_{n}"), format!("ck-{n}"))).collect();
    let members: Vec<_> = (0..100).map(|n| format!("gpu-server-{n}")).collect();
    let mut config = format!("server.admin_keys_env = 'ADMIN'\nroutes.'*'.deployments = [{members:?}]\n");
    config.extend(keys.iter().map(|(name, _)| format!("clients.team-of-{name}.key_env = '{name}'\n")));
    config.extend(members.iter().map(|name| provider.deployment(name) + PRICE));
    let env: Vec<_> = keys.iter().map(|(name, key)| (&**name, &**key)).chain(ENV).collect();
    let gateway = Gateway::start(&config, &env).await;
    for (_, with) in &keys[..300] {
        let body = json!({"model": "gpt-4o", "prompt": with}).to_string();
        assert_eq!(send(gateway.port, "POST", "/v1/completions", &key(with), &body).await.status, 200);
    }
    let metrics = gateway.get("/metrics", &key("ak-one")).await.body;
    assert!(metrics.contains("team-of-KEY_999") && metrics.len() < 2_000_000, "{} bytes", metrics.len());
}

const RESPONSE: (u16, &str) = (200, r#"{"id":"resp_1","status":"completed","output":[{"type":"message"}]}"#);

async fn respond(gateway: &Gateway, with: &str, previous: Option<&str>) -> u16 {
    let body = json!({ "model": "gpt-4o", "previous_response_id": previous }).to_string();
    send(gateway.port, "POST", "/v1/responses", &key(with), &body).await.status
}

#[tokio::test]
async fn every_process_knows_who_stored_what_or_refuses_what_it_does_not_know() {
    let (provider, kept, mut redis) =
        (Provider::start(&[RESPONSE]).await, tempfile::tempdir().unwrap(), Redis::start());
    let mut last = None;
    for store in
        [format!("spend.file = {:?}", kept.path().join("state")), format!("fleet.url = {:?}", redis.url())]
    {
        let config = format!("{CLIENTS}{store}\n{}", provider.deployment("main"));
        let first = Gateway::start(&config, &ENV).await;
        assert_eq!(respond(&first, "ck-ann", None).await, 200);
        let second = Gateway::start(&config, &ENV).await;
        let is_refused = async || {
            let status = second.get("/v1/responses/resp_1", &key("ck-bob")).await.status;
            (status == 404).then_some(())
        };
        until("the record to arrive", is_refused).await;
        assert_eq!(respond(&second, "ck-ann", Some("resp_1")).await, 200);
        assert_eq!(respond(&second, "ck-bob", Some("resp_other")).await, 200);
        last = Some(second);
    }
    redis.stop();
    for (with, previous, status) in [
        ("ck-bob", Some("resp_other"), 503),
        ("ck-bob", Some("resp_1"), 404),
        ("ck-ann", Some("resp_1"), 200),
        ("ck-bob", None, 200),
    ] {
        assert_eq!(respond(last.as_ref().unwrap(), with, previous).await, status, "{with} {previous:?}");
    }
}

#[tokio::test]
async fn a_monitor_key_reads_all_that_an_admin_key_can_and_changes_nothing() {
    let provider = Provider::start(&[ANSWER]).await;
    let more = "server.monitor_keys_env = 'PLAIN'\nclients.bob.spend.limit = 12.5\n";
    let gateway =
        Gateway::start(&format!("{CLIENTS}{more}{}{PRICE}", provider.deployment("main")), &ENV).await;
    let monitor = key("ck-plain");
    assert_eq!([dimes(&gateway, "ck-bob", 1).await, dimes(&gateway, "ck-plain", 1).await], [[200], [401]]);
    for path in ["/_evenkeel/status", "/_evenkeel/requests"] {
        assert!(gateway.get(path, &monitor).await.body.contains("\"bob\""), "{path}");
    }
    let metrics = gateway.get("/metrics", &monitor).await.body;
    for line in ["spend_limit_dollars{client=\"bob\"} 12.5", "period_spend_dollars{client=\"bob\"} 0.1"] {
        assert!(metrics.contains(line), "{metrics}");
    }
    for method in ["POST", "DELETE"] {
        assert_eq!(
            send(gateway.port, method, "/_evenkeel/deployments/main/hold", &monitor, "").await.status,
            401
        );
    }
}
