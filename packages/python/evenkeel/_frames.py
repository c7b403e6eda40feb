"""The kinds of table: how each goes to the binary, and how it gains columns. No library of tables is a dependency."""

import array
import base64
import io
import json
import re
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._binary import EvenkeelError
from ._cells import typed

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow  # type: ignore[import-untyped]

FRAME_ENDING = ".evenkeel-frame"
_CELLS_AT_ONCE = 256

IsNeeded = Callable[[str], bool]
Kind = TypeVar("Kind", bound=Sized)
Rows = list[Mapping[object, object]]


@dataclass
class Column:
    name: str
    # "string", "integer", "number", "boolean", "object", or "vector", whose cells are 32-bit floats in base64.
    kind: str
    cells: list[Any]


class Table(ABC, Generic[Kind]):
    def __init__(self, original: Kind, labels: Iterable[object]) -> None:
        self.original = original
        self.names = [str(label) for label in labels]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise EvenkeelError(f"the table has more than one column named {repeated[0]!r}")

    @staticmethod
    def of(table: object) -> "Table[Any]":
        kinds: list[tuple[str, str, Callable[[Any], Table[Any]]]] = [
            ("pandas", "DataFrame", _Pandas),
            ("polars", "DataFrame", _Polars),
            ("pyarrow", "Table", _Arrow),
        ]
        for library, name, kind in kinds:
            if (module := sys.modules.get(library)) and isinstance(table, getattr(module, name)):
                return kind(table)
        if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
            return _Dictionaries(table)
        raise TypeError(
            "the table must be a pandas or polars DataFrame, an Arrow table or a list of dictionaries, "
            f"not {type(table).__name__}"
        )

    def __len__(self) -> int:
        return len(self.original)

    @abstractmethod
    def save(self, folder: Path, is_needed: IsNeeded) -> Path:
        """Writes a file that has every column, but the cells of only those that are needed."""

    @abstractmethod
    def extended(self, rows: Sequence[int], columns: Sequence[Column]) -> Kind:
        """A copy of these `rows`, with more `columns`. The old columns are never converted."""


def save_rows(folder: Path, count: int, columns: Mapping[str, Iterator[object] | None]) -> Path:
    """A row at a time, since a cell can be a whole picture."""
    path = folder / f"table{FRAME_ENDING}"
    filled = {name: cells for name, cells in columns.items() if cells is not None}
    with path.open("w", encoding="ascii", newline="") as file:
        for number, *cells in zip_longest(range(count), *filled.values()):
            row = {} if number else dict.fromkeys(columns)
            row.update(zip(filled, cells, strict=True))
            file.write(json.dumps(row) + "\n")
    return path


class _Pandas(Table["pandas.DataFrame"]):
    def __init__(self, frame: "pandas.DataFrame") -> None:
        super().__init__(frame, frame.columns)
        self._columns: dict[str, Any] = {name: frame.iloc[:, place] for place, name in enumerate(self.names)}
        for level, label in enumerate(frame.index.names):
            if label is not None:
                self._columns.setdefault(str(label), frame.index.get_level_values(level))
        self.names = list(self._columns)

    def save(self, folder: Path, is_needed: IsNeeded) -> Path:
        # pandas writes Parquet only with another library, and not for a column of mixed types.
        cells = {name: self._cells(column) if is_needed(name) else None for name, column in self._columns.items()}
        return save_rows(folder, len(self), cells)

    @staticmethod
    def _cells(column: "pandas.Series[Any] | pandas.Index[Any]") -> Iterator[object]:
        if column.dtype.kind in "iub" or str(column.dtype) in ("str", "string"):
            # An array is slow to hand out its values one by one.
            parts = (column.array[first : first + _CELLS_AT_ONCE] for first in range(0, len(column), _CELLS_AT_ONCE))
            return map(typed, chain.from_iterable(part.tolist() for part in parts))
        # Some kinds of column hand out their 32-bit floats as Python's own.
        categories = getattr(column.dtype, "categories", None)
        kind = str(column.dtype if categories is None else categories.dtype).lower()
        is_narrow = bool(re.search(r"\bfloat(32|\[|>)", kind))
        return (typed(value, is_narrow) for value in column.array)

    def extended(self, rows: Sequence[int], columns: Sequence[Column]) -> "pandas.DataFrame":
        import pandas

        dtypes = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "string": "string"}
        frame = self.original.copy() if len(rows) == len(self) else self.original.take(rows)
        levels = frame.columns.nlevels
        for column in columns:
            label = column.name if levels == 1 else (column.name, *[""] * (levels - 1))
            frame[label] = pandas.Series(_values(column), dtype=dtypes.get(column.kind, "object")).array
        return frame


