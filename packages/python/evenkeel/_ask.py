"""`batch ask` and `batch embed` for a table in memory."""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

from ._binary import Config
from ._fields import field_type, json_schema, run_validators
from ._job import Job, duration, settings

Frame = TypeVar("Frame")


def ask(
    table: Frame,
    *,
    model: str | Sequence[str],
    prompt: str | None = None,
    fields: Mapping[str, object] | None = None,
    schema: Mapping[str, Any] | type | None = None,
    system: str | None = None,
    messages: str | None = None,
    attach: str | Sequence[str] = (),
    attach_root: str | os.PathLike[str] | None = None,
    samples: int = 1,
    upstream: str | None = None,
    api_key_env: str | None = None,
    config: Config | None = None,
    demo: bool = False,
    api: Literal["chat", "responses", "messages"] | None = None,
    max_tokens: int | None = None,
    params: Mapping[str, Any] | None = None,
    within: str | datetime.timedelta | None = None,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    redrive: bool = False,
    keep_going: bool = False,
    prefix: str = "",
    details: bool = False,
    error_column: str = "error",
    store: str | os.PathLike[str] | None = None,
) -> Frame:
    """Asks a model about each row of a table.

    Answers are saved as they arrive, so calling again asks only for what is missing.

    Args:
        table: A pandas or polars frame, an Arrow table or a list of dictionaries. It is not changed.
        model: The model's name, or a list of names to ask every row of each.
        prompt: The prompt, in which `{{name}}` stands for the row's cell in that column.
        fields: Each new column's type: `str`, `int`, `float`, `bool`, `range(1, 6)`, choices (in a list, a `Literal`
            or an `Enum`), a list or a union of types, or the text that `--field` takes. With no fields, the one new
            column is `answer`.
        schema: In place of `fields`, a Pydantic class or a JSON Schema for an object. Each property becomes a column.
        system: The system prompt.
        messages: The column that holds a conversation, as a list of `role` and `content`. It goes before the prompt.
        attach: The column or columns to send as images or PDFs. A cell is a path from the working folder, a URL,
            bytes, a Pillow image or a Hugging Face image cell.
        attach_root: Another folder that those paths may lead into.
        samples: How many times to ask each row.
        upstream: One provider's base URL. Give exactly one of this, `config` and `demo`.
        api_key_env: The variable that holds the key for `upstream`. The default is a well-known provider's usual one.
        config: The path of a config file, or a dictionary with the same keys.
        demo: Uses a simulated provider, and needs no key.
        api: The API to call. The default is "chat".
        max_tokens: The cap on each answer.
        params: Any other fields of the request, such as `{"temperature": 0}`.
        within: Uses the provider's Batch API at half price, and has the table ready in this time, such as "8h".
        concurrency: The most calls at once.
        limit: Asks only this many rows, from the first.
        sample: Asks only this many rows, chosen at random but the same each time.
        max_cost: Pauses before the cost of this question on this table, over all calls, would pass this many dollars.
        dry_run: Prints the rows, cost and time to expect, calls nothing, and returns `table` itself.
        redrive: Asks the rows that failed in an earlier run again.
        keep_going: Goes on even if the first twenty rows all fail in the same way.
        prefix: Goes before the name of each new column.
        details: Adds the columns `answered_by`, `input_tokens`, `output_tokens` and `cost`.
        error_column: The name of the last column.
        store: A SQLite file or a postgres:// URL for the answers. The default is a file in the folder `.evenkeel`.

    Returns:
        A table of the same kind, with the new columns and then `error`, which says why a row has no answer. If a
        fallback answered, `answered_by` names each row's model. With several models or samples, each row and its
        index repeat, and the columns `model` and `sample` tell the copies apart.

    Raises:
        EvenkeelError: An argument is wrong, or the job has paused. The message names the cause.
    """
    _ensure_text(prompt=prompt, system=system, messages=messages, prefix=prefix)
    models, attached = _names("model", model), _names("attach", attach)
    kinds = {name.strip(): field_type(name, kind) for name, kind in (fields or {}).items()}
    shape = json_schema(schema)
    options = {
        "model": models,
        "prompt": prompt,
        "system": system,
        "messages": messages,
        "attach": attached,
        "attach-root": attach_root and os.fspath(attach_root),
        "samples": samples,
        "field": [f"{name}:{kind}" for name, kind in kinds.items()],
        "api": api,
        "max-tokens": max_tokens,
        "set": settings(params),
        "within": duration(within),
        "concurrency": concurrency,
        "limit": limit,
        "sample": sample,
        "max-cost": max_cost,
        "dry-run": bool(dry_run),
        "redrive": bool(redrive),
        "keep-going": bool(keep_going),
        "prefix": prefix,
        "details": bool(details),
        "error-column": error_column,
        "store": store and os.fspath(store),
    }
    inputs = [*attached, *filter(None, [messages])]
    job = Job(
        command="ask",
        provider={"upstream": upstream, "config": config, "demo": demo},
        api_key_env=api_key_env,
        options=options,
        question=[models[0] if len(models) == 1 else models, prompt, system, kinds, shape, *inputs],
        mentions=" ".join([prompt or "", system or "", *inputs]),
        schema=shape,
    )
    if isinstance(schema, type):
        return cast(Frame, job.run(table, lambda columns: run_validators(schema, columns, prefix)))
    return cast(Frame, job.run(table))


def embed(
    table: Frame,
    *,
    model: str,
    column: str,
    upstream: str | None = None,
    api_key_env: str | None = None,
    config: Config | None = None,
    demo: bool = False,
    params: Mapping[str, Any] | None = None,
    rows_per_call: int | None = None,
    within: str | datetime.timedelta | None = None,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    redrive: bool = False,
    keep_going: bool = False,
    prefix: str = "",
    details: bool = False,
    error_column: str = "error",
    store: str | os.PathLike[str] | None = None,
) -> Frame:
    """Embeds one column of a table. The arguments that are not listed here are those of `ask`.

    Args:
        column: The column whose text is embedded.
        params: Any other fields of the request, such as `{"dimensions": 256}`.
        rows_per_call: The most rows in one call. The default is 64.

    Returns:
        A table of the same kind, with the columns `embedding`, which holds 32-bit floats, and `error`.

    Raises:
        EvenkeelError: An argument is wrong, or the job has paused. The message names the cause.
    """
    _ensure_text(model=model, column=column, prefix=prefix)
    options = {
        "model": model,
        "column": column,
        "set": settings(params),
        "rows-per-call": rows_per_call,
        "within": duration(within),
        "concurrency": concurrency,
        "limit": limit,
        "sample": sample,
        "max-cost": max_cost,
        "dry-run": bool(dry_run),
        "redrive": bool(redrive),
        "keep-going": bool(keep_going),
        "prefix": prefix,
        "details": bool(details),
        "error-column": error_column,
        "store": store and os.fspath(store),
    }
    job = Job(
        command="embed",
        provider={"upstream": upstream, "config": config, "demo": demo},
        api_key_env=api_key_env,
        options=options,
        question=[model, column, params],
        mentions=column,
    )
    return cast(Frame, job.run(table))


def _ensure_text(**arguments: object) -> None:
    for argument, text in arguments.items():
        if not isinstance(text, str | None):
            raise TypeError(
                f"`{argument}` must be one string, not {type(text).__name__}; to try several, make a call for each"
            )


def _names(argument: str, names: str | Sequence[str] | None) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or ())
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"`{argument}` must be a name or a list of names")
    return listed
