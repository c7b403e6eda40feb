//! A stream in each of the four grammars.

use bytes::Bytes;
use http::Request;

use crate::support::post;

#[derive(Debug)]
pub struct Grammar {
    pub path: &'static str,
    pub preamble: &'static str,
    pub token: &'static str,
    pub ping: &'static str,
    pub end: &'static str,
    pub failure: &'static str,
}

impl Grammar {
    pub fn request(&self) -> Request<Bytes> {
        post(self.path, r#"{"model":"m","stream":true}"#)
    }

    pub fn whole(&self) -> String {
        [self.preamble, self.token, self.end].concat()
    }
}

pub const CHAT: Grammar = Grammar {
    path: "/v1/chat/completions",
    preamble: "data: {\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n",
    token: "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hi\"}}]}\n\n",
    ping: ": processing\n\n",
    end: "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}],\
          \"usage\":{\"prompt_tokens\":1000,\"completion_tokens\":100}}\n\ndata: [DONE]\n\n",
    failure: "data: {\"error\":{\"message\":\"Overloaded\"}}\n\n",
};

pub const ALL: [Grammar; 4] = [
    CHAT,
    Grammar {
        path: "/v1/responses",
        preamble: "event: response.created\ndata: {\"type\":\"response.created\",\"response\":{\"id\":\"resp_9\",\"error\":null}}\n\n",
        token: "event: response.output_text.delta\ndata: {\"type\":\"response.output_text.delta\",\"delta\":\"Hi\"}\n\n",
        ping: "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
        end: "event: response.completed\ndata: {\"type\":\"response.completed\",\"response\":\
              {\"usage\":{\"input_tokens\":1000,\"output_tokens\":100}}}\n\n",
        failure: "event: response.failed\ndata: {\"type\":\"response.failed\",\"response\":{\"error\":{\"message\":\"Overloaded\"}}}\n\n",
    },
    Grammar {
        path: "/v1/messages",
        preamble: "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":1000}}}\n\n",
        token: "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"Hi\"}}\n\n",
        ping: "event: ping\ndata: {\"type\":\"ping\"}\n\n",
        end: "event: message_delta\ndata: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"end_turn\"},\
              \"usage\":{\"output_tokens\":100}}\n\nevent: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
        failure: "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n",
    },
    Grammar {
        path: "/v1beta/models/m:streamGenerateContent?alt=sse",
        preamble: "",
        token: "data: {\"candidates\":[{\"content\":{\"parts\":[{\"text\":\"Hi\"}]}}]}\r\n\r\n",
        ping: "\r\n\r\n",
        end: "data: {\"candidates\":[{\"finishReason\":\"STOP\"}],\
              \"usageMetadata\":{\"promptTokenCount\":1000,\"candidatesTokenCount\":100}}\r\n\r\n",
        failure: "data: {\"error\":{\"code\":503,\"message\":\"Overloaded\",\"status\":\"UNAVAILABLE\"}}\r\n\r\n",
    },
];

/// Whether the last event has the top-level `error` object that makes the official SDKs raise.
pub fn ends_in_error(body: &str) -> bool {
    let data = body.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap_or_default();
    serde_json::from_str::<serde_json::Value>(data).is_ok_and(|event| event["error"]["message"].is_string())
}
