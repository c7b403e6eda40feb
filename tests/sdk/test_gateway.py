"""The official SDKs, with only their base URL changed, through `evenkeel serve` to a provider that fails."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import anthropic
import openai
import pytest
from google.genai import errors as genai_errors

from sdks import SDK_ERRORS, App, Dialect, chat, gemini, messages, responses
from servers import ANSWER, PATHS, Tap, evenkeel

ATTEMPTS = 3
RETRY = f'retry = {{ max_attempts = {ATTEMPTS}, delay = "1ms" }}\n'
# On a loaded machine a healthy call may time out too, so there are attempts to spare.
IMPATIENT = 'retry = { max_attempts = 10, delay = "1ms" }\ntimeouts.attempt = "300ms"\n'
ERROR_NAMES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    404: "NotFoundError",
    429: "RateLimitError",
    500: "InternalServerError",
}


class Bench:
    """An SDK, a tap (`front`), the gateway, a tap (`provider`) and the mock, in that order."""

    front: Tap
    provider: Tap

    def __init__(self, mock: str, folder: Path, stack: contextlib.ExitStack) -> None:
        self.mock, self.folder, self.stack = mock, folder, stack

    def script(self, *fates: str) -> str:
        """A provider whose calls meet `fates` in turn, and then the last one for ever."""
        self.provider = self.stack.enter_context(Tap([self.mock + PATHS[fate] for fate in fates]))
        return self.provider.url

    def serve(self, *fates: str, policy: str = RETRY, deployment: str = "", **env: str) -> str:
        config = self.folder / "evenkeel.toml"
        config.write_text(f'{policy}\n[deployments.main]\nbase_url = "{self.script(*fates)}"\n{deployment}')
        gateway = self.stack.enter_context(evenkeel("serve", "--config", config, **env))
        self.front = self.stack.enter_context(Tap([gateway]))
        return self.front.url


@pytest.fixture
def bench(mock: str, tmp_path: Path) -> Iterator[Bench]:
    with contextlib.ExitStack() as stack:
        yield Bench(mock, tmp_path, stack)


def refusal(dialect: Dialect, app: App, status: int) -> str:
    """The message in the error's envelope, once the error is shown to be the SDK's own for `status`."""
    with pytest.raises(SDK_ERRORS) as raised:
        dialect(app)
    error = raised.value
    if isinstance(error, genai_errors.APIError):
        assert type(error) is (genai_errors.ClientError if status < 500 else genai_errors.ServerError)
        assert error.code == status
        assert error.status and error.status.isupper()
        return str(error.message)
    assert isinstance(error, openai.APIStatusError | anthropic.APIStatusError)
    assert error.status_code == status
    if name := ERROR_NAMES.get(status):
        assert type(error).__name__ == name
    assert isinstance(error.body, dict)
    if isinstance(error, anthropic.APIStatusError):
        assert error.body["type"] == "error"
        assert error.body["error"]["type"]
        return str(error.body["error"]["message"])
    assert error.type
    return str(error.body["message"])


def test_an_answer_passes_unchanged(bench: Bench, dialect: Dialect, stream: bool) -> None:
    assert dialect(App(bench.serve("answer"), stream)) == ANSWER
    assert [call.reply for call in bench.front.calls] == [call.reply for call in bench.provider.calls]


def test_upstream_needs_no_config_and_forwards_the_callers_key(bench: Bench, dialect: Dialect) -> None:
    # The URL that each provider's own SDK would be given.
    base_url = bench.script("answer") + ("/v1" if dialect in (chat, responses) else "")
    with evenkeel("serve", "--upstream", base_url) as url:
        assert dialect(App(url, key="callers-key")) == ANSWER
    assert {"callers-key", "Bearer callers-key"} & set(bench.provider.calls[0].headers.values())


def test_the_demo_answers_every_sdk(dialect: Dialect, stream: bool) -> None:
    with evenkeel("serve", "--demo") as url:
        assert dialect(App(url, stream)) == ("This is a simulated answer. No model was called to write it.", 12)


def test_a_client_key_is_checked_and_swapped_for_the_stored_one(bench: Bench, dialect: Dialect) -> None:
    policy, deployment = 'server.client_keys_env = "CLIENTS"', 'api_key_env = "STORED"'
    url = bench.serve("answer", policy=policy, deployment=deployment, CLIENTS="client-key", STORED="stored-key")
    assert "key" in refusal(dialect, App(url, key="wrong"), 401)
    assert dialect(App(url, key="client-key")) == ANSWER
    [call] = bench.provider.calls
    header = {messages: "x-api-key", gemini: "x-goog-api-key"}.get(dialect, "authorization")
    assert call.headers[header] == ("Bearer stored-key" if header == "authorization" else "stored-key")
    assert "client-key" not in str(call.headers)


@pytest.mark.parametrize("fault", ["rate_limited", "overloaded", "server_error", "error_inside", "reset"])
def test_a_passing_fault_is_retried_unseen(bench: Bench, dialect: Dialect, stream: bool, fault: str) -> None:
    assert dialect(App(bench.serve(fault, "answer"), stream)) == ANSWER
    assert (len(bench.front.calls), len(bench.provider.calls)) == (1, 2)


@pytest.mark.parametrize("fault", ["hang", "stall"])
def test_silence_is_retried_unseen(bench: Bench, dialect: Dialect, stream: bool, fault: str) -> None:
    assert dialect(App(bench.serve(fault, "answer", policy=IMPATIENT), stream)) == ANSWER
    assert len(bench.front.calls) == 1


def test_a_cut_is_retried_unseen_if_nothing_was_handed_over(bench: Bench, dialect: Dialect, stream: bool) -> None:
    assert dialect(App(bench.serve("cut", "answer", policy=RETRY + 'streams.commit = "end"'), stream)) == ANSWER
    assert len(bench.provider.calls) == 2


def test_a_stream_cut_after_its_first_token_raises(bench: Bench, dialect: Dialect) -> None:
    app = App(bench.serve("cut", "answer"), stream=True, sdk_retries=2)
    with pytest.raises(SDK_ERRORS, match="main"):
        dialect(app)
    assert ("".join(app.heard), len(bench.provider.calls)) == ("This is a", 1)


def test_keep_alives_are_skipped(bench: Bench, dialect: Dialect) -> None:
    url = bench.serve("stall", "answer", policy=IMPATIENT + 'streams.keepalive = "20ms"')
    assert dialect(App(url, stream=True)) == ANSWER
    assert bench.front.calls[0].reply.startswith(b"\n\n" if dialect is gemini else b": keep-alive\n\n")


def test_a_failure_behind_keep_alives_raises(bench: Bench, dialect: Dialect) -> None:
    policy = 'retry = { max_attempts = 2, delay = "300ms" }\nstreams.keepalive = "20ms"'
    app = App(bench.serve("overloaded", policy=policy), stream=True, sdk_retries=2)
    with pytest.raises(SDK_ERRORS, match=r"(?i)overloaded"):
        dialect(app)
    assert (app.heard, len(bench.provider.calls)) == ([], 2)
    assert bench.front.calls[0].reply.startswith((b"\n\n", b": keep-alive\n\n"))


@pytest.mark.parametrize(("fault", "status"), [("server_error", 500), ("error_inside", 502), ("reset", 502)])
def test_the_sdks_retries_do_not_multiply_the_gateways(
    bench: Bench, dialect: Dialect, stream: bool, fault: str, status: int
) -> None:
    assert refusal(dialect, App(bench.serve(fault), stream, sdk_retries=2), status)
    assert (len(bench.front.calls), len(bench.provider.calls)) == (1, ATTEMPTS)


def test_an_empty_account_gets_no_more_calls_than_from_the_sdk(bench: Bench, dialect: Dialect, stream: bool) -> None:
    url = bench.serve("no_credit")
    said = refusal(dialect, App(url, stream, sdk_retries=2), 400 if dialect is messages else 429)
    assert "billing details" in said or "credit balance" in said
    assert len(bench.provider.calls) == len(bench.front.calls) <= 3


def test_a_deadline_raises_and_names_the_deployment(bench: Bench, dialect: Dialect, stream: bool) -> None:
    url = bench.serve("hang", policy='timeouts.total = "100ms"')
    assert "main" in refusal(dialect, App(url, stream), 504)


def test_an_open_breaker_raises_without_a_call(bench: Bench, dialect: Dialect, stream: bool) -> None:
    url = bench.serve(
        "server_error", policy='retry.max_attempts = 1\nbreaker = { min_throughput = 2, break_duration = "1h" }'
    )
    for status in (500, 500, 503):
        said = refusal(dialect, App(url, stream), status)
    assert ("main" in said, len(bench.provider.calls)) == (True, 2)


@pytest.mark.parametrize(
    ("policy", "status", "cause"),
    [
        ('routes.other.deployments = ["main"]', 404, "gpt-4o"),
        ('server.max_body = "1KiB"', 413, "max_body"),
        ("spend.limit = 0.000001", 429, "spend"),
    ],
)
def test_the_gateways_own_refusals_raise_the_sdks_own_errors(
    bench: Bench, dialect: Dialect, stream: bool, policy: str, status: int, cause: str
) -> None:
    app = App(bench.serve("answer", policy=policy), stream, model="gpt-4o", prompt="hi " * 500)
    assert cause in refusal(dialect, app, status)
    assert not bench.provider.calls


@pytest.mark.parametrize("target", ["chat", "responses", "messages", "gemini"])
def test_a_translated_reply_passes_the_sdks_strict_validation(
    bench: Bench, dialect: Dialect, stream: bool, target: str
) -> None:
    url = bench.serve("answer", deployment=f'translate_to = "{target}"')
    assert dialect(App(url, stream)) == ANSWER
