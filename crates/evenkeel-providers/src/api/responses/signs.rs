//! A held response opens once, and then shows life by `response.in_progress`. Whichever attempt wins, the caller sees
//! one id and one run of sequence numbers.

use crate::framing::sse;
use crate::json::edit::Object;
use crate::stream::signs::{SignsOfLife, of_type, write_event};

pub(super) struct Signs {
    /// The JSON of the response as it opened, and of its id.
    response: String,
    id: String,
    sent: u64,
}

impl Signs {
    pub(super) fn new(first_events: &[u8]) -> Option<Self> {
        sse::events(first_events).find_map(|event| {
            let created = of_type(&event, "response.created")?;
            Some(Self {
                response: created.get("response")?.into(),
                id: created.get("response.id")?.into(),
                sent: 0,
            })
        })
    }

    fn write_state(&mut self, name: &str, out: &mut Vec<u8>) {
        let json =
            format!(r#"{{"type":"{name}","sequence_number":{},"response":{}}}"#, self.sent, self.response);
        write_event(name, &json, out);
        self.sent += 1;
    }
}

impl SignsOfLife for Signs {
    fn next_sign(&mut self, out: &mut Vec<u8>) {
        if self.sent == 0 {
            self.write_state("response.created", out);
        }
        self.write_state("response.in_progress", out);
    }

    fn rewrite(&mut self, event: &sse::Event<'_>, out: &mut Vec<u8>) -> bool {
        let Some(object) = Object::read(&event.data) else { return false };
        let Some(name) = object.text("type").filter(|name| !name.contains(['\r', '\n'])) else {
            return false;
        };
        if name == "response.created" {
            return true;
        }
        let number = self.sent.to_string();
        self.sent += 1;
        let mut edits: Vec<_> =
            [("sequence_number", &number), ("response.id", &self.id), ("response_id", &self.id)]
                .into_iter()
                .filter_map(|(path, new)| Some((object.get(path)?, new)))
                .collect();
        // From the end, so that the earlier places stay where they are. No other byte changes.
        edits.sort_by_key(|(old, _)| std::cmp::Reverse(old.as_ptr()));
        let mut json = String::from_utf8_lossy(&event.data).into_owned();
        for (old, new) in edits {
            let start = old.as_ptr().addr() - event.data.as_ptr().addr();
            json.replace_range(start..start + old.len(), new);
        }
        write_event(&name, &json, out);
        true
    }
}
