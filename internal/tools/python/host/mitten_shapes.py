"""Derives from a type both its JSON Schema and the way from JSON to it."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import sys
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from mitten_docs import parse_docstring
from mitten_hints import evaluate
from mitten_values import MismatchError, plain, to_json

Schema = dict[str, Any]
Names = dict[str, Any]
EMPTY = inspect.Parameter.empty


class Shape(NamedTuple):
    schema: Schema
    convert: Callable[[Any], Any]


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    default: Any = EMPTY
    description: str = ""


def checked(schema: Schema, kinds: tuple[type, ...], make: Any) -> Shape:
    """Return a shape that refuses other kinds, so that a union can try the next."""

    def convert(value: Any) -> Any:
        if type(value) not in kinds:
            raise MismatchError(f"{plain(value)!r:.80} is of the wrong type")
        try:
            return make(value)
        except (ValueError, ArithmeticError) as error:
            raise MismatchError(str(error)) from None

    return Shape(schema, convert)


def whole(number: Any) -> int:
    if number != int(number):
        raise ValueError(f"{number} is not a whole number")
    return int(number)


def text(make: Any, **keywords: str) -> Shape:
    return checked({"type": "string", **keywords}, (str,), make)


def moment(kind: Any, name: str) -> Shape:
    # Before Python 3.11, fromisoformat does not know Z.
    return text(lambda v: kind.fromisoformat(v.replace("Z", "+00:00")), format=name)


NUMBER = (int, decimal.Decimal)
SCALARS: dict[Any, Shape] = {
    type(None): checked({"type": "null"}, (type(None),), plain),
    bool: checked({"type": "boolean"}, (bool,), bool),
    int: checked({"type": "integer"}, NUMBER, whole),
    float: checked({"type": "number"}, NUMBER, float),
    str: text(str),
    bytes: text(str.encode),
    decimal.Decimal: checked(
        {"type": ["number", "string"]}, (*NUMBER, str), decimal.Decimal
    ),
    datetime.datetime: moment(datetime.datetime, "date-time"),
    datetime.date: moment(datetime.date, "date"),
    datetime.time: moment(datetime.time, "time"),
    datetime.timedelta: checked(
        {"type": "number", "description": "In seconds."},
        NUMBER,
        lambda v: datetime.timedelta(seconds=float(v)),
    ),
    uuid.UUID: text(uuid.UUID, format="uuid"),
}

# The attributes of pydantic's Field and of annotated_types.
KEYWORDS = {
    "description": "description",
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "min_length": "minLength",
    "max_length": "maxLength",
}


def annotate(schema: Schema, note: Any) -> Schema:
    if isinstance(note, str):
        return {**schema, "description": note}
    schema = dict(schema)
    for attribute, keyword in KEYWORDS.items():
        value = getattr(note, attribute, None)
        if isinstance(value, (str, int, float)):
            if schema.get("type") == "array":
                keyword = keyword.replace("Length", "Items")
            schema[keyword] = value
    for inner in getattr(note, "metadata", ()):
        schema = annotate(schema, inner)
    return schema


def choice(options: list[Any]) -> Shape:
    values = [to_json(option) for option in options]
    schema: Schema = {"enum": values}
    kinds = {type(value) for value in values}
    if len(kinds) == 1 and (kind := kinds.pop()) in SCALARS:
        schema = {**SCALARS[kind].schema, **schema}

    def convert(given: Any) -> Any:
        for i, value in enumerate(values):
            same_kind = isinstance(value, bool) == isinstance(given, bool)
            if same_kind and value == plain(given):
                return options[i]
        raise MismatchError(f"{plain(given)!r:.80} is not one of {values}")

    return Shape(schema, convert)


def model_schema(model: Any, prefix: str = "") -> Schema:
    """Return a pydantic model's schema. prefix starts the names under $defs."""
    make = getattr(model, "model_json_schema", None) or model.schema
    schema = dict(make(ref_template="#/$defs/" + prefix + "{model}"))
    definitions = {**schema.pop("definitions", {}), **schema.pop("$defs", {})}
    if definitions:
        schema["$defs"] = {prefix + name: d for name, d in definitions.items()}
    return schema


