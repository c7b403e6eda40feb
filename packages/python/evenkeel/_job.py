"""What `ask` and `embed` share: a table goes to the binary as a file, and its new columns come back."""

import datetime
import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._batch import run_batch
from ._binary import EvenkeelError, to_json
from ._frames import FRAME_ENDING, Column, Table, save_rows

_FOLDER = Path(".evenkeel")
_ARGUMENT_NAMES = {"field": "fields", "set": "params"}


@dataclass
class Job:
    command: str
    # `upstream`, `config` and `demo`.
    provider: Mapping[str, object]
    api_key_env: str | None
    # The command's flags. A list repeats its flag, and `None` and `False` leave it out.
    options: Mapping[str, object]
    # With the provider and the table, this names the job. Jobs in one store use each other's answers, and each has a
    # total of its own.
    question: Sequence[object]
    # Text that holds the name of every column that is needed.
    mentions: str
    schema: Mapping[str, Any] | None = None

    def run(self, original: object, check: Callable[[Sequence[Column]], None] = lambda _: None) -> object:
        """Gives a table of the same kind. `check` may change the new columns first."""
        table, mentions = Table.of(original), self.mentions.lower()
        if not table.names and not table:
            return table.extended([], [])
        options = {**self.options, "store": self.options["store"] or _default_store()}
        with tempfile.TemporaryDirectory(prefix="evenkeel-") as name:
            folder = Path(name)
            if table:
                # A sample is picked by whole rows.
                source = table.save(folder, lambda name: bool(options["sample"]) or name.strip().lower() in mentions)
            else:
                # Only the binary knows the new columns, and it needs a row to work on.
                source = save_rows(folder, 1, {name: iter("?") for name in table.names})
                options |= {"limit": 0, "sample": None}
            output = folder / f"{self._name(source)}{FRAME_ENDING}"
            self._call(source, output, options, is_quiet=not table)
            if options["dry-run"]:
                return original
            columns = _read(output, has_rows=bool(table))
        check(columns)
        count = len(columns[0].cells)
        return table.extended([row * len(table) // count for row in range(count)], columns)

    def _name(self, source: Path) -> str:
        digest = hashlib.sha256(to_json([self.provider, *self.question]).encode())
        with source.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()[:16]

    def _call(self, source: Path, output: Path, options: Mapping[str, object], is_quiet: bool) -> None:
        schema_file = source.with_name("schema.json")
        arguments = [self.command, str(source), f"--output={output}", "--temporary-output"]
        if self.schema is not None:
            schema_file.write_text(to_json(self.schema))
            arguments.append(f"--schema={schema_file}")
        # The binary's messages are about files and flags that the caller never saw.
        words = {str(source): "the table", str(output): "a new frame", str(schema_file): "that you gave"}
        words |= {"the same command": "the same call", "run the command": f"call `{self.command}`"}
        words |= {"give --job a new name": "use a new `store`"}
        for flag in [*options, *self.provider, "schema", "api-key-env"]:
            switch = "=True" if isinstance(options.get(flag), bool) else ""
            words[f"--{flag}"] = f"`{_ARGUMENT_NAMES.get(flag, flag.replace('-', '_'))}{switch}`"
        for flag, values in options.items():
            for value in values if isinstance(values, list) else [values]:
                if value is not None and value is not False:
                    arguments.append(f"--{flag}" if value is True else f"--{flag}={value}")
        run_batch(self.provider, {"arguments": arguments, "api_key_env": self.api_key_env}, words, is_quiet)


def duration(within: str | datetime.timedelta | None) -> str | None:
    return f"{round(within.total_seconds())}s" if isinstance(within, datetime.timedelta) else within


def settings(params: Mapping[str, Any] | None) -> list[str]:
    return [f"{name}={to_json(value)}" for name, value in (params or {}).items()]


def _read(output: Path, has_rows: bool) -> list[Column]:
    with output.open("rb") as lines:
        columns = [Column(name, kind, []) for name, kind in json.loads(next(lines)).items()]
        while has_rows and (block := lines.readlines(1 << 20)):
            rows = json.loads(b"[%s]" % b",".join(block))
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                is_number = column.kind == "number"
                column.cells += [cell if cell is None else float(cell) for cell in cells] if is_number else cells
    return columns


def _default_store() -> Path:
    try:
        if not _FOLDER.is_dir():
            _FOLDER.mkdir(mode=0o700, exist_ok=True)
            (_FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise EvenkeelError(f"cannot make a folder for the answers; give `store` a file elsewhere: {error}") from error
    return _FOLDER / "answers.queue.db"
