"""`evenkeel.ask`"""

import datetime
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evenkeel
import pandas
import pandas.testing
import polars
import polars.testing
import pytest

from support import Call, Provider, script, until

FIELDS = {"score": "integer", "mood": ["good", "bad"], "sure": "boolean", "share": "number", "why": "text"}


def rate(call: Call) -> str:
    """Scores a prompt by the number at its end. Any other prompt gets an answer that is not valid."""
    number = str(call.body["messages"][0]["content"]).split()[-1]
    answer = {"mood": "good", "sure": True, "share": 1, "why": "=007"}
    return json.dumps({"score": int(number), **answer}) if number.isdigit() else "No."


def test_a_pandas_frame_keeps_its_columns_and_index_and_gains_typed_ones(provider: Provider) -> None:
    provider.answer = rate
    table = pandas.DataFrame(
        {
            "text": ["é 1", "unclear", None, "b\n2"],
            "zip": pandas.Categorical(["007", "010", None, "007"]),
            "day": pandas.to_datetime(pandas.Series(["2024-01-31", "2024-02-01", None, None])).array,
            7: [0.5, {1}, None, [float("inf")]],
        },
        index=[3, 3, 1, 0],
    )
    before = table.copy()
    got = evenkeel.ask(table, model="gpt-4o", prompt="- {{7}} {{zip}} {{text}}", fields=FIELDS, upstream=provider.url)

    pandas.testing.assert_frame_equal(table, before)
    pandas.testing.assert_frame_equal(got.iloc[:, :4], before)
    assert list(got.columns)[4:] == [*FIELDS, "error"]
    assert [str(dtype) for dtype in got.dtypes[4:]] == ["Int64", "string", "boolean", "Float64", "string", "string"]
    assert got.iloc[0, 4:9].to_list() == [1, "good", True, 1.0, "=007"]
    assert got["score"].to_list() == [1, pandas.NA, pandas.NA, 2]
    assert got["error"].notna().to_list() == [False, True, False, False]
    assert {"- 0.5 007 é 1", '- ["inf"] 007 b\n2'} < {call.prompt for call in provider.calls}


def test_a_polars_frame_keeps_its_columns_and_gains_typed_ones(provider: Provider) -> None:
    provider.answer = rate
    table = polars.DataFrame({"n": [1, 2], "day": [datetime.date(2024, 1, 31), None], "tags": [["a"], []]})
    table = table.cast({"n": polars.UInt8})
    got = evenkeel.ask(table, model="gpt-4o", prompt="{{day}} {{n}}", fields=FIELDS, upstream=provider.url, limit=1)

    polars.testing.assert_frame_equal(got.select(table.columns), table)
    assert got.dtypes[3:] == [polars.Int64, polars.String, polars.Boolean, polars.Float64, polars.String, polars.String]
    assert got[:, 3:].rows() == [(1, "good", True, 1.0, "=007", None), (None,) * 6]
    assert [call.prompt for call in provider.calls] == ["2024-01-31 1"]


def test_a_cell_reads_the_same_from_either_kind_of_frame(provider: Provider) -> None:
    evening = pandas.Timestamp("2024-03-01 20:30", tz="America/Los_Angeles").to_pydatetime()
    cells = {
        "took": [datetime.timedelta(minutes=90)],
        "at": [evening],
        "tags": [["東京"]],
        "raw": [b"abc"],
        "x": [19.99],
    }
    by_pandas = pandas.DataFrame(cells).astype({"x": "float32"})
    by_polars = polars.DataFrame(cells).cast({"x": polars.Float32})
    prompt = " ".join(f"{{{{{name}}}}}" for name in cells)
    evenkeel.ask(by_pandas, model="a", prompt=prompt, upstream=provider.url)
    evenkeel.ask(by_polars, model="b", prompt=prompt, upstream=provider.url)
    assert [call.prompt for call in provider.calls] == ['1h 30m 2024-03-01T20:30:00-08:00 ["東京"] abc 19.99'] * 2


def test_a_prompt_can_name_an_index_and_cannot_name_a_picture(provider: Provider) -> None:
    months = pandas.period_range("2024-01", periods=1, freq="M", name="month")
    table = pandas.DataFrame({"scan": [{"bytes": b"\x89PNG", "path": "a.png"}]}, index=months)
    with pytest.raises(evenkeel.EvenkeelError, match="holds an image"):
        evenkeel.ask(table, model="gpt-4o", prompt="{{scan}}", upstream=provider.url)
    with pytest.raises(TypeError, match="one string"):
        evenkeel.ask(table, model="gpt-4o", prompt=["{{month}}"], upstream=provider.url)  # type: ignore[arg-type]
    evenkeel.ask(table, model="gpt-4o", prompt="{{month}}", upstream=provider.url)
    assert [call.prompt for call in provider.calls] == ["2024-01"]


def test_a_fallback_is_named_in_a_column(provider: Provider) -> None:
    provider.answer = lambda call: "Hello" if call.body["model"] == "tiny" else 401
    deployments = {"a": {"base_url": provider.url}, "b": {"base_url": provider.url, "model": "tiny"}}
    got = evenkeel.ask(
        polars.DataFrame({"n": [1]}), model="gpt-4o", prompt="{{n}}", config={"deployments": deployments}
    )
    assert got.to_dicts() == [{"n": 1, "answer": "Hello", "answered_by": "tiny", "error": None}]


