"""Loads the host's modules from variables, on any Python from 3.6."""

import ast
import os
import sys
import types


def without_annotations(source: str) -> ast.Module:
    """Python 3.6 would evaluate them, and they are written for a newer one."""
    tree = ast.parse(source.replace("from __future__ import annotations", ""))
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.parse("0", mode="eval").body)
    return tree


def load(name: str) -> types.ModuleType:
    source = os.environ.pop(name.upper() + "_HOST")
    code = source if sys.hexversion >= 0x03070000 else without_annotations(source)
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(code, "<mitten>", "exec"), vars(module))  # noqa: S102
    return module


load("mitten_display")
load("mitten_magics")
load("mitten_repl").main()
