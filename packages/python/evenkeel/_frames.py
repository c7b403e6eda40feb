"""Reads the rows of a pandas or polars frame, and adds columns to a copy of it. Neither library is a dependency."""

import io
import json
import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

from ._binary import EvenkeelError

if TYPE_CHECKING:
    import pandas
    import polars


def to_jsonl(frame: object, prompts: str) -> bytes:
    """The frame's rows. Only the columns that `prompts` may name have their cells, but all are in the first row."""
    if not (_is_pandas(frame) or _is_polars(frame)):
        raise TypeError(f"the table must be a pandas or polars DataFrame, not {type(frame).__name__}")
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise EvenkeelError(f"the table has more than one column named {repeated[0]!r}")
    rows: list[dict[str, object]] = [{} if number else dict.fromkeys(names) for number in range(len(frame))]
    for place, name in enumerate(names):
        if name.strip().lower() in prompts.lower():
            for row, value in zip(rows, _values(frame, place), strict=True):
                row[name] = _cell(value)
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def with_column(frame: object, name: str, cells: list[object], declared: object) -> object:
    """A copy with one more column. The old columns and the index are never converted."""
    kind = _kind(cells, declared)
    if _is_pandas(frame):
        import pandas

        dtypes = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "string": "string"}
        frame = frame.copy()
        label = name if frame.columns.nlevels == 1 else (name, *[""] * (frame.columns.nlevels - 1))
        frame[label] = pandas.Series(cells, dtype=dtypes.get(kind, "object")).array
    elif _is_polars(frame):
        import polars

        types = {"boolean": polars.Boolean, "integer": polars.Int64, "number": polars.Float64, "string": polars.String}
        if kind in types:
            column = polars.Series(name, cells, dtype=types[kind], strict=False)
        else:
            # Its JSON reader finds one type for lists and objects that differ from row to row.
            rows = io.StringIO(json.dumps([{name: cell} for cell in cells]))
            try:
                column = polars.read_json(rows, infer_schema_length=None)[name]
            except polars.exceptions.PolarsError:
                column = polars.Series(name, cells, dtype=polars.Object)
        frame = frame.with_columns(column)
    return frame


def _kind(cells: list[object], declared: object) -> str:
    """The type that the schema declares, or else the one that the cells share."""
    if isinstance(declared, str):
        return declared
    found = {type(cell) for cell in cells if cell is not None}
    kinds: dict[str, set[type]] = {"string": {str}, "boolean": {bool}, "integer": {int}, "number": {int, float}}
    return next((kind for kind, types in kinds.items() if found <= types), "object")


def _values(frame: object, place: int) -> Sequence[object]:
    if _is_pandas(frame):
        column = frame.iloc[:, place]
        return [None if is_missing else value for value, is_missing in zip(column, column.isna(), strict=True)]
    return frame.to_series(place).to_list() if _is_polars(frame) else []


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
