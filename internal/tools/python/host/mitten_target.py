"""Finds what `use` names, and calls it: a function or a LangChain tool."""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import sys
import traceback
import uuid
from collections.abc import Callable
from typing import Any

from mitten_docs import parse_docstring
from mitten_shapes import Field, Shapes, model_schema
from mitten_values import MismatchError, plain


class UnusableError(Exception):
    """What `use` names cannot be a tool."""


@functools.cache
def event_loop() -> Any:
    """One loop serves every call, since a tool may keep clients bound to it."""
    import asyncio  # it takes as long to import as all the rest

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def finish(result: Any) -> Any:
    async def collect(items: Any) -> list[Any]:
        return [item async for item in items]

    if inspect.isawaitable(result):
        result = event_loop().run_until_complete(result)
    if inspect.isasyncgen(result):
        result = event_loop().run_until_complete(collect(result))
    return result


class Target:
    """A tool: what it says of itself, and how to call it."""

    description: str
    parameters: dict[str, Any]
    digest = ""

    def call(self, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        return {
            "description": self.description,
            "parameters": self.parameters,
            "digest": self.digest,
        }


class Function(Target):
    """Any callable with a signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        source: Any = function
        while isinstance(source, functools.partial):
            source = source.func
        self.description, documented = parse_docstring(inspect.getdoc(source) or "")
        if not inspect.isroutine(source) and not inspect.isclass(source):
            source = type(source).__call__
        source = inspect.unwrap(source)
        names = getattr(source, "__globals__", None)
        if names is None:
            names = getattr(inspect.getmodule(source), "__dict__", {})

        options: dict[str, Any] = {}
        if sys.version_info >= (3, 14):
            # Or a name imported only for type checkers would raise.
            formats = importlib.import_module("annotationlib").Format
            options["annotation_format"] = formats.FORWARDREF
        shapes, fields, rest = Shapes(), [], None
        self.positional = []
        for p in inspect.signature(function, **options).parameters.values():
            if p.kind is p.VAR_KEYWORD:
                rest = shapes.of(p.annotation, names)
            elif p.kind is not p.VAR_POSITIONAL:
                text = documented.get(p.name, "")
                required = p.default is p.empty
                fields.append(Field(p.name, p.annotation, required, p.default, text))
            if p.kind is p.POSITIONAL_ONLY:
                self.positional.append(p)
        self.shape = shapes.record(fields, names, rest)
        self.parameters = shapes.document(self.shape)

    def call(self, arguments: dict[str, Any]) -> Any:
        named = self.shape.convert(arguments)
        ordered = [named.pop(p.name, p.default) for p in self.positional]
        return finish(self.function(*ordered, **named))


class LangChainTool(Target):
    """A BaseTool, which converts its own arguments."""

    def __init__(self, tool: Any) -> None:
        self.tool = tool
        self.description, documented = parse_docstring(tool.description or "")
        self.wants_id = False
        self.only_async = bool(getattr(tool, "coroutine", None)) and not tool.func
        if isinstance(tool.args_schema, dict):
            self.parameters = tool.args_schema
            return
        if tool.args_schema is None and "tool_input" in tool.args:
            # Tool(func=…) takes one string, and its model describes nothing.
            schema = {"properties": tool.args, "required": ["tool_input"]}
        else:
            whole = tool.get_input_schema()
            schema = model_schema(getattr(tool, "tool_call_schema", whole))
            self.check_injected(whole, schema.get("properties", {}))
        schema.pop("description", None)
        schema.pop("title", None)
        schema.setdefault("additionalProperties", False)
        for name, entry in schema.get("properties", {}).items():
            if name in documented:
                entry.setdefault("description", documented[name])
        self.parameters = schema

    def check_injected(self, model: Any, shown: dict[str, Any]) -> None:
        for name, field in getattr(model, "model_fields", {}).items():
            if name in shown or field.alias in shown:
                continue
            if "InjectedToolCallId" in repr(field.metadata):
                self.wants_id = True
            elif field.is_required():
                raise UnusableError(
                    f"its argument {name} is injected by an agent framework, and "
                    "there is none in the sandbox; give the argument a default"
                )

    def call(self, arguments: dict[str, Any]) -> Any:
        options = {"tool_call_id": uuid.uuid4().hex} if self.wants_id else {}
        try:
            result = self.run(plain(arguments), options)
        except ValueError as error:
            frames = traceback.walk_tb(error.__traceback__)
            if any(frame.f_code.co_name == "_parse_input" for frame, _ in frames):
                raise MismatchError(str(error)) from None
            raise
        return getattr(result, "content", result) if self.wants_id else result

    def run(self, arguments: dict[str, Any], options: dict[str, str]) -> Any:
        if not self.only_async:
            try:
                return finish(self.tool.run(arguments, **options))
            except NotImplementedError:
                # A subclass must define _run, even if only its _arun works.
                owner = type(self.tool)._arun.__module__
                if owner.startswith("langchain_core."):
                    raise
        return finish(self.tool.arun(arguments, **options))


def is_langchain(kind: type) -> bool:
    return any(
        base.__name__ == "BaseTool" and base.__module__.startswith("langchain")
        for base in kind.__mro__
    )


def load(use: str) -> Target:
    module_name, _, attributes = use.partition(":")
    module = importlib.import_module(module_name)
    found: Any = module
    for name in attributes.split("."):
        if not hasattr(found, name):
            import difflib

            near = difflib.get_close_matches(name, dir(found), 1)
            fix = f"did you mean {near[0]}?" if near else "correct the tool's use key"
            raise UnusableError(f"{module_name} has no {attributes}; {fix}")
        found = getattr(found, name)

    target: Target
    if inspect.isclass(found) and is_langchain(found):
        found = found()
    if is_langchain(type(found)):
        target = LangChainTool(found)
    elif callable(found):
        target = Function(found)
    else:
        raise UnusableError(
            f"{use} is of type {type(found).__name__}; "
            "name a function or a LangChain tool"
        )
    try:
        with open(module.__file__ or "", "rb") as source:
            target.digest = hashlib.sha256(source.read()).hexdigest()
    except (AttributeError, OSError):
        pass  # it is built in, or in an archive
    return target
