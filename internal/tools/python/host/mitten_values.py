"""Turns a tool's result into JSON's types, and JSON's into Python's."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import enum
import math
import os
from collections.abc import Iterator, Mapping, MappingView, Sequence
from collections.abc import Set as AbstractSet
from typing import Any


class MismatchError(Exception):
    """An argument does not fit its parameter."""


def plain(value: Any) -> Any:
    """Return parsed JSON with floats in place of its exact decimals."""
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


def to_json(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Return value in JSON's types. What has no such form becomes its text."""
    if isinstance(value, enum.Enum):
        return to_json(value.value, parents)
    if isinstance(value, float) and not math.isfinite(value):
        return str(decimal.Decimal(value))
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (bytes, bytearray, memoryview)):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if id(value) in parents:
        raise ValueError("the result contains itself, so it cannot be JSON")
    parents = (*parents, id(value))
    parts = parts_of(value)
    if isinstance(parts, Mapping):
        return {key_of(key): to_json(item, parents) for key, item in parts.items()}
    if isinstance(parts, list):
        return [to_json(item, parents) for item in parts]
    return str(value) if parts is value else to_json(parts, parents)


def key_of(key: Any) -> Any:
    key = to_json(key)
    return str(key) if isinstance(key, (list, dict)) else key


def parts_of(value: Any) -> Any:
    if isinstance(value, (Mapping, list, type)):
        return value
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if isinstance(value, AbstractSet) and not isinstance(value, MappingView):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    # Pydantic 2 and 1, named tuples, NumPy and pandas.
    for method in ("model_dump", "dict", "_asdict", "tolist", "to_dict"):
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    if isinstance(value, (Sequence, Iterator, MappingView)):
        items: Any = value
        return list(items)
    return value
