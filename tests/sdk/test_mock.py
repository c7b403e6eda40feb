"""The official SDKs accept what `evenkeel mock` says: its answers, its streams and its errors."""

from pathlib import Path

import pytest

from sdks import SDK_ERRORS, App, Dialect
from servers import ANSWER, PATHS, evenkeel


def test_answers_have_text_and_usage(mock: str, dialect: Dialect, stream: bool) -> None:
    assert dialect(App(mock, stream)) == ANSWER


@pytest.mark.parametrize("fault", ["rate_limited", "no_credit", "overloaded", "server_error", "error_inside"])
def test_each_fault_raises_the_sdks_own_error(mock: str, dialect: Dialect, fault: str) -> None:
    with pytest.raises(SDK_ERRORS) as raised:
        dialect(App(mock + PATHS[fault], stream=True))
    assert not any(word in type(raised.value).__name__ for word in ("Validation", "Connection", "NotFound"))


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_and_embeddings(mock: str) -> None:
    with App(mock).openai() as client:
        capped = client.completions.create(model="m", prompt="hi", max_tokens=2).choices[0]
        assert (capped.text, capped.finish_reason) == ("This is", "length")
        assert [len(row.embedding) for row in client.embeddings.create(model="m", input=["a", "b"]).data] == [16, 16]


def test_each_sdk_lists_the_model(mock: str) -> None:
    app = App(mock)
    with app.openai() as first, app.anthropic() as second, app.gemini() as third:
        assert [model.id for model in first.models.list()] == ["simulated"]
        assert [model.id for model in second.models.list()] == ["simulated"]
        assert [model.name for model in third.models.list()] == ["models/simulated"]


@pytest.mark.parametrize(
    ("fault", "status"), [("throttled", 429), ("bad_key", 401), ("gateway_timeout", 504), ("maintenance", 503)]
)
def test_an_incidents_fault_has_its_status(tmp_path: Path, dialect: Dialect, fault: str, status: int) -> None:
    scenario = tmp_path / "scenario.toml"
    scenario.write_text(f'[[providers]]\nlatency = "1ms"\nphases = [{{ faults.{fault} = 1 }}]\n')
    with evenkeel("mock", "--scenario", scenario) as url, pytest.raises(SDK_ERRORS) as raised:
        dialect(App(url))
    seen = getattr(raised.value, "status_code", None) or getattr(raised.value, "code", None)
    # Anthropic's overload is a 529.
    assert (503 if seen == 529 else seen) == status
