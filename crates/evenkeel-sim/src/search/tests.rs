//! Tests of the generator, and of the rules on configs that are bad on purpose.

use std::collections::BTreeSet;

use serde_json::json;

use super::rules::Rule;
use super::*;

const ONE: &str = "deployments.a.base_url = 'http://a.invalid/v1'\n";
const TWO: &str =
    "deployments.a.base_url = 'http://a.invalid/v1'\ndeployments.b.base_url = 'http://b.invalid/v1'\n";
const ONCE: &str = "retry.max_attempts = 1\nbreaker.enabled = false\n";

fn given(config: &str) -> Search {
    Search { config: Some(("evenkeel.toml".into(), config.into())), ..Search::default() }
}

/// 200 requests from callers with an SDK.
fn judge(config: &str, load: &str, providers: &str) -> Trial {
    let text =
        format!("judge = true\nproviders = [{providers}]\n[load]\nduration = '20s'\nsdk = {{}}\n{load}");
    given(config).judge(&Scenario::parse("test", &text).unwrap(), 1).unwrap()
}

fn check(trial: &Trial, rule: Rule) -> Option<&Check> {
    trial.checks.iter().find(|check| check.rule == rule)
}

#[test]
fn every_part_of_an_incident_is_drawn_and_every_draw_is_valid() {
    let texts: Vec<_> = (0..1500).map(|seed| Search::default().draw(seed).unwrap()).collect();
    let (mut rates, mut fault_counts) = (Vec::new(), BTreeSet::new());
    for (text, seed) in texts.iter().zip(0..) {
        let scenario = Scenario::parse(RANDOM, text).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let rate = scenario.load.requests_per_second.0;
        assert!(rate * scenario.load.duration.0.as_secs_f64() < 1600.0, "seed {seed}");
        rates.push(rate);
        fault_counts.insert(scenario.description.matches(" to ").count());
    }
    assert!(rates.iter().any(|&rate| rate < 0.02) && rates.iter().any(|&rate| rate > 45.0));
    assert_eq!(fault_counts, [0, 1, 2, 3].into());

    let parts = r#""even"|burst =|turns =|"sequential"|stream = true|stream = false|tools = true|high_effort|model =|
        retries = 0|retries = 2|timeout = "600s"|deployments = ["a"]|["a", "b"]'|[["a", "b"], "c"]|roomy|slow;|broken|
        limit.concurrency|limit.requests_per_second|requests_per_minute|tokens_per_minute|sharing|stated = 1.00|
        stated = 0.00|stated = 0.1|retry_after|to everyone|a share|one class|one model|by_connection|idle_over|
        by_prompt|a blip|flaps|ramp = true|an hour|from cold|fragile =|at all"#;
    let faults = draw_fault::FAULTS.map(|(_, fault)| format!("faults.{} =", fault.name()));
    for part in parts.split('|').map(str::trim).chain(faults.iter().map(String::as_str)) {
        assert!(texts.iter().any(|text| text.contains(part)), "{part} is never drawn");
    }
}

#[test]
fn a_search_repeats_and_each_file_replays_its_incident() {
    for search in [Search::default(), given(&format!("{ONCE}{TWO}"))] {
        let (findings, mut one_by_one) = (search.run(1, 3).unwrap(), Findings::new(1));
        for seed in (1..=3).rev() {
            let drawn = search.play(seed).unwrap();
            let file = Scenario::parse("saved.toml", drawn.scenario.as_ref().unwrap()).unwrap();
            let replayed = search.judge(&file, file.seed.unwrap()).unwrap();
            assert_eq!(
                (json!(drawn.checks), &drawn.timelines),
                (json!(replayed.checks), &replayed.timelines)
            );
            one_by_one.add(drawn);
        }
        assert_eq!(json!(findings), json!(one_by_one));
    }
}

#[test]
fn each_rule_catches_a_config_that_breaks_it() {
    let hedged = format!("{TWO}routes.'*' = {{ deployments = ['a', 'b'], hedge_after = '100ms' }}");
    // The backup's answers use up the money that the first deployment would have lasted on.
    let prices =
        "deployments.a.price = { input = 8, output = 0 }\ndeployments.b.price = { input = 200, output = 0 }";
    let brownout = "{ phases = [{ faults.overloaded = 0.3 }] }";
    let outage = "{ phases = [{ faults.overloaded = 1 }] }, {}";
    for (config, load, providers, rule) in [
        (format!("{ONCE}{ONE}"), "", brownout, Rule::SdkAlone),
        (format!("{ONCE}{TWO}{prices}\nspend.limit = 1"), "", brownout, Rule::WithoutBackups),
        (hedged, "", "{}", Rule::ExtraCalls),
        (format!("{TWO}deployments.b.concurrency = 1"), "patience = '5s'", outage, Rule::WellBackup),
    ] {
        let trial = judge(&config, load, providers);
        assert!(!trial.holds && check(&trial, rule).unwrap().is_broken, "{trial}");
    }
    let calm = judge(TWO, "", "{}");
    assert!(calm.holds && calm.draws == 1 && calm.checks.len() == 4, "{calm}");
}

#[test]
fn a_small_but_steady_loss_is_played_until_it_is_beyond_doubt() {
    let trial = judge(&format!("{ONCE}{ONE}"), "", "{ phases = [{ calls = 4, faults.overloaded = 1 }] }");
    assert_eq!((trial.holds, trial.draws, trial.checks[0].shortfall()), (false, 3, 12.0), "{trial}");
}

#[test]
fn a_well_backup_is_not_held_to_what_no_router_could_do() {
    let refuses = "{ phases = [{ by_prompt = true, faults.server_error = 0.2 }] }";
    for (load, providers) in [
        ("stream = true", "{ token_interval = '5ms', phases = [{ faults.cut = 0.3 }] }, {}"),
        ("", "{ phases = [{ faults.bad_request = 0.3 }] }, {}"),
        ("patience = '5s'", &format!("{refuses}, {refuses}")),
        ("patience = '1500ms'", "{ phases = [{ faults.hang = 0.1 }] }, {}"),
    ] {
        let trial = judge(TWO, load, providers);
        let check = check(&trial, Rule::WellBackup).unwrap();
        assert!(check.got == check.requests && check.requests < 200 * trial.draws, "{trial}");
    }
    let small = judge(TWO, "", "{}, { phases = [{ limit.concurrency = 1 }] }");
    assert!(check(&small, Rule::WellBackup).is_none());
}
