"""Fills dataclasses from the server's JSON, by their type annotations."""

from __future__ import annotations

import base64
import dataclasses
import functools
import re
from datetime import datetime
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def named(key: str, **options: Any) -> Any:
    """Declares a field whose name in JSON is not its own."""
    return dataclasses.field(metadata={"json": key}, **options)


def decode(kind: type[T], value: object) -> T:
    """Fields that this version does not know are ignored, so a newer server works."""
    return cast(T, _convert(kind, value))


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if get_origin(kind) is Union:  # Optional
        return _convert(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_convert(get_args(kind)[0], item) for item in value]
    if kind is bytes:
        return base64.b64decode(value)
    if kind is datetime:
        # Before Python 3.11, fromisoformat takes no Z, and only 3 or 6 decimals.
        value = re.sub(r"\.(\d+)", lambda match: "." + match[1].ljust(6, "0")[:6], value)
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _convert(hint, value[key]) for name, key, hint in _fields(kind) if key in value})
    return value


@functools.cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    hints = get_type_hints(kind)
    return [(f.name, f.metadata.get("json", f.name), hints[f.name]) for f in dataclasses.fields(kind)]
