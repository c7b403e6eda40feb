//! Patterns, steps that name a model, pools and the model list.

use std::collections::BTreeSet;

use bytes::Bytes;
use evenkeel::router::{Route, RouterBuilder};
use evenkeel_router::{MOST_MEMBERS_TRIED, Member};
use http::Request;
use serde_json::{Value, json};

use crate::script::*;
use crate::support::*;

/// The route `"*"`, with a letter for each member of each step.
fn steps(builder: RouterBuilder, steps: &[&str]) -> RouterBuilder {
    let members = |step: &&str| step.chars().map(|name| Member { name: name.into(), model: None }).collect();
    builder.route(Route::of_steps("*", steps.iter().map(members).collect()))
}

fn turn(conversation: usize, turns: usize) -> Request<Bytes> {
    let mut messages = vec![json!({"role": "system", "content": "Be brief."})];
    messages
        .extend((0..=turns).map(|turn| json!({"role": "user", "content": format!("{conversation} {turn}")})));
    post("/v1/chat/completions", json!({"model": "m", "messages": messages}).to_string())
}

#[tokio::test(start_paused = true)]
async fn an_exact_name_wins_and_then_the_longest_pattern() {
    let routes = [("*", "a"), ("gpt-*", "b"), ("gpt-*-mini", "c"), ("gpt-5-mini", "d")];
    let builder = over(["a", "b", "c", "d"].map(at));
    let builder = routes.into_iter().fold(builder, |all, (model, name)| all.route(Route::new(model, [name])));
    let (router, providers) = scripted(builder, &[&[ok()][..]; 4]);
    for model in ["my-gpt-5", "gpt-5", "gpt-4o-mini", "gpt-5-mini"] {
        ask(&router, post("/v1/chat/completions", format!(r#"{{"model":"{model}"}}"#))).await;
    }
    assert_eq!(providers.hosts(), "abcd");
}

#[tokio::test(start_paused = true)]
async fn one_deployment_can_be_asked_for_one_model_and_then_another() {
    let step = |model: &str| vec![Member { name: "a".into(), model: Some(model.into()) }];
    let builder = over([tuned("a", |policy| policy.max_attempts(1)).model("own")]);
    let (router, providers) = scripted(
        builder.route(Route::of_steps("m", vec![step("large"), step("small")])),
        &[&[server_error(), ok()]],
    );
    assert_eq!(ask(&router, chat()).await.status, 200);
    let models: Vec<_> =
        providers.calls().iter().map(|call| call.text().split('"').nth(3).unwrap().to_owned()).collect();
    assert_eq!(models, ["large", "small"]);
    assert_eq!(router.status().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn replicas_keep_a_conversation_on_one_member_and_spread_the_others() {
    let replica = |pool| scripted(steps(over(["a", "b", "c"].map(at)), &[pool]), &[&[ok()][..]; 3]).0;
    let (replicas, mut homes) = ([replica("abc"), replica("cba")], String::new());
    for conversation in 0..90 {
        let mut members = BTreeSet::new();
        for turns in 0..4 {
            let got = ask(&replicas[turns % 2], turn(conversation, turns)).await;
            members.insert(got.header("x-evenkeel-deployment").to_owned());
        }
        assert_eq!(members.len(), 1, "{conversation}");
        homes.extend(members);
    }
    assert!(['a', 'b', 'c'].iter().all(|&name| homes.matches(name).count() >= 15), "{homes}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_prompt_is_shared_by_weight() {
    let builder = steps(over([at("a").weight(3), at("b"), at("c")]), &["ab", "c"]);
    let (router, providers) = scripted(builder, &[&[ok().after(1000)][..]; 3]);
    ask_together(&router, (0..120).map(|_| chat())).await;
    let count = |name| providers.hosts().matches(name).count();
    assert!((82..=98).contains(&count('a')) && count('c') == 0, "{}", providers.hosts());
}

#[tokio::test(start_paused = true)]
async fn a_failure_moves_to_an_equal_at_once_and_the_failing_member_gets_few_calls() {
    let (router, providers) = scripted(
        steps(over(["a", "b", "c"].map(at)), &["ab", "c"]),
        &[&[server_error()], &[ok().after(50)], &[ok()]],
    );
    for conversation in 0..60 {
        let got = ask(&router, turn(conversation, 0)).await;
        assert_eq!((got.header("x-evenkeel-deployment"), got.took.as_millis()), ("b", 50));
    }
    assert!((1..=5).contains(&providers.hosts().matches('a').count()), "{}", providers.hosts());
}

#[tokio::test(start_paused = true)]
async fn a_request_tries_only_a_few_members_of_a_large_pool_before_the_next_step() {
    let names: Vec<String> = ('a'..='z').map(String::from).collect();
    let deployments = names.iter().map(|name| tuned(name, |policy| policy.max_attempts(1)));
    let providers = Providers::deciding(|call| if call.host() == "z" { ok() } else { server_error() });
    let router = steps(over(deployments), &[&names[..25].concat(), "z"]).build(providers.clone()).unwrap();
    assert_eq!(ask(&router, chat()).await.header("x-evenkeel-deployment"), "z");
    assert_eq!(providers.calls().len(), MOST_MEMBERS_TRIED + 1);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_prompt_uses_the_whole_of_a_large_pool() {
    let names: Vec<String> = ('a'..='z').map(String::from).collect();
    let deployments = names.iter().map(|name| tuned(name, |policy| policy.concurrency(1, 100)));
    let providers = Providers::deciding(|_| ok().after(1000));
    let router = steps(over(deployments), &[&names.concat()]).build(providers.clone()).unwrap();
    ask_together(&router, (0..26).map(|_| chat())).await;
    assert_eq!(providers.hosts().chars().collect::<BTreeSet<_>>().len(), 26);
}

#[tokio::test(start_paused = true)]
async fn a_stored_response_is_continued_at_the_member_that_has_it() {
    let names: Vec<String> = ('a'..='z').map(String::from).collect();
    let providers = Providers::deciding(|_| {
        reply(200, r#"{"id":"resp_1","object":"response","status":"completed","output":[]}"#)
    });
    let router =
        steps(over(names.iter().map(|name| at(name))), &[&names.concat()]).build(providers.clone()).unwrap();
    ask(&router, post("/v1/responses", r#"{"model":"m","input":"first"}"#)).await;
    for input in 0..10 {
        let body = json!({"model": "m", "input": input.to_string(), "previous_response_id": "resp_1"});
        ask(&router, post("/v1/responses", body.to_string())).await;
    }
    assert_eq!(providers.hosts(), providers.hosts()[..1].repeat(11));
}

#[tokio::test(start_paused = true)]
async fn the_model_list_has_the_exact_routes_even_if_the_provider_has_none() {
    let builder = ["smart", "o3", "gpt-*", "*"]
        .into_iter()
        .fold(over([at("a")]), |all, name| all.route(Route::new(name, ["a"])));
    let theirs = reply(200, r#"{"object":"list","data":[{"id":"o3","created":1},{"id":"o4"}]}"#);
    let (router, _) = scripted(builder, &[&[theirs, reply(404, "{}"), reply(404, "{}"), reply(401, "{}")]]);
    let names = async |request, list: &str, name: &str| {
        let body: Value = serde_json::from_str(&ask(&router, request).await.body).unwrap();
        Value::from_iter(body[list].as_array().unwrap().iter().map(|model| model[name].clone()))
    };
    assert_eq!(names(get("/v1/models"), "data", "id").await, json!(["smart", "o3", "o4"]));
    let anthropic = with_header(get("/v1/models"), "anthropic-version", "2023-06-01");
    assert_eq!(names(anthropic, "data", "display_name").await, json!(["smart", "o3"]));
    assert_eq!(names(get("/v1beta/models"), "models", "name").await, json!(["models/smart", "models/o3"]));
    assert_eq!(ask(&router, get("/v1/models")).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn one_model_is_looked_up_on_its_own_route_and_an_alias_is_known() {
    let builder =
        over(["a", "b"].map(at)).route(Route::new("gpt-*", ["a"])).route(Route::new("smart", ["b"]));
    let (router, providers) = scripted(builder, &[&[reply(200, r#"{"id":"theirs"}"#)], &[reply(404, "{}")]]);
    for (name, id) in [("gpt-5", "theirs"), ("smart", "smart")] {
        let got = ask(&router, get(&format!("/v1/models/{name}"))).await;
        assert_eq!((got.status, &serde_json::from_str::<Value>(&got.body).unwrap()["id"]), (200, &json!(id)));
    }
    assert_eq!(providers.hosts(), "ab");
}