def test_a_schema_a_config_and_other_settings_reach_the_provider(provider: Provider) -> None:
    Path("key").write_text("sk-stored")
    provider.answer = lambda _: '{"shares": [1, 0.5], "stars": 2}'
    got = evenkeel.ask(
        polars.DataFrame({"n": [1]}),
        model="gpt-4o",
        prompt="{{n}}",
        system="Be brief.",
        schema={"type": "object", "properties": {"shares": {"type": "array"}, "stars": {"enum": [1, 2, None]}}},
        config={"deployments": {"a": {"base_url": provider.url, "api_key_file": "key"}}},
        params={"temperature": 0},
    )
    [call] = provider.calls
    assert (call.key, call.body["temperature"]) == ("Bearer sk-stored", 0)
    assert call.body["messages"][0]["content"] == "Be brief."
    assert got.rows() == [(1, [1.0, 0.5], 2, None)]
    assert got.dtypes[1:3] == [polars.List(polars.Float64), polars.Int64]


def test_nothing_is_paid_for_twice_or_in_a_dry_run(provider: Provider, capsys: pytest.CaptureFixture[str]) -> None:
    provider.answer = lambda call: f"Got {call.prompt}"

    def ask(*numbers: int, dry_run: bool = False) -> polars.DataFrame:
        table = polars.DataFrame({"n": numbers})
        return evenkeel.ask(table, model="gpt-4o", prompt="{{n}}", upstream=provider.url, dry_run=dry_run)

    assert (ask(1, 2, dry_run=True).columns, provider.calls) == (["n"], [])
    assert "$" in capsys.readouterr().err
    ask(1, 2)
    assert ask(3, 2, 1)["answer"].to_list() == ["Got 3", "Got 2", "Got 1"]
    assert sorted(call.prompt for call in provider.calls) == ["1", "2", "3"]
    assert os.listdir() == [".evenkeel"] and Path(".evenkeel/.gitignore").read_text() == "*\n"


def test_parts_of_a_frame_can_be_asked_at_once_and_an_empty_part_gets_the_same_columns(provider: Provider) -> None:
    provider.answer = rate

    def ask(part: polars.DataFrame) -> polars.DataFrame:
        return evenkeel.ask(part, model="gpt-4o", prompt="{{N}}", fields=FIELDS, upstream=provider.url)

    table = polars.DataFrame({"n": range(30)})
    with ThreadPoolExecutor() as pool:
        got = polars.concat(pool.map(ask, [table[:0], *table.iter_slices(10)]))
    assert (got["score"].to_list(), len(provider.calls)) == (list(range(30)), 30)


def test_a_mistake_is_named_before_any_call(provider: Provider) -> None:
    table = pandas.DataFrame({"text": ["a"], "score": [1]})
    mistakes: list[tuple[str, dict[str, str | list[str]], str]] = [
        ("{{txet}}", {}, "txet"),
        ("{{text}}", {"score": "integer"}, "score"),
        ("{{text}}", {"stars": "intger"}, "intger"),
        ("{{text}}", {"mood": ["a|b"]}, "mood"),
    ]
    for prompt, fields, cause in mistakes:
        with pytest.raises(evenkeel.EvenkeelError, match=cause):
            evenkeel.ask(table, model="gpt-4o", prompt=prompt, fields=fields, upstream=provider.url)
    with pytest.raises(TypeError, match="not dict"):
        evenkeel.ask({"text": ["a"]}, model="gpt-4o", prompt="{{text}}", upstream=provider.url)
    assert not provider.calls


def test_a_pause_raises_its_cause_and_the_same_call_resumes(
    provider: Provider, monkeypatch: pytest.MonkeyPatch
) -> None:
    provider.answer = lambda call: "Hello" if call.key == "Bearer sk-right" else 401

    def ask(key: str) -> polars.DataFrame:
        monkeypatch.setenv("KEY", key)
        table = polars.DataFrame({"n": [1]})
        return evenkeel.ask(table, model="gpt-4o", prompt="{{n}}", upstream=provider.url, api_key_env="KEY")

    with pytest.raises(evenkeel.EvenkeelError, match="Check the API key") as raised:
        ask("sk-wrong")
    assert "--" not in str(raised.value)
    assert ask("sk-right").rows() == [(1, "Hello", None)]


def test_progress_is_drawn_in_place_while_a_call_runs(
    provider: Provider, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    def answer(_: Call) -> str:
        until(lambda: "\r0 of 1 " in capsys.readouterr().err)
        return "Hello"

    provider.answer = answer
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    got = evenkeel.ask(polars.DataFrame({"n": [1]}), model="gpt-4o", prompt="{{n}}", upstream=provider.url)
    assert got["answer"].to_list() == ["Hello"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_job_stops_with_its_caller_and_keeps_the_answer_in_flight(provider: Provider, ending: int) -> None:
    may_answer = threading.Event()
    provider.answer = lambda _: "Hello" if may_answer.wait(60) else 500
    program = f"""import polars
signal.signal(signal.SIGINT, signal.default_int_handler)
table = polars.DataFrame({{"n": [1]}})
print(evenkeel.ask(table, model="gpt-4o", prompt="{{{{n}}}}", upstream="{provider.url}").rows())
"""
    with script(program) as process:
        until(lambda: provider.calls)
        os.killpg(process.pid, ending)
        may_answer.set()
        assert process.wait() == -ending
    with script(program) as process:
        assert process.communicate()[0] == "[(1, 'Hello', None)]\n"
    assert len(provider.calls) == 1
