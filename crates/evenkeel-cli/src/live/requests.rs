//! The tiny requests of `check --live`, as a caller of each API would write them.

use bytes::Bytes;
use evenkeel::router::Api;
use http::Request;
use serde_json::{Value, json};

const TOOL: &str = "get_weather";
const TOOL_RESULT: &str = "Sleet, 2 degrees.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Test {
    Text,
    Stream,
    Tools,
    Json,
}

impl Test {
    pub const ALL: [Self; 4] = [Self::Text, Self::Stream, Self::Tools, Self::Json];

    pub fn name(self) -> &'static str {
        ["text", "stream", "tools", "json"][self as usize]
    }

    fn prompt(self) -> &'static str {
        match self {
            Self::Text | Self::Stream => "Say hello in one word.",
            Self::Tools => "Use the tool to get the weather in Oslo, and then tell me in three words.",
            Self::Json => "Give the capital of Norway as JSON, under the key \"city\".",
        }
    }

    /// A model that reasons needs room to get as far as its tool call.
    fn output_cap(self) -> u32 {
        if self == Self::Tools { 1024 } else { 256 }
    }
}

/// One test's conversation with one model.
pub struct Conversation<'a> {
    api: Api,
    test: Test,
    model: &'a str,
    turns: Vec<Value>,
}

impl<'a> Conversation<'a> {
    pub fn new(api: Api, test: Test, model: &'a str) -> Self {
        let question = match api {
            Api::Gemini => json!({ "role": "user", "parts": [{ "text": test.prompt() }] }),
            _ => json!({ "role": "user", "content": test.prompt() }),
        };
        Self { api, test, model, turns: vec![question] }
    }

    pub fn request(&self) -> http::Result<Request<Bytes>> {
        let request = match self.api {
            Api::Chat => Request::post("/v1/chat/completions"),
            Api::Responses => Request::post("/v1/responses"),
            Api::Messages => Request::post("/v1/messages").header("anthropic-version", "2023-06-01"),
            Api::Gemini => {
                let verb = if self.test == Test::Stream {
                    "streamGenerateContent?alt=sse"
                } else {
                    "generateContent"
                };
                // A name that has a slash comes from the deployment, which puts it in the path itself.
                let name = self.model.rsplit('/').next().unwrap_or_default();
                Request::post(format!("/v1beta/models/{name}:{verb}"))
            }
            _ => Request::post("/v1/embeddings"),
        };
        request.header("content-type", "application/json").body(self.body().to_string().into())
    }

    fn body(&self) -> Value {
        let Self { api, test, model, turns } = self;
        let cap = test.output_cap();
        let mut body = match api {
            Api::Chat => json!({ "model": model, "messages": turns, "max_completion_tokens": cap }),
            Api::Responses => {
                json!({ "model": model, "input": turns, "max_output_tokens": cap, "store": false })
            }
            Api::Messages => json!({ "model": model, "messages": turns, "max_tokens": cap }),
            Api::Gemini => json!({ "contents": turns, "generationConfig": { "maxOutputTokens": cap } }),
            _ => json!({ "model": model, "input": test.prompt() }),
        };
        match test {
            Test::Stream if *api != Api::Gemini => body["stream"] = true.into(),
            Test::Tools => body["tools"] = json!([tool(*api)]),
            Test::Json => ask_for_json(*api, &mut body),
            Test::Text | Test::Stream => {}
        }
        body
    }

    /// Adds the model's turn whole, with its reasoning, and a result for each tool call. False if it made none.
    pub fn answer_tool_calls(&mut self, reply: &Value) -> bool {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let of_type = |list: &Value, kind: &'static str| {
            items(list).into_iter().filter(move |item| item["type"] == kind)
        };
        let (said, results): (Vec<_>, Vec<_>) = match self.api {
            Api::Chat => {
                let message = &reply["choices"][0]["message"];
                let result = |call: Value| json!({ "role": "tool", "tool_call_id": call["id"], "content": TOOL_RESULT });
                (vec![message.clone()], items(&message["tool_calls"]).into_iter().map(result).collect())
            }
            Api::Responses => {
                let result = |call: Value| json!({ "type": "function_call_output", "call_id": call["call_id"], "output": TOOL_RESULT });
                (items(&reply["output"]), of_type(&reply["output"], "function_call").map(result).collect())
            }
            Api::Messages => {
                let result = |call: Value| json!({ "type": "tool_result", "tool_use_id": call["id"], "content": TOOL_RESULT });
                let turn = json!({ "role": "assistant", "content": reply["content"] });
                (vec![turn], of_type(&reply["content"], "tool_use").map(result).collect())
            }
            _ => {
                let content = &reply["candidates"][0]["content"];
                (vec![content.clone()], items(&content["parts"]).iter().filter_map(gemini_result).collect())
            }
        };
        if results.is_empty() {
            return false;
        }
        self.turns.extend(said);
        match self.api {
            Api::Messages => self.turns.push(json!({ "role": "user", "content": results })),
            Api::Gemini => self.turns.push(json!({ "role": "user", "parts": results })),
            _ => self.turns.extend(results),
        }
        true
    }
}

fn gemini_result(part: &Value) -> Option<Value> {
    let call = part.get("functionCall")?;
    let mut result = json!({ "name": call["name"], "response": { "output": TOOL_RESULT } });
    if let Some(id) = call.get("id") {
        result["id"] = id.clone();
    }
    Some(json!({ "functionResponse": result }))
}

fn city_schema() -> Value {
    json!({
        "type": "object",
        "properties": { "city": { "type": "string" } },
        "required": ["city"],
        "additionalProperties": false,
    })
}

fn tool(api: Api) -> Value {
    let (about, schema) = ("Gives the weather in a city.", city_schema());
    match api {
        Api::Chat => {
            json!({ "type": "function", "function": { "name": TOOL, "description": about, "parameters": schema } })
        }
        Api::Responses => {
            json!({ "type": "function", "name": TOOL, "description": about, "parameters": schema })
        }
        Api::Messages => json!({ "name": TOOL, "description": about, "input_schema": schema }),
        _ => {
            json!({ "functionDeclarations": [{ "name": TOOL, "description": about, "parametersJsonSchema": schema }] })
        }
    }
}

fn ask_for_json(api: Api, body: &mut Value) {
    let schema = city_schema();
    match api {
        Api::Chat => {
            let format = json!({ "name": "capital", "schema": schema, "strict": true });
            body["response_format"] = json!({ "type": "json_schema", "json_schema": format });
        }
        Api::Responses => {
            body["text"]["format"] =
                json!({ "type": "json_schema", "name": "capital", "schema": schema, "strict": true });
        }
        Api::Messages => body["output_config"]["format"] = json!({ "type": "json_schema", "schema": schema }),
        _ => {
            body["generationConfig"]["responseMimeType"] = "application/json".into();
            body["generationConfig"]["responseJsonSchema"] = schema;
        }
    }
}
