"""`batch ask` for a data frame."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from ._batch import run_batch
from ._binary import Config, EvenkeelError, to_json
from ._frames import to_file, with_column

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
    api: Literal["chat", "responses", "messages"] | None = None,
    max_tokens: int | None = None,
    params: Mapping[str, Any] | None = None,
    limit: int | None = None,
    sample: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    redrive: bool = False,
    keep_going: bool = False,
    error_column: str = "error",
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
        max_cost: Pauses before the cost of this question on this table, over all calls, would pass this many dollars.
        dry_run: Prints the rows, cost and time to expect, calls nothing, and returns `table` itself.
        redrive: Asks the rows that failed in an earlier run again.
        keep_going: Goes on even if the first twenty rows all fail in the same way.
        error_column: The name of the last column.
        store: A SQLite file or a postgres:// URL for the answers. The default is a file in the folder `.evenkeel`.

    Returns:
        A frame of the same kind, with the new columns and then `error`, which says why a row has no answer. If a
        fallback answered, `answered_by` comes before that, and names each row's model.

    Raises:
        EvenkeelError: An argument is wrong, or the job has paused. The message names the cause.
    """
    for argument, text in {"model": model, "prompt": prompt, "system": "" if system is None else system}.items():
        if not isinstance(text, str):
            raise TypeError(
                f"`{argument}` must be one string, not {type(text).__name__}; to try several, call `ask` for each"
            )
    kinds = {name.strip(): _kind(name, kind) for name, kind in (fields or {}).items()}
    provider = {"upstream": upstream, "config": config, "demo": demo}
    ending, rows = to_file(table, f"{prompt} {system or ''}")
    # The output's name is the job's. Jobs in one store use each other's answers, and each has a total of its own.
    job = hashlib.sha256(to_json([provider, model, prompt, system, kinds, schema]).encode() + rows).hexdigest()[:16]
    with tempfile.TemporaryDirectory(prefix="evenkeel-") as folder:
        source, output, schema_file = (
            Path(folder, name) for name in (f"table.{ending}", f"{job}.jsonl", "schema.json")
        )
        source.write_bytes(rows)
        schema_file.write_text(to_json(schema))
        options = {
            "output": output,
            "model": model,
            "prompt": prompt,
            "system": system,
            "schema": None if schema is None else schema_file,
            "api": api,
            "max-tokens": max_tokens,
            "limit": limit,
            "sample": sample,
            "max-cost": max_cost,
            "error-column": error_column,
            "store": os.fspath(store or _default_store()),
        }
        switches = {"dry-run": dry_run, "redrive": redrive, "keep-going": keep_going}
        arguments = ["ask", str(source), "--temporary-output"]
        arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
        arguments += [f"--{name}" for name, is_on in switches.items() if is_on]
        arguments += [f"--field={name}:{kind}" for name, kind in kinds.items()]
        arguments += [f"--set={name}={to_json(value)}" for name, value in (params or {}).items()]
        # The binary's messages are about files and flags that the caller never saw.
        words = {str(source): "the table", str(output): "a new frame", str(schema_file): "that you gave"}
        words |= {f"--{name}": f"`{name.replace('-', '_')}`" for name in [*options, *provider, "api-key-env"]}
        words |= {f"--{name}": f"`{name.replace('-', '_')}=True`" for name in switches}
        words |= {"--field": "`fields`", "--set": "`params`", "the same command": "the same call"}
        words |= {"run the command": "call `ask`", "give --job a new name": "use a new `store`"}
        if rows:
            run_batch(provider, {"arguments": arguments, "api_key_env": api_key_env}, words)
        if dry_run:
            return table
        answers = [json.loads(line) for line in output.read_bytes().splitlines()] if rows else []
    types = _types(kinds, schema)
    # The column that names each row's model comes just before the last, and only if a fallback answered.
    if answers and (before_last := list(answers[0])[-2]) not in types:
        types[before_last] = "string"
    for name, kind in {**types, error_column: "string"}.items():
        table = cast(Frame, with_column(table, name, [row.get(name) for row in answers], kind))
    return table


def _kind(name: str, kind: object) -> str:
    """A field's type, as `--field` takes it."""
    if isinstance(kind, str):
        return kind
    if (
        isinstance(kind, Sequence)
        and len(kind) > 1
        and all(isinstance(choice, str) and "|" not in choice for choice in kind)
    ):
        return "|".join(kind)
    raise EvenkeelError(
        f'the field {name!r} must be "text", "integer", "number", "boolean" or a list of two or more strings '
        'with no "|" in them; for any other type, use `schema`'
    )


def _types(kinds: Mapping[str, str], schema: Mapping[str, Any] | None) -> dict[str, object]:
    """Each new column's `type` in JSON Schema."""
    if schema:
        return {name: isinstance(one, Mapping) and one.get("type") for name, one in schema["properties"].items()}
    kinds = {name: kind.strip() for name, kind in kinds.items()} or {"answer": "text"}
    return {name: kind if kind in ("integer", "number", "boolean") else "string" for name, kind in kinds.items()}


def _default_store() -> Path:
    try:
        if not _FOLDER.is_dir():
            _FOLDER.mkdir(mode=0o700, exist_ok=True)
            (_FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise EvenkeelError(f"cannot make a folder for the answers; give `store` a file elsewhere: {error}") from error
    return _FOLDER / "answers.queue.db"
