"""Fills fuzz/corpus from the recorded replies and the sample batch."""

import json
from pathlib import Path

HERE = Path(__file__).parent
CRATES = HERE.parent / "crates"

# In the order of `MODEL_CALLS`.
STREAMS = [
    'data: {"choices":[{"index":0,"delta":{"content":"a"}}]}\n\n'
    'data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":1}}\n\ndata: [DONE]\n\n',
    'event: response.created\ndata: {"type":"response.created","response":{"id":"r"}}\n\n'
    'data: {"type":"response.output_text.delta","delta":"a"}\n\ndata: {"type":"response.completed"}\n\n',
    'event: ping\ndata: {"type":"ping"}\n\nevent: content_block_delta\ndata: {"delta":{"text":"a"}}\n\n'
    'event: message_stop\ndata: {"type":"message_stop"}\n\n',
    'data: {"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"STOP"}]}\r\n\r\n',
]
REQUESTS = [
    '{"model":"m","stream":true,"n":2,"max_tokens":9,"tools":[{"type":"mcp"}],"input":[{"file_id":"f"}]}',
    '/openai/deployments/d/chat/completions?api-version=1&key=k\n{"messages":[]}',
    '/v1beta/models/m:generateContent\n{"generationConfig":{"maxOutputTokens":1},"cachedContent":"c"}',
    '/v1/responses\n{"model":null,"conversation":{"id":"c"},"url":"data:image/png;base64,AAAA"}',
]
# One turn of a tool loop, in the order of `MODEL_CALLS`.
CONVERSATIONS = [
    '{"model":"m","tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}],"messages":['
    '{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},'
    '{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]},'
    '{"role":"tool","tool_call_id":"c","content":"r"}]}',
    '{"model":"m","reasoning":{"effort":"low"},"input":[{"role":"user","content":"a"},'
    '{"type":"function_call","call_id":"c","name":"f","arguments":"{}"},'
    '{"type":"function_call_output","call_id":"c","output":"r"}]}',
    '{"model":"m","max_tokens":9,"system":"s","messages":[{"role":"user","content":"a"},'
    '{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":{}}]},'
    '{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"r"}]}]}',
    '{"generationConfig":{"responseSchema":{"type":"OBJECT"}},"contents":[{"parts":[{"text":"a"}]},'
    '{"role":"model","parts":[{"functionCall":{"name":"f","args":{}}}]},'
    '{"parts":[{"functionResponse":{"name":"f","response":{}}}]}]}',
]
BATCHES = [
    '{"custom_id":"a","response":{"status_code":200,"request_id":"q","body":{"choices":[]}},"error":null}\n'
    '{"custom_id":"b","response":null,"error":{"code":"batch_expired"}}\n',
    '{"custom_id":"a","result":{"type":"succeeded","message":{}}}\n{"custom_id":"b","result":{"type":"canceled"}}\n'
    '{"custom_id":"c","result":{"type":"errored","error":{"error":{"type":"api_error"}}}}',
    '{"id":"b","status":"failed","output_file_id":"f","errors":{"data":[{"code":"token_limit_exceeded",'
    '"message":"Limit: 2,000 enqueued"}]}}',
    '{"id":"b","processing_status":"ended","created_at":"2030-01-01T00:00:00Z","request_counts":{"succeeded":1}}',
]
QUOTA = (
    "200\nx-ratelimit-limit-tokens: 60\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 1m0s\n"
    "anthropic-ratelimit-requests-remaining: 1\nanthropic-ratelimit-requests-reset: 2030-01-01T00:00:00Z\n\n"
    '{"choices":[{}],"usage":{"prompt_tokens":1,"total_tokens":2}}'
)


def recorded_replies() -> list[str]:
    lines = (CRATES / "evenkeel-core/fixtures/provider-replies.jsonl").read_text().splitlines()
    return [
        f"{reply['status']}\n"
        + "".join(f"{name}: {value}\n" for name, value in reply["headers"].items())
        + f"\n{reply['body']}"
        for reply in map(json.loads, lines)
    ]


def recorded_refusals() -> list[str]:
    lines = (CRATES / "evenkeel-providers/fixtures/refusals.tsv").read_text().splitlines()
    return [line.split("\t")[2] for line in lines if "\t" in line]


def main() -> None:
    errors = ['event: error\ndata: {"error":{"type":"overloaded_error"}}\n\n', '{"error":{"code":503}}']
    seeds = {
        "stream": [chr(28 + api) + text for api, stream in enumerate(STREAMS) for text in [stream, *errors]],
        "refusal": [chr(choice) + said for said in recorded_refusals() for choice in range(6)],
        "request": REQUESTS,
        "translate_request": [chr(api + 4 * to) + text for api, text in enumerate(CONVERSATIONS) for to in range(4)],
        "translate_stream": [chr(api + 4 * to) + text for api, text in enumerate(STREAMS) for to in range(3)],
        "reply": [QUOTA, *recorded_replies()],
        "batch_results": [f"a{text}" for text in BATCHES],
        "batch_lines": ["\n".join((CRATES / "evenkeel-cli/samples/reviews.jsonl").read_text().splitlines()[:2])],
    }
    for target, texts in seeds.items():
        folder = HERE / "corpus" / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(texts):
            (folder / f"seed-{number}").write_text(text)


if __name__ == "__main__":
    main()
