"""`batch ask` for a data frame."""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from ._batch import run_batch
from ._binary import Config, EvenkeelError, to_json
from ._frames import read_rows, with_column, write_rows

Frame = TypeVar("Frame")

_FOLDER = Path(".evenkeel")


def ask(
    table: Frame,
    *,
    model: str,
    prompt: str,
    fields: Mapping[str, str | Sequence[str]] | None = None,
    schema: Mapping[str, Any] | None = None,
    system: str | None = None,
    upstream: str | None = None,
    api_key_env: str | None = None,
    config: Config | None = None,
    demo: bool = False,
    api: Literal["chat", "responses", "messages", "gemini"] | None = None,
    max_tokens: int | None = None,
    params: Mapping[str, Any] | None = None,
    limit: int | None = None,
    sample: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    redrive: bool = False,
    store: str | os.PathLike[str] | None = None,
) -> Frame:
    """Asks a model about each row of a pandas or polars frame.

    Answers are saved as they arrive, so calling again asks only for what is missing.

    Args:
        table: The frame, which is not changed.
        model: The model's name.
        prompt: The prompt, in which `{{name}}` stands for the row's cell in that column.
        fields: Each new column's type: "text", "integer", "number", "boolean" or a list of choices. With no fields,
            the one new column is `answer`.
        schema: In place of `fields`, a JSON Schema for an object. Each property becomes a column.
        system: The system prompt.
        upstream: One provider's base URL. Give exactly one of this, `config` and `demo`.
        api_key_env: The variable that holds the key for `upstream`. The default is a well-known provider's usual one.
        config: The path of a config file, or a dictionary with the same keys.
        demo: Uses a simulated provider, and needs no key.
        api: The API to call. The default is "chat".
        max_tokens: The cap on each answer.
        params: Any other fields of the request, such as `{"temperature": 0}`.
        limit: Asks only this many rows, from the first.
        sample: Asks only this many rows, chosen at random but the same each time.
        max_cost: Pauses the job before its total over all runs would pass this many US dollars.
        dry_run: Prints the rows, cost and time to expect, calls nothing, and returns `table` itself.
        redrive: Asks the rows that failed in an earlier run again.
        store: A SQLite file or a postgres:// URL for the answers. The default is a file in the folder `.evenkeel`.

    Returns:
        A frame of the same kind, with the new columns and then `error`, which says why a row has no answer.

    Raises:
        EvenkeelError: An argument is wrong, or the job has paused. The message names the cause.
    """
    kinds = {name: _kind(name, kind) for name, kind in (fields or {}).items()}
    with tempfile.TemporaryDirectory(prefix="evenkeel-") as folder:
        rows, answers, schema_file = (Path(folder, name) for name in ("table.jsonl", "answers.jsonl", "schema.json"))
        write_rows(table, rows)
        schema_file.write_text(to_json(schema))
        options = {
            "output": answers,
            "model": model,
            "prompt": prompt,
            "system": system,
            "schema": None if schema is None else schema_file,
            "api": api,
            "max-tokens": max_tokens,
            "limit": limit,
            "sample": sample,
            "max-cost": max_cost,
            "store": os.fspath(store)
            if store
            else _default_store(model, prompt, system, kinds, schema, upstream, demo),
        }
        arguments = ["ask", str(rows)]
        arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
        arguments += [f"--field={name}:{kind}" for name, kind in kinds.items()]
        arguments += [f"--set={name}={to_json(value)}" for name, value in (params or {}).items()]
        arguments += ["--dry-run"] * dry_run + ["--redrive"] * redrive
        provider = {"upstream": upstream, "config": config, "demo": demo}
        run_batch(provider, {"arguments": arguments, "api_key_env": api_key_env})
        if dry_run:
            return table
        types = _types(kinds, schema)
        columns: dict[str, list[object]] = {name: [] for name in types}
        for row in read_rows(answers):
            for name, cells in columns.items():
                cells.append(row.get(name))
    for name, cells in columns.items():
        table = cast(Frame, with_column(table, name, cells, types[name]))
    return table


def _kind(name: str, kind: object) -> str:
    """A field's type, as `--field` takes it."""
    if isinstance(kind, str):
        return kind
    if isinstance(kind, Sequence) and all(isinstance(choice, str) and "|" not in choice for choice in kind):
        return "|".join(kind)
    raise EvenkeelError(
        f'the field {name!r} must be "text", "integer", "number", "boolean" or a list of strings with no "|" in '
        "them; for any other type, use `schema`"
    )


def _types(kinds: Mapping[str, str], schema: Mapping[str, Any] | None) -> dict[str, str]:
    """Each new column's type."""
    if schema:
        types = {
            name: one.get("type") if isinstance(one, Mapping) else None for name, one in schema["properties"].items()
        }
    else:
        types = {name: kind if kind in ("integer", "number", "boolean") else "string" for name, kind in kinds.items()}
    return {name: str(kind) for name, kind in (types or {"answer": "string"}).items()} | {"error": "string"}


def _default_store(*question: object) -> Path:
    """A file for each question, so that `max_cost` counts only what that question has cost."""
    try:
        if not _FOLDER.is_dir():
            _FOLDER.mkdir(mode=0o700, exist_ok=True)
            (_FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise EvenkeelError(f"cannot make a folder for the answers; give `store` a file elsewhere: {error}") from error
    return _FOLDER / f"{hashlib.sha256(to_json(question).encode()).hexdigest()[:16]}.queue.db"
