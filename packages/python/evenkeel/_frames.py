"""Reads the rows of a pandas or polars frame, and adds columns to a copy of it. Neither library is a dependency."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from ._binary import EvenkeelError

if TYPE_CHECKING:
    import pandas
    import polars


def write_rows(frame: object, path: Path) -> None:
    """Saves the frame as JSONL."""
    rows: Iterable[Iterable[object]]
    if _is_pandas(frame):
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    elif _is_polars(frame):
        rows = frame.iter_rows()
    else:
        raise TypeError(f"the table must be a pandas or polars DataFrame, not {type(frame).__name__}")
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise EvenkeelError(f"the table has more than one column named {repeated[0]!r}")
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            print(json.dumps(dict(zip(names, map(_cell, row), strict=True))), file=file)


def read_rows(path: Path) -> Iterator[dict[str, object]]:
    with path.open("rb") as file:
        yield from map(json.loads, file)


def with_column(frame: object, name: str, cells: list[object], kind: str) -> object:
    """A copy with one more column, for a type of JSON Schema. The old columns and the index are never converted."""
    if _is_pandas(frame):
        import pandas

        dtype = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "string": "string"}.get(kind, "object")
        frame = frame.copy()
        try:
            frame[name] = pandas.Series(cells, dtype=dtype).array
        except (OverflowError, TypeError):
            # A model may answer with a whole number of any size.
            frame[name] = pandas.Series(cells, dtype="object").array
    elif _is_polars(frame):
        import polars

        types = {"boolean": polars.Boolean, "integer": polars.Int64, "number": polars.Float64, "string": polars.String}
        try:
            column = polars.Series(name, cells, dtype=types.get(kind))
        except (OverflowError, TypeError):
            column = polars.Series(name, cells, dtype=polars.Object)
        frame = frame.with_columns(column)
    return frame


def _is_pandas(frame: object) -> "TypeGuard[pandas.DataFrame]":
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def _is_polars(frame: object) -> "TypeGuard[polars.DataFrame]":
    return "polars" in sys.modules and isinstance(frame, sys.modules["polars"].DataFrame)


def _cell(value: object) -> object:
    """The value as JSON can hold it."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _cell(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cell(item) for item in value]
    # numpy's arrays and numbers.
    return _cell(value.tolist()) if hasattr(value, "tolist") else str(value)
