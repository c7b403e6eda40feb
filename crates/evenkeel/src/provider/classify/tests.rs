use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Recorded {
    id: String,
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
    stream: bool,
    kind: String,
    wait_ms: Option<u64>,
}

impl Recorded {
    fn failures() -> impl Iterator<Item = Self> {
        let lines = include_str!("../../../tests/fixtures/provider-replies.jsonl").lines();
        lines.map(|line| serde_json::from_str::<Self>(line).unwrap()).filter(|reply| reply.kind != "ok")
    }

    /// Of a stream, the classifier is given the event that failed, which is the last.
    fn verdict(&self) -> Verdict {
        let mut events = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        let body = if self.stream { events.rfind(|data| *data != "[DONE]").unwrap() } else { &self.body };
        let headers = HeaderMap::try_from(
            &self.headers.clone().into_iter().collect::<std::collections::HashMap<_, _>>(),
        )
        .unwrap();
        classify(
            StatusCode::from_u16(self.status).unwrap(),
            &headers,
            body.as_bytes(),
            SystemTime::UNIX_EPOCH,
        )
    }
}

#[test]
fn every_recorded_reply_gets_its_kind_and_wait() {
    let mut wrong = Vec::new();
    for reply in Recorded::failures() {
        let Verdict { kind, wait, rule, .. } = reply.verdict();
        let wait_ms = wait.map(|wait| (wait.as_secs_f64() * 1000.0).round() as u64);
        if (kind.as_str(), wait_ms) != (&reply.kind, reply.wait_ms) {
            wrong.push(format!(
                "{}: {kind} {wait_ms:?} by {rule}, not {} {:?}",
                reply.id, reply.kind, reply.wait_ms
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