class _Polars(Table["polars.DataFrame"]):
    def __init__(self, frame: "polars.DataFrame") -> None:
        super().__init__(frame, frame.columns)

    def save(self, folder: Path, is_needed: IsNeeded) -> Path:
        import polars

        frame = self.original
        if any(frame.schema[name] == polars.Object for name in filter(is_needed, self.names)):
            cells = {name: map(typed, frame[name]) if is_needed(name) else None for name in self.names}
            return save_rows(folder, len(self), cells)
        blank = polars.repeat(None, len(self), dtype=polars.Boolean, eager=True)
        needed = polars.DataFrame({name: frame[name] if is_needed(name) else blank for name in self.names})
        needed.write_parquet(path := folder / "table.parquet")
        return path

    def extended(self, rows: Sequence[int], columns: Sequence[Column]) -> "polars.DataFrame":
        frame = self.original if len(rows) == len(self) else self.original[rows]
        return frame.with_columns(map(self._series, columns))

    @staticmethod
    def _series(column: Column) -> "polars.Series":
        import polars

        types = {"boolean": polars.Boolean, "integer": polars.Int64, "number": polars.Float64, "string": polars.String}
        if column.kind in types:
            return polars.Series(column.name, column.cells, dtype=types[column.kind], strict=False)
        if column.kind == "vector":
            vectors = [None if cell is None else polars.Series(cell, dtype=polars.Float32) for cell in _values(column)]
            return polars.Series(column.name, vectors, dtype=polars.List(polars.Float32))
        # Its JSON reader finds one type for lists and objects that differ from row to row.
        rows = io.StringIO(json.dumps([{column.name: cell} for cell in column.cells]))
        try:
            return polars.read_json(rows, infer_schema_length=None)[column.name]
        except polars.exceptions.PolarsError:
            return polars.Series(column.name, column.cells, dtype=polars.Object if column.cells else polars.Null)


class _Arrow(Table["pyarrow.Table"]):
    def __init__(self, table: "pyarrow.Table") -> None:
        super().__init__(table, table.column_names)

    def save(self, folder: Path, is_needed: IsNeeded) -> Path:
        import pyarrow.parquet  # type: ignore[import-untyped]

        blank = pyarrow.nulls(len(self), pyarrow.bool_())
        needed = pyarrow.table({name: self.original[name] if is_needed(name) else blank for name in self.names})
        pyarrow.parquet.write_table(needed, path := folder / "table.parquet")
        return path

    def extended(self, rows: Sequence[int], columns: Sequence[Column]) -> "pyarrow.Table":
        import pyarrow

        types = {"boolean": pyarrow.bool_(), "integer": pyarrow.int64(), "number": pyarrow.float64()}
        types |= {"string": pyarrow.string(), "vector": pyarrow.list_(pyarrow.float32())}
        table = self.original if len(rows) == len(self) else self.original.take(rows)
        for column in columns:
            try:
                cells = pyarrow.array(_values(column), types.get(column.kind))
            except (pyarrow.ArrowException, OverflowError):
                # Values that share no type are JSON text, as they are in a Parquet file.
                cells = pyarrow.array([None if cell is None else json.dumps(cell) for cell in column.cells])
            table = table.append_column(column.name, cells)
        return table


class _Dictionaries(Table[Rows]):
    def __init__(self, rows: Rows) -> None:
        self._keys = list(dict.fromkeys(key for row in rows for key in row))
        super().__init__(rows, self._keys)

    def save(self, folder: Path, is_needed: IsNeeded) -> Path:
        cells = {str(key): self._cells(key) if is_needed(str(key)) else None for key in self._keys}
        return save_rows(folder, len(self), cells)

    def _cells(self, key: object) -> Iterator[object]:
        return (typed(row.get(key)) for row in self.original)

    def extended(self, rows: Sequence[int], columns: Sequence[Column]) -> Rows:
        new = {column.name: _values(column, as_lists=True) for column in columns}
        return [
            {**self.original[row], **{name: values[place] for name, values in new.items()}}
            for place, row in enumerate(rows)
        ]


def _values(column: Column, as_lists: bool = False) -> list[Any]:
    """A vector is a NumPy array where that library is in use, since a list takes eight times the memory."""
    if column.kind != "vector":
        return column.cells
    numpy = None if as_lists else sys.modules.get("numpy")

    def vector(encoded: str) -> object:
        numbers = array.array("f", base64.b64decode(encoded))
        return numpy.array(numbers, dtype="float32") if numpy else numbers.tolist()

    return [None if cell is None else vector(cell) for cell in column.cells]
