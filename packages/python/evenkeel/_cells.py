"""Hands a Python value to the binary with its type. The binary makes text of it, as it does for a file's cell."""

import base64
import datetime
import decimal
import io
import json
import re
import sys
from collections.abc import Mapping

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def typed(value: object, is_narrow: bool = False) -> object:
    """The value as JSON in which every object names a type. Times are in nanoseconds."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return {"float32" if is_narrow else "float64": repr(float(value))}
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Period):
            return {"period": [value.ordinal, value.freqstr]}
        if isinstance(value, pandas.Interval):
            return typed({"left": value.left, "right": value.right})
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        if value.ndim:
            return [typed(item) for item in value]
        if pandas and value.dtype.kind in "mM" and value.dtype != "datetime64[D]":
            return typed((pandas.Timedelta if value.dtype.kind == "m" else pandas.Timestamp)(value[()]))
        return typed(value.item(), is_narrow=value.dtype.itemsize <= 4)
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
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        # What the `datasets` package makes of an image cell. PNG cannot hold every mode.
        picture = io.BytesIO()
        (value if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else value.convert("RGB")).save(picture, "PNG")
        return typed(picture.getvalue())
    if isinstance(value, Mapping):
        return {"map": [[typed(key), typed(item, is_narrow)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [typed(item, is_narrow) for item in value]
    if isinstance(value, set | frozenset):
        # A set's own order changes from run to run, and each new prompt is paid for.
        return sorted((typed(item) for item in value), key=json.dumps)
    if hasattr(value, "tolist"):
        return typed(value.tolist())
    text = str(value)
    return {"opaque": type(value).__name__} if re.fullmatch("<.* at 0x[0-9a-fA-F]+>", text) else text


def _nanos(length: datetime.timedelta) -> int:
    return ((length.days * 86_400 + length.seconds) * 1_000_000 + length.microseconds) * 1000
