//! `evenkeel check` and `evenkeel simulate`, run as a user runs them.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const PLAIN: &str = "[deployments.main]\nbase_url = 'http://main.invalid/v1'\n";

struct Folder(TempDir);

impl Folder {
    fn with_config(text: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.0.path().join("evenkeel.toml"), text).unwrap();
        folder
    }

    fn run(&self, words: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_evenkeel"));
        command
            .args(words.split(' '))
            .args(["--config", "evenkeel.toml"])
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    fn printed(&self, words: &str) -> String {
        let output = self.run(words);
        assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
        String::from_utf8(output.stdout).unwrap()
    }

    fn refusal(&self, words: &str) -> String {
        let output = self.run(words);
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn check_passes_with_warnings_and_makes_no_file() {
    let files = "spend = { limit = 1, file = 'spend' }\nbatch.store = 'queue.db'";
    let unused =
        "routes.'*'.deployments = ['main']\n[deployments.spare]\nbase_url = 'http://spare.invalid/v1'";
    let folder = Folder::with_config(&format!("{files}\n{unused}\n{PLAIN}concurrency = 1"));
    let words = folder.printed("check --model gpt-4o");
    assert!(
        words.contains("at most 28") && words.contains('$') && words.ends_with("1 warning.\n"),
        "{words}"
    );
    let review: Value = folder.printed("check --json").parse().unwrap();
    assert_eq!(review["routes"]["*"]["seconds_if_all_hang"], 3600.0);
    assert_eq!(review["warnings"].as_array().unwrap().len(), 1);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

#[test]
fn simulate_needs_no_key_and_repeats_from_process_to_process() {
    let folder = Folder::with_config(&format!("{PLAIN}api_key_env = 'EVENKEEL_TEST_UNSET'"));
    let run = |page| folder.printed(&format!("simulate --scenario squeeze --json --report {page}"));
    assert_eq!(run("a.html"), run("b.html"));
    assert_eq!(folder.read("a.html"), folder.read("b.html"));
    assert_eq!(folder.read("a.html").matches("<svg").count(), 4);
}

#[test]
fn a_scenario_that_would_rehearse_nothing_does_not_pass_in_silence() {
    let folder = Folder::with_config(PLAIN);
    let late = "load.duration = '1s'\nproviders = [{ phases = [{ from = '10m', faults.hang = 1 }] }]";
    fs::write(folder.0.path().join("late.toml"), late).unwrap();
    fs::write(folder.0.path().join("empty.toml"), "\u{feff}\r\n").unwrap();
    assert!(folder.refusal("simulate --scenario empty.toml").contains("empty.toml is empty"));
    let warned = folder.run("simulate --scenario late.toml");
    assert!(
        warned.status.success() && warned.stderr.starts_with(b"warning: late.toml: a phase begins after")
    );
}

#[test]
fn simulate_names_what_is_wrong_and_overwrites_no_input() {
    let folder = Folder::with_config(&format!("{PLAIN}[routes.small]\ndeployments = ['main']"));
    assert!(folder.refusal("simulate --scenario brownot").contains("brownout, squeeze"));
    assert!(folder.refusal("simulate --scenario hang").contains("hung, dead"));
    assert!(folder.printed("simulate --help").contains("lost_probe   A short outage"));
    assert!(folder.refusal("simulate --scenario demo --model large").contains(r#"routes are ["small"]"#));
    assert!(folder.refusal("simulate --scenario demo --report ./evenkeel.toml").contains("would overwrite"));
    assert!(folder.read("evenkeel.toml").starts_with(PLAIN));
}

#[test]
fn a_search_lists_the_worst_incidents_with_files_that_replay_them() {
    // It answers one request a minute, which is far fewer than the SDK does.
    let folder = Folder::with_config(&format!("{PLAIN}requests_per_minute = 1"));
    let search = || folder.run("simulate --scenario random --runs 4 --json");
    let output = search();
    let findings: Value = serde_json::from_slice(&output.stdout).unwrap();
    let worst = &findings["worst"][0];
    assert_eq!((output.status.code(), &findings["runs"]), (Some(1), &4.into()));
    let file = worst["file"].as_str().unwrap();
    let replay =
        worst["replay"].as_str().unwrap().replace("evenkeel simulate --config evenkeel.toml", "simulate");
    for words in [replay, format!("simulate --scenario {file}")] {
        let output = folder.run(&format!("{words} --json"));
        let trial: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &trial["checks"]), (Some(1), &worst["checks"]));
    }

    fs::write(folder.0.path().join(file), "# edited").unwrap();
    assert_eq!((search().status.code(), folder.read(file)), (Some(1), "# edited".into()));
    assert!(folder.refusal("simulate --scenario blip --runs 2").contains("need --scenario random"));
}
