//! Finishing a Gemini stream that was cut.

use serde_json::{Value, json};

use crate::resume::{Part, Resume, Transcript, copy, has_any, remove, set};

pub(crate) struct Gemini;

impl Resume for Gemini {
    fn fields(&self) -> (&'static str, &'static [&'static str]) {
        ("contents", &["/generationConfig/maxOutputTokens", "/generation_config/max_output_tokens"])
    }

    fn is_plain(&self, request: &Value) -> bool {
        let config = request.get("generationConfig").unwrap_or(&request["generation_config"]);
        let setting = |camel: &str, snake: &str| config.get(camel).unwrap_or(&config[snake]);
        !has_any(request, &["/tools", "/cachedContent"])
            && matches!(setting("responseMimeType", "response_mime_type").as_str(), None | Some("text/plain"))
            && setting("candidateCount", "candidate_count").as_f64().is_none_or(|choices| choices <= 1.0)
    }

    fn message(&self, text: &str) -> Value {
        json!({ "role": "model", "parts": [{ "text": text }] })
    }

    fn read(&self, event: &Value) -> (String, Part) {
        let (candidate, mut text, mut kind) = (&event["candidates"][0], String::new(), Part::Nothing);
        for part in candidate["content"]["parts"].as_array().into_iter().flatten() {
            kind = match part["text"].as_str() {
                Some(_) if part["thought"] == true => Part::Pause,
                Some(more) => {
                    text += more;
                    Part::Nothing
                }
                None if has_any(part, &["/functionCall", "/inlineData", "/fileData"]) => {
                    return (text, Part::Foreign);
                }
                None => kind,
            };
        }
        (text, if has_any(candidate, &["/finishReason"]) { Part::Ending } else { kind })
    }

    fn set_text(&self, event: &mut Value, text: &str) {
        remove(event, "usageMetadata");
        set(event, "/candidates", json!([{ "content": self.message(text), "index": 0 }]));
    }

    fn ending(&self, sent: &Transcript, mut event: Value) -> Vec<Value> {
        copy(&mut event, &sent.last_text_event, &["responseId", "modelVersion"]);
        set(&mut event, "/candidates/0/content", self.message(""));
        sent.correct_usage(
            &mut event,
            "/usageMetadata/promptTokenCount",
            "/usageMetadata/candidatesTokenCount",
        );
        vec![event]
    }
}
