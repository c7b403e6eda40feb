"""Reads the rows of a pandas or polars frame, and adds columns to a copy of it. Neither library is a dependency."""

import base64
import datetime
import decimal
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from ._binary import EvenkeelError

if TYPE_CHECKING:
    import pandas
    import polars

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def to_file(frame: object, prompts: str) -> tuple[str, bytes]:
    """A file's ending and its content. The binary makes text of the values, just as it does for any other table.

    Every column is there, but only those that `prompts` may name have their cells.
    """
    if not (_is_pandas(frame) or _is_polars(frame)):
        raise TypeError(f"the table must be a pandas or polars DataFrame, not {type(frame).__name__}")
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise EvenkeelError(f"the table has more than one column named {repeated[0]!r}")
    if len(frame) == 0:
        return "", b""
    if _is_pandas(frame):
        columns: dict[str, Any] = {name: frame.iloc[:, place] for place, name in enumerate(names)}
        for level, label in enumerate(frame.index.names):
            if label is not None:
                columns.setdefault(str(label), frame.index.get_level_values(level))
        # pandas writes Parquet only with another library, and not for a column of mixed types.
        values = {name: _pandas_values(column) if _is_named(name, prompts) else [] for name, column in columns.items()}
        return _typed_rows(values, len(frame))
    assert _is_polars(frame)
    import polars

    named = [name for name in names if _is_named(name, prompts)]
    if any(frame.schema[name] == polars.Object for name in named):
        return _typed_rows(
            {name: [] for name in names} | {name: [*map(_typed, frame[name])] for name in named}, len(frame)
        )
    blank = polars.repeat(None, len(frame), dtype=polars.Boolean, eager=True)
    content = io.BytesIO()
    polars.DataFrame({name: frame[name] if name in named else blank for name in names}).write_parquet(content)
    return "parquet", content.getvalue()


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


def _is_named(column: str, prompts: str) -> bool:
    return column.strip().lower() in prompts.lower()


def _typed_rows(columns: Mapping[str, Sequence[object]], count: int) -> tuple[str, bytes]:
    rows: list[dict[str, object]] = [{} if number else dict.fromkeys(columns) for number in range(count)]
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=False):
            row[name] = value
    return "evenkeel-frame", "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def _pandas_values(column: "pandas.Series[Any] | pandas.Index[Any]") -> list[object]:
    # Some kinds of column hand out their 32-bit floats as Python's own.
    categories = getattr(column.dtype, "categories", None)
    kind = str(column.dtype if categories is None else categories.dtype).lower()
    is_narrow = bool(re.search(r"\bfloat(32|\[|>)", kind))
    return [_typed(value, is_narrow) for value in column.array]


def _is_pandas(frame: object) -> "TypeGuard[pandas.DataFrame]":
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def _is_polars(frame: object) -> "TypeGuard[polars.DataFrame]":
    return "polars" in sys.modules and isinstance(frame, sys.modules["polars"].DataFrame)


def _typed(value: object, is_narrow: bool = False) -> object:
    """The value as JSON in which every object names a type. Times are in nanoseconds."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return {"float32" if is_narrow else "float64": repr(float(value))}
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Period):
            return {"period": [value.ordinal, value.freqstr]}
        if isinstance(value, pandas.Interval):
            return _typed({"left": value.left, "right": value.right})
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        if value.ndim:
            return [_typed(item) for item in value]
        if pandas and value.dtype.kind in "mM" and value.dtype != "datetime64[D]":
            return _typed((pandas.Timedelta if value.dtype.kind == "m" else pandas.Timestamp)(value[()]))
        return _typed(value.item(), is_narrow=value.dtype.itemsize <= 4)
    if isinstance(value, datetime.datetime):
        offset = value.utcoffset()
        since = datetime.datetime.combine(value.date(), value.time(), _EPOCH.tzinfo) - _EPOCH
        nanos = _nanos(since) - _nanos(offset or datetime.timedelta()) + getattr(value, "nanosecond", 0)
        return {"moment": [nanos, None if offset is None else int(offset.total_seconds())]}
    if isinstance(value, datetime.date):
        return {"date": (value - _EPOCH.date()).days}
    if isinstance(value, datetime.time):
        return {"time": _nanos(datetime.datetime.combine(_EPOCH.date(), value, _EPOCH.tzinfo) - _EPOCH)}
    if isinstance(value, datetime.timedelta):
        return {"duration": _nanos(value) + getattr(value, "nanoseconds", 0)}
    if isinstance(value, decimal.Decimal):
        return None if value.is_nan() else {"decimal": f"{value:f}"}
    if isinstance(value, bytes | bytearray | memoryview):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"map": [[_typed(key), _typed(item, is_narrow)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_typed(item, is_narrow) for item in value]
    if isinstance(value, set | frozenset):
        # A set's own order changes from run to run, and each new prompt is paid for.
        return sorted((_typed(item) for item in value), key=json.dumps)
    if hasattr(value, "tolist"):
        return _typed(value.tolist())
    text = str(value)
    return {"opaque": type(value).__name__} if re.fullmatch("<.* at 0x[0-9a-fA-F]+>", text) else text


def _nanos(length: datetime.timedelta) -> int:
    return ((length.days * 86_400 + length.seconds) * 1_000_000 + length.microseconds) * 1000