def hints_of(kind: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        names = {**module_names(base), base.__name__: base}
        for name, hint in getattr(base, "__annotations__", {}).items():
            # A TypedDict takes over its parents' hints, which remember their module.
            module = sys.modules.get(getattr(hint, "__forward_module__", None) or "")
            hints[name] = evaluate(hint, {**names, **getattr(module, "__dict__", {})})
    return hints


def module_names(kind: Any) -> Names:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def qualifier(hint: Any) -> str:
    """Return Required or the like, whether from typing or typing_extensions."""
    name = getattr(typing.get_origin(hint), "_name", "")
    return name if name in ("Required", "NotRequired", "ReadOnly", "Final") else ""


class Shapes:
    """Makes the shapes of one tool, which share their $defs."""

    def __init__(self) -> None:
        self.definitions: Schema = {}
        self.known: dict[Any, Shape] = {}
        self.open: dict[Any, str] = {}
        self.recursive: set[Any] = set()

    def document(self, shape: Shape) -> Schema:
        if not self.definitions:
            return shape.schema
        return {**shape.schema, "$defs": self.definitions}

    def of(self, hint: Any, names: Names) -> Shape:
        written = getattr(hint, "__forward_arg__", hint)
        if isinstance(written, str):
            key = (written, id(names))
            return self.once(key, lambda: self.of(evaluate(hint, names), names))
        hint = type(None) if hint is None else hint
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Annotated:
            schema, convert = self.of(args[0], names)
            for note in args[1:]:
                schema = annotate(schema, note)
            return Shape(schema, convert)
        if qualifier(hint):
            return self.of(args[0], names)
        if getattr(origin, "_name", "") == "Literal":
            return choice(list(args))
        if origin in (typing.Union, getattr(types, "UnionType", typing.Union)):
            return self.union(args, names)
        if hasattr(hint, "__supertype__"):
            return self.of(hint.__supertype__, names)
        if type(hint).__name__ == "TypeAliasType":
            return self.once(hint, lambda: self.of(hint.__value__, module_names(hint)))
        if isinstance(hint, dataclasses.InitVar):
            return self.of(hint.type, names)
        if inspect.isclass(origin or hint):
            return self.of_class(origin or hint, args, names)
        return Shape({}, plain)

    def once(self, key: Any, make: Callable[[], Shape]) -> Shape:
        """Make a shape that may contain itself, and is then put under $defs."""
        if key in self.open:
            self.recursive.add(key)
            reference = {"$ref": "#/$defs/" + self.open[key]}
            return Shape(reference, lambda value: self.known[key].convert(value))
        if key not in self.known:
            self.open[key] = f"Type{len(self.known)}_{len(self.open)}"
            self.known[key] = make()
            name = self.open.pop(key)
            if key in self.recursive:
                self.definitions[name] = self.known[key].schema
        return self.known[key]

    def of_class(self, kind: Any, args: tuple[Any, ...], names: Names) -> Shape:
        if kind in SCALARS:
            return SCALARS[kind]
        if issubclass(kind, enum.Enum):
            return choice(list(kind))
        if issubclass(kind, (pathlib.PurePath, str)):
            return text(kind)
        if hasattr(kind, "model_validate") or hasattr(kind, "parse_obj"):
            return self.once(kind, lambda: self.model(kind))
        structured = hasattr(kind, "__total__") or hasattr(kind, "_field_defaults")
        if structured or dataclasses.is_dataclass(kind):
            return self.once(kind, lambda: self.structure(kind))
        if issubclass(kind, collections.abc.Mapping):
            key, value, *_ = (*args, Any, Any)
            return self.mapping(key, value, names)
        if kind is tuple and args and args[-1] is not ...:
            return self.row([self.of(arg, names) for arg in args])
        concrete = (list, tuple, set, frozenset, collections.deque)
        if make := next((c for c in concrete if issubclass(kind, c)), None) or (
            kind.__module__ == "collections.abc"
            and next((c for c in concrete if issubclass(c, kind)), None)
        ):
            item = self.of(args[0] if args else Any, names)
            schema = {"type": "array", "items": item.schema}
            return checked(schema, (list,), lambda v: make(map(item.convert, v)))
        return Shape({}, plain)

    def union(self, args: tuple[Any, ...], names: Names) -> Shape:
        members = [self.of(arg, names) for arg in args]

        def convert(value: Any) -> Any:
            # So 1 stays an int under float | int.
            if type(value) in (int, str) and type(value) in args:
                return value
            faults = []
            for member in members:
                try:
                    return member.convert(value)
                except MismatchError as error:
                    faults.append(error)
            raise faults[0]

        return Shape({"anyOf": [member.schema for member in members]}, convert)

    def mapping(self, key_hint: Any, value_hint: Any, names: Names) -> Shape:
        key, item = self.of(key_hint, names), self.of(value_hint, names)
        numeric = key.schema.get("type") in ("integer", "number")

        def make(given: dict[str, Any]) -> dict[Any, Any]:
            return {
                key.convert(decimal.Decimal(k) if numeric else k): item.convert(v)
                for k, v in given.items()
            }

        schema = {"type": "object", "additionalProperties": item.schema or True}
        return checked(schema, (dict,), make)

    def row(self, items: list[Shape]) -> Shape:
        def make(given: list[Any]) -> tuple[Any, ...]:
            if len(given) != len(items):
                raise ValueError(f"expected {len(items)} items")
            return tuple(item.convert(given[i]) for i, item in enumerate(items))

        schema: Schema = {"type": "array", "prefixItems": [i.schema for i in items]}
        # Some vendors refuse an array without items.
        schema.update(items={}, minItems=len(items), maxItems=len(items))
        return checked(schema, (list,), make)

    def model(self, kind: Any) -> Shape:
        schema = model_schema(kind, f"{kind.__name__}{len(self.known)}.")
        self.definitions.update(schema.pop("$defs", {}))
        validate = getattr(kind, "model_validate", None) or kind.parse_obj
        kinds = (dict, list, str, bool, *NUMBER)  # a root model may be any of them
        return checked(schema, kinds, lambda value: validate(plain(value)))

    def structure(self, kind: Any) -> Shape:
        """Return the shape of a dataclass, a TypedDict or a named tuple."""
        _, documented = parse_docstring(kind.__doc__ or "")
        hints, fields = hints_of(kind), []
        if hasattr(kind, "__total__"):
            for name, hint in hints.items():
                # __required_keys__ cannot see a qualifier inside a string.
                marked = {"Required": True, "NotRequired": False}
                required = marked.get(qualifier(hint), name in kind.__required_keys__)
                fields.append(Field(name, hint, required))
        else:
            for name, p in inspect.signature(kind).parameters.items():
                hint = hints.get(name, Any)
                fields.append(Field(name, hint, p.default is EMPTY, p.default))
        fields = [f._replace(description=documented.get(f.name, "")) for f in fields]
        record = self.record(fields, {**module_names(kind), kind.__name__: kind})
        return checked(record.schema, (dict,), lambda v: kind(**record.convert(v)))

    def record(
        self, fields: list[Field], names: Names, rest: Shape | None = None
    ) -> Shape:
        """Return the shape of an object. rest is that of any other key."""
        shapes, required = {}, []
        fallbacks: dict[str, Any] = {}
        for name, hint, needed, default, description in fields:
            schema, convert = self.of(hint, names)
            if description and "description" not in schema:
                schema = annotate(schema, description)
            if hasattr(default, "is_required"):  # x: int = Field(…)
                schema, needed = annotate(schema, default), default.is_required()
                if not needed:
                    fallbacks[name] = default
                default = EMPTY if default.default_factory else default.default
            if needed:
                required.append(name)
            elif isinstance(default, (str, int, float, list, tuple, dict, enum.Enum)):
                with contextlib.suppress(ValueError):
                    schema = {**schema, "default": to_json(default)}
            elif default is None:
                # x: int = None is an old way to write Optional[int].
                if "type" in schema:
                    about = {k: v for k, v in schema.items() if k == "description"}
                    inner = {k: v for k, v in schema.items() if k not in about}
                    schema = {"anyOf": [inner, {"type": "null"}], **about}
                schema, convert = {**schema, "default": None}, or_none(convert)
            shapes[name] = Shape(schema, convert)

        def make(given: dict[str, Any]) -> dict[str, Any]:
            if missing := [name for name in required if name not in given]:
                raise MismatchError(f"{missing[0]} is required")
            made = {
                name: field.get_default(call_default_factory=True)
                for name, field in fallbacks.items()
            }
            for name, value in given.items():
                shape = shapes.get(name, rest)
                if shape is None:
                    raise MismatchError(f"{name} is not expected")
                try:
                    made[name] = shape.convert(value)
                except MismatchError as error:
                    raise MismatchError(f"{name}: {error}") from None
            return made

        schema = {
            "type": "object",
            "properties": {name: shape.schema for name, shape in shapes.items()},
            "additionalProperties": rest is not None and (rest.schema or True),
        }
        if required:
            schema["required"] = required
        return Shape(schema, make)


def or_none(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)
