//! Validated output.
#![cfg(feature = "json")]
#![allow(clippy::unwrap_used, reason = "a helper that fails, fails its test")]

use std::error::Error as _;
use std::future::ready;

use evenkeel::output::{InvalidOutput, Validator};
use evenkeel::{BreakerState, Error, ErrorKind, Pipeline};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Deserialize, PartialEq)]
struct Person {
    name: String,
    age: u8,
}

const ADA: &str = r#"{"name": "Ada } ``` \" é", "age": 36}"#;

fn problem<T: DeserializeOwned + std::fmt::Debug>(reply: &str) -> String {
    let error = Validator::<T>::new().parse(reply).unwrap_err();
    let invalid = InvalidOutput::of(&error).unwrap();
    assert_eq!((error.kind(), invalid.raw()), (ErrorKind::InvalidResponse, reply));
    invalid.to_string()
}

fn adult() -> Validator<'static, Person> {
    Validator::<Person>::new()
        .require("the name must not be empty", |person| !person.name.is_empty())
        .check(|person| if person.age < 18 { Err(format!("{} is under 18", person.age)) } else { Ok(()) })
}

#[test]
fn fences_prose_and_reasoning_around_the_json_are_passed_over() {
    for wrapping in [
        "@",
        "\u{feff}\r\n```json\r\n@\r\n```\r\n",
        "```\n@\n```",
        "```JSON\n@",
        "```json @```",
        "Here it is: ```json\n@\n```",
        "As asked [1], with {braces} and a 5\" nail: @ Hope that helps :-[",
        "Sorry :-[ here it is: @",
        "```python\nx = {\"name\": \"Bob\", \"age\": 1}\n```\n```json\n@\n```",
        "Like {\"name\": \"Bob\", \"age\": 1}:\n```json\n@\n```",
        "<think>{\"name\": \"Bob\", \"age\": 1}</think>\n@",
        "JSON:\n\n@\n\nTo read it:\n\n```python\nname = data[\"name\"]\n```\n\nThis will",
        "@\nAgain: @",
    ] {
        let person: Result<Person, _> = Validator::new().parse(&wrapping.replace('@', ADA));
        assert_eq!(person.ok(), serde_json::from_str(ADA).ok(), "{wrapping}");
    }
}

#[test]
fn lists_and_single_values_are_read_too() {
    assert_eq!(Validator::<Vec<u8>>::new().parse("See [1].\n```json\n[2, 3]\n```").unwrap(), [2, 3]);
    assert_eq!(Validator::<String>::new().parse("```json\n\"a [b]\"\n```").unwrap(), "a [b]");
    assert!(Validator::<bool>::new().parse(" true\n").unwrap());
}

