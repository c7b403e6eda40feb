"""The official SDKs accept what `evenkeel mock` says: its answers, its streams and its errors."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai
from google.genai import errors as genai_errors

EVENKEEL = os.environ.get("EVENKEEL_BIN", str(Path(__file__).parents[2] / "target/debug/evenkeel"))
ANSWER = "This is a simulated answer."
# Each provider after the first, which is healthy, always has one fault.
FAULTS = ["rate_limited", "no_credit", "overloaded", "server_error", "error_inside"]
SCENARIO = '[load]\noutput_tokens = 5\n[[providers]]\nlatency = "1ms"\n' + "".join(
    f'[[providers]]\nlatency = "1ms"\nphases = [{{ faults = {{ {fault} = 1 }} }}]\n' for fault in FAULTS
)


@pytest.fixture(scope="module")
def mock(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    scenario = tmp_path_factory.mktemp("mock") / "scenario.toml"
    scenario.write_text(SCENARIO)
    command = [EVENKEEL, "mock", "--scenario", str(scenario), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, contextlib.ExitStack() as stack:
        stack.callback(process.terminate)
        assert process.stderr
        yield process.stderr.readline().split()[-1]


def openai_at(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0, _strict_response_validation=True)


def anthropic_at(url: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key="any", max_retries=0, _strict_response_validation=True)


def gemini_at(url: str) -> genai.Client:
    return genai.Client(api_key="any", http_options={"base_url": url})


Said = tuple[str | None, int | None]
"""An answer's text and its output tokens."""


def chat(url: str, stream: bool) -> Said:
    with openai_at(url) as client:
        completions = client.chat.completions
        if stream:
            with completions.stream(
                model="m", messages=[{"role": "user", "content": "hi"}], stream_options={"include_usage": True}
            ) as events:
                final = events.get_final_completion()
                return final.choices[0].message.content, final.usage.completion_tokens if final.usage else None
        reply = completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
        return reply.choices[0].message.content, reply.usage.completion_tokens if reply.usage else None


def responses(url: str, stream: bool) -> Said:
    with openai_at(url) as client:
        if stream:
            with client.responses.stream(model="m", input="hi") as events:
                final = events.get_final_response()
                return final.output_text, final.usage.output_tokens if final.usage else None
        reply = client.responses.create(model="m", input="hi")
        return reply.output_text, reply.usage.output_tokens if reply.usage else None


def messages(url: str, stream: bool) -> Said:
    with anthropic_at(url) as client:
        ask: list[anthropic.types.MessageParam] = [{"role": "user", "content": "hi"}]
        if stream:
            with client.messages.stream(model="m", max_tokens=64, messages=ask) as events:
                return events.get_final_text(), events.get_final_message().usage.output_tokens
        reply = client.messages.create(model="m", max_tokens=64, messages=ask)
        return "".join(block.text for block in reply.content if block.type == "text"), reply.usage.output_tokens


def gemini(url: str, stream: bool) -> Said:
    with gemini_at(url) as client:
        if stream:
            parts = list(client.models.generate_content_stream(model="m", contents="hi"))
        else:
            parts = [client.models.generate_content(model="m", contents="hi")]
        usage = parts[-1].usage_metadata
        return "".join(part.text or "" for part in parts), usage.candidates_token_count if usage else None


Dialect = Callable[[str, bool], Said]
DIALECTS = [chat, responses, messages, gemini]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_answers_have_text_and_usage(mock: str, dialect: Dialect, stream: bool) -> None:
    assert dialect(mock, stream) == (ANSWER, 5)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_fault_raises_the_sdks_own_error(mock: str, dialect: Dialect, fault: str) -> None:
    with pytest.raises((openai.APIError, anthropic.APIError, genai_errors.APIError)) as raised:
        dialect(f"{mock}/{FAULTS.index(fault) + 2}", True)
    assert not any(word in type(raised.value).__name__ for word in ("Validation", "Connection", "NotFound"))


def test_completions_and_embeddings(mock: str) -> None:
    with openai_at(mock) as client:
        capped = client.completions.create(model="m", prompt="hi", max_tokens=2).choices[0]
        assert (capped.text, capped.finish_reason) == ("This is", "length")
        assert [len(row.embedding) for row in client.embeddings.create(model="m", input=["a", "b"]).data] == [16, 16]


def test_each_sdk_lists_the_model(mock: str) -> None:
    with openai_at(mock) as first, anthropic_at(mock) as second, gemini_at(mock) as third:
        assert [model.id for model in first.models.list()] == ["simulated"]
        assert [model.id for model in second.models.list()] == ["simulated"]
        assert [model.name for model in third.models.list()] == ["models/simulated"]
