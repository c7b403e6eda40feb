//! Which calls are the same call.

use evenkeel::tools::{ToolCall, ToolKey};

fn key(arguments: &str) -> ToolKey {
    ToolCall::new("order-17", "refund", arguments).unwrap().key().clone()
}

/// The fixture's keys were worked out from the documented scheme by a separate program. If this fails, calls
/// that users have recorded would run again.
#[test]
fn version_1_keys_never_change() {
    let fixture = include_str!("../fixtures/tool-keys-v1.jsonl");
    assert_eq!(fixture.lines().count(), 5);
    for line in fixture.lines() {
        let [operation, tool, kind, text, expected]: [String; 5] = serde_json::from_str(line).unwrap();
        let build = if kind == "subject" { ToolCall::keyed } else { ToolCall::new };
        assert_eq!(build(&operation, &tool, &text).unwrap().key(), &expected.parse().unwrap(), "{line}");
    }
}

#[test]
fn spelling_makes_no_difference_and_meaning_does() {
    let groups: &[&[&str]] = &[
        &[
            r#"{"a":{"x":1,"y":[true,null]},"b":"/"}"#,
            " {\"b\": \"\\/\",\r\n\"\\u0061\": {\"y\": [true, null], \"x\": 1}}",
        ],
        &["", " ", "{}", "{ }"],
        &["100", "100.0", "1e2", "1E+2", "0.1e3", "1000e-1"],
        &["0", "-0", "0.0e9"],
        &["-100"],
        &["\"100\""],
        &["[1,2]"],
        &["[2,1]"],
        &["9007199254740992"],
        &["9007199254740993"],
        &["123456789012345678901234567890"],
        &["123456789012345678901234567891"],
    ];
    let mut keys = std::collections::BTreeSet::new();
    for group in groups {
        assert!(group.iter().all(|arguments| key(arguments) == key(group[0])), "{group:?}");
        assert!(keys.insert(key(group[0])), "{group:?}");
    }
}

#[test]
fn fields_do_not_run_into_each_other() {
    let call = ToolCall::new("ab", "c", "1").unwrap();
    assert_ne!(call.key(), ToolCall::new("a", "bc", "1").unwrap().key());
    assert_ne!(call.key(), ToolCall::keyed("ab", "c", "1").unwrap().key());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    for (call, cause) in [
        (ToolCall::new("", "tool", "{}"), "operation id"),
        (ToolCall::new("op", "to\0ol", "{}"), "tool name"),
        (ToolCall::keyed("op", "tool", &"x".repeat(1025)), "subject"),
        (ToolCall::new("op", "tool", r#"{"a": 1"#), "not JSON"),
        (ToolCall::new("op", "tool", "10e9223372036854775807"), "exponent"),
        (ToolCall::new("op", "tool", &deep), "128 deep"),
        (ToolCall::new("op", "tool", &" ".repeat((16 << 20) + 1)), "16 MiB"),
    ] {
        assert!(call.unwrap_err().to_string().contains(cause), "{cause}");
    }
    key("{}").as_str().replace("v1", "v2").parse::<ToolKey>().unwrap_err();
}