#[test]
fn a_part_of_a_broken_value_never_passes_for_the_whole() {
    for (reply, expected) in [
        (r#"{"name": "Bob", "boss": @, "age"#, "cut short"),
        (r#"{"name": "Bob", "boss": @,}"#, "malformed"),
        ("{boss: @", "malformed"),
        ("[@, ", "cut short"),
        (r#"{"boss": @}"#, "missing field `name`"),
        ("<think>Perhaps @", "no JSON"),
        ("[JSON]Bob, aged 52, is a baker.", "no JSON"),
        (r#"@ or {"name": "Bob", "age": 1}"#, "several different answers"),
    ] {
        let problem = problem::<Person>(&reply.replace('@', ADA));
        assert!(problem.contains(expected), "{reply}: {problem}");
    }
}

#[test]
fn a_wrong_shape_is_named_by_its_path_in_the_likeliest_value() {
    let problem = problem::<Vec<Person>>(r#"As in [1]: [{"name": "Ada", "age": "old"}]"#);
    assert!(problem.contains(r#"[0].age: invalid type: string "old""#), "{problem}");
}

#[test]
fn every_failed_check_is_reported() {
    let error = adult().parse(r#"{"name": "", "age": 7}"#).unwrap_err();
    let problems = InvalidOutput::of(&error).unwrap().problems();
    assert_eq!(problems, ["the name must not be empty", "7 is under 18"]);
}

#[test]
fn the_reply_stays_out_of_what_is_logged() {
    let error = adult().parse(r#"{"name": "Ada", "age": "secret"}"#).unwrap_err();
    let logged = format!("{error} {error:?} {} {:?}", error.summary(), error.source());
    assert!(!logged.contains("secret"), "{logged}");
}

#[test]
fn huge_and_deep_replies_are_refused() {
    assert!(problem::<Person>(&" ".repeat((16 << 20) + 1)).contains("16 MiB"));
    assert!(problem::<Person>(&"{ a b ".repeat(20_000)).contains("no JSON"));
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert!(problem::<serde_json::Value>(&deep).contains("recursion limit"));
}

#[tokio::test]
async fn the_model_is_shown_its_reply_and_the_problems_even_in_a_spawned_task() {
    let task = tokio::spawn(async {
        let (banned, mut seen) = (String::from("Bob"), Vec::new());
        let mut replies = [r#"{"name": "Bob", "age": 40}"#, ADA].into_iter();
        let validator = Validator::<Person>::new().require("not Bob", |person| person.name != banned);
        let person = validator.ask(|refused| {
            seen.push(refused);
            ready(Ok(replies.next().unwrap().to_owned()))
        });
        (person.await.unwrap(), seen)
    });
    let (person, seen) = task.await.unwrap();
    let [None, Some(refused)] = &seen[..] else { panic!("{seen:?}") };
    assert_eq!(person.age, 36);
    assert!(refused.raw().contains("40") && refused.feedback().contains("- not Bob\n"));
}

#[tokio::test]
async fn asking_again_is_bounded_and_ends_with_the_last_reply() {
    for limit in [0, 1, 4] {
        let mut calls = 0;
        let model = |_| {
            calls += 1;
            ready(Ok(format!("reply {calls}")))
        };
        let error = adult().max_attempts(limit).ask(model).await.unwrap_err();
        assert_eq!((calls, error.attempts()), (limit, limit));
        let raw = InvalidOutput::of(&error).map(|invalid| invalid.raw().to_owned());
        assert_eq!(raw, (limit > 0).then(|| format!("reply {limit}")));
    }
}

#[tokio::test]
async fn a_failed_call_is_not_asked_again() {
    let mut errors = vec![Error::new(ErrorKind::Overloaded, "busy")];
    let error = adult().ask(|_| ready(Err(errors.pop().unwrap()))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
}

#[test]
fn the_error_names_the_field_or_the_rule() {
    let message = |reply| adult().parse(reply).unwrap_err().to_string();
    assert!(message(r#"{"name": "Ada", "age": "old"}"#).ends_with("the field `age` is missing or wrong"));
    assert!(message(r#"{"name": "", "age": 7}"#).ends_with("2 problems: the name must not be empty"));

    let reply = r#"{"ada@example.com": [{"name": "Ada"}]}"#;
    let error = Validator::<std::collections::BTreeMap<String, Vec<Person>>>::new().parse(reply).unwrap_err();
    assert_eq!(InvalidOutput::of(&error).unwrap().field(), Some("*[0].age"));
}

/// `down` fails, `careless` never gives JSON, and `slow` does once it has been corrected.
async fn complete(model: &str, prompt: &str, refused: Option<&InvalidOutput>) -> Result<String, Error> {
    match (model, refused) {
        ("down", _) => Err(Error::new(ErrorKind::QuotaExhausted, "no credit")),
        ("slow", Some(_)) => Ok(ADA.to_owned()),
        _ => Ok(format!("{model} on {prompt}")),
    }
}

#[tokio::test(start_paused = true)]
async fn bad_replies_fall_back_and_open_no_breaker_even_in_a_spawned_task() {
    let task = tokio::spawn(async {
        let [careless, slow] = ["careless", "slow"].map(|name| Pipeline::builder(name).build().unwrap());
        let (prompt, seen) = (String::from("Ada"), parking_lot::Mutex::new(Vec::new()));
        for _ in 0..50 {
            seen.lock().clear();
            let person = adult()
                .ask_with_fallback([&careless, &slow], async |attempt, refused| {
                    seen.lock().push(refused.as_ref().map(|refused| refused.raw().to_owned()));
                    complete(attempt.pipeline(), &prompt, refused.as_ref()).await
                })
                .await;
            assert_eq!(person.unwrap().age, 36);
        }
        assert_eq!(careless.breaker_state(), BreakerState::Closed);
        seen.into_inner()
    });
    let (careless, slow) = (Some("careless on Ada".to_owned()), Some("slow on Ada".to_owned()));
    assert_eq!(task.await.unwrap(), [None, careless.clone(), careless, None, slow]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_pipeline_is_passed_over_and_the_last_failure_is_returned() {
    for (names, kind) in [
        (&["down", "slow"][..], None),
        (&["down", "careless"], Some(ErrorKind::InvalidResponse)),
        (&["careless", "down"], Some(ErrorKind::QuotaExhausted)),
        (&[], Some(ErrorKind::Other)),
    ] {
        let pipelines: Vec<_> = names.iter().map(|name| Pipeline::builder(*name).build().unwrap()).collect();
        let outcome = adult()
            .ask_with_fallback(&pipelines, async |attempt, refused| {
                complete(attempt.pipeline(), "Ada", refused.as_ref()).await
            })
            .await;
        assert_eq!(outcome.err().map(|error| error.kind()), kind, "{names:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_read_or_kept_whole(reply in r#"([\[\]{}",:\\ \né1]|```|json){0,24}"#) {
        if let Err(error) = Validator::<serde_json::Value>::new().parse(&reply) {
            prop_assert_eq!(InvalidOutput::of(&error).unwrap().raw(), reply);
        }
    }
}

/// What SmolLM2-135M-Instruct wrote when asked for a person as JSON. The verdicts are model-labelled.
#[test]
fn a_small_models_real_replies_are_read_or_refused_with_the_reason() {
    #[derive(Deserialize)]
    struct Case {
        reply: String,
        person: Option<Person>,
        problem: Option<String>,
    }
    let validator = Validator::new().require("name must not be empty", |p: &Person| !p.name.is_empty());
    for line in include_str!("fixtures/small-model-replies.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let outcome = validator.parse(&case.reply);
        assert_eq!(outcome.as_ref().ok(), case.person.as_ref(), "{line}");
        if let Err(error) = outcome {
            assert!(InvalidOutput::of(&error).unwrap().feedback().contains(&case.problem.unwrap()), "{line}");
        }
    }
}
