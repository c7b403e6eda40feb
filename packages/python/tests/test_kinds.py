"""`ask` and `embed` on each kind of table, and with Python's own types."""

import datetime
import enum
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import evenkeel
import pandas
import polars
import pyarrow  # type: ignore[import-untyped]
import pydantic
import pytest

from support import Provider

Rows = list[dict[str, Any]]
KINDS: dict[str, tuple[Callable[[Rows], Any], Callable[[Any], Rows]]] = {
    "list": (list, list),
    "pandas": (pandas.DataFrame, lambda frame: frame.to_dict("records")),
    "polars": (polars.DataFrame, polars.DataFrame.to_dicts),
    "arrow": (pyarrow.Table.from_pylist, pyarrow.Table.to_pylist),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_comes_back_with_a_row_for_each_model_and_sample(provider: Provider, kind: str) -> None:
    Path("a.pdf").write_text("%PDF-1.4\n")
    provider.answer = lambda call: json.dumps({"name": call.body["model"]})
    make, read = KINDS[kind]
    table = make([{"id": 7, "path": "a.pdf", "raw": b"GIF89a\0"}, {"id": 8, "path": "a.pdf", "raw": b"GIF89a\0"}])
    got = evenkeel.ask(
        table,
        model=["a", "b"],
        samples=2,
        prompt="Read these.",
        attach=["path", "raw"],
        fields={"name": str},
        prefix="x_",
        upstream=provider.url,
    )
    assert type(got) is type(table) and len(provider.calls) == 4
    assert [(row["id"], row["x_model"], row["x_sample"], row["x_name"]) for row in read(got)] == [
        (number, model, sample, model) for number in (7, 8) for model in "ab" for sample in (1, 2)
    ]
    assert [part["type"] for part in provider.calls[0].body["messages"][0]["content"]] == ["file", "image_url", "text"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gets_vectors(provider: Provider, kind: str) -> None:
    make, read = KINDS[kind]
    got = read(evenkeel.embed(make([{"text": ""}, {"text": "abc"}]), model="m", column="text", upstream=provider.url))
    assert (got[0]["embedding"], list(got[1]["embedding"])) == (None, [3, 0.5])


def test_fields_take_pythons_own_types(provider: Provider) -> None:
    answer = {"stars": 5, "mood": "sad", "size": "s|m", "tags": ["a"], "year": None}
    provider.answer = lambda _: json.dumps(answer)
    fields = {
        "stars": range(1, 6),
        "mood": enum.Enum("Mood", {"GLAD": "glad", "SAD": "sad"}),
        "size": Literal["s|m", "l"],
        "tags": list[str],
        "year": int | None,
    }
    got = evenkeel.ask([{"n": 1}], model="m", prompt="{{n}}", fields=fields, upstream=provider.url)
    assert got == [{"n": 1, **answer, "error": None}]
    assert provider.calls[0].body["response_format"]["json_schema"]["schema"]["properties"] == {
        "stars": {"type": "integer", "minimum": 1, "maximum": 5},
        "mood": {"type": "string", "enum": ["glad", "sad"]},
        "size": {"type": "string", "enum": ["s|m", "l"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "year": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }


def test_a_pydantic_class_is_held_to_its_own_validators_too(provider: Provider) -> None:
    class Count(pydantic.BaseModel):
        even: int = pydantic.Field(le=5)

        @pydantic.field_validator("even")
        @classmethod
        def must_be_even(cls, number: int) -> int:
            if number % 2:
                raise ValueError("it is odd")
            return number

    provider.answer = lambda call: json.dumps({"even": int(call.body["messages"][0]["content"])})
    table: Rows = [{"n": 2}, {"n": 3}, {"n": 6}]
    got = evenkeel.ask(table, model="m", prompt="{{n}}", schema=Count, upstream=provider.url)
    assert [row["even"] for row in got] == [2, None, None]
    assert "it is odd" in got[1]["error"] and got[2]["error"].startswith("invalid_answer")


def test_a_long_frame_with_gaps_and_pictures_goes_through_a_batch_api_at_half_price() -> None:
    numbers = pandas.array([None, *range(1, 300)], dtype="Int64")
    frame = pandas.DataFrame({"n": numbers, "text": [None, *"x" * 299], "scan": [None, *[b"\x89PNG\r\n"] * 299]})
    arguments: dict[str, Any] = {"prompt": "{{n}} {{text}}", "attach": "scan", "details": True, "demo": True}
    ordinary = evenkeel.ask(frame, model="gpt-5-mini", store="ordinary.db", **arguments)
    batched = evenkeel.ask(frame, model="gpt-5-mini", within=datetime.timedelta(seconds=200), **arguments)
    assert batched["answer"].notna().tolist() == [False] + [True] * 299
    # The demo fails some calls, and a row that fails in three batches is an ordinary call.
    shares = batched["cost"].dropna() / ordinary["cost"].dropna()
    assert set(shares.round(2)) <= {0.5, 1.0} and shares.mean() < 0.6
