"""The shape of an answer, from Python's own types or a Pydantic class."""

import datetime
import enum
import json
import re
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin

from ._binary import EvenkeelError
from ._frames import Column

if TYPE_CHECKING:
    import pydantic

_JSON_TYPES: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def field_type(name: str, kind: object) -> str:
    """As `--field` takes it. A type that the flag has a word for gets that word, so the two share their answers."""
    if isinstance(kind, str):
        return kind
    if isinstance(kind, range) and kind and kind.step == 1:
        return f"{kind[0]}..{kind[-1]}"
    schema = _schema(name, kind)
    choices = schema.get("enum", [])
    if len(choices) > 1 and all(
        isinstance(one, str) and re.fullmatch(r"[^|{\s]([^|]*[^|\s])?", one) for one in choices
    ):
        return "|".join(choices)
    if schema.keys() == {"type"}:
        return "text" if kind is str else str(schema["type"])
    return json.dumps(schema)


def _schema(name: str, kind: object) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _choices(name, arguments)
    if origin is list and arguments:
        return {"type": "array", "items": _schema(name, arguments[0])}
    if origin in (Union, types.UnionType):
        return {"anyOf": [_schema(name, one) for one in arguments]}
    if isinstance(kind, enum.EnumMeta):
        members: list[enum.Enum] = list(kind)
        return _choices(name, [member.value for member in members])
    if isinstance(kind, list | tuple | range):
        return _choices(name, kind)
    if kind is datetime.date:
        return {"type": "string", "format": "date"}
    if isinstance(kind, type) and kind in _JSON_TYPES:
        return {"type": _JSON_TYPES[kind]}
    raise _refusal(name)


def _choices(name: str, choices: Sequence[object]) -> dict[str, Any]:
    if len(choices) < 2 or any(type(one) not in _JSON_TYPES for one in choices):
        raise _refusal(name)
    kinds = sorted({_JSON_TYPES[type(one)] for one in choices})
    return {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": list(choices)}


def _refusal(name: str) -> EvenkeelError:
    return EvenkeelError(
        f"the field {name!r} must be str, int, float, bool, datetime.date, a range, two or more choices (in a list, "
        "a Literal or an Enum), or a list or a union of those; for any other type, use `schema`"
    )


def json_schema(schema: object) -> Mapping[str, Any] | None:
    if schema is None or isinstance(schema, Mapping):
        return schema
    if not hasattr(schema, "model_json_schema"):
        raise TypeError(f"`schema` must be a dictionary or a class of Pydantic 2, not {schema!r}")
    whole: dict[str, Any] = schema.model_json_schema()
    # That of a class which holds itself is only a reference.
    if reference := whole.pop("$ref", None):
        whole |= whole["$defs"][reference.rpartition("/")[2]]
    return whole


def run_validators(model: "type[pydantic.BaseModel]", columns: Sequence[Column], prefix: str) -> None:
    """Fails the rows that break a rule of the class which JSON Schema cannot state. The last column is the error."""
    import pydantic

    schema = json_schema(model) or {}
    names = {prefix + name: name for name in schema["properties"]}
    fields = {names[column.name]: column.cells for column in columns if column.name in names}
    required, errors = set(schema.get("required", ())), columns[-1].cells
    for row in range(len(errors)):
        if all(cells[row] is None for cells in fields.values()):
            continue
        answer = {name: cells[row] for name, cells in fields.items() if name in required or cells[row] is not None}
        try:
            model.model_validate_json(json.dumps(answer))
        except pydantic.ValidationError as error:
            problems = (f"`{'/'.join(map(str, one['loc'])) or model.__name__}`: {one['msg']}" for one in error.errors())
            errors[row] = f"invalid_answer: {'; '.join(problems)}"
            for cells in fields.values():
                cells[row] = None
