"""Evaluates annotations that were written as strings."""

from __future__ import annotations

import ast
import builtins
import typing
from typing import Any


class Unions(ast.NodeTransformer):
    """Rewrites a | b, which Python 3.9 cannot evaluate."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitOr):
            return node
        both = ast.Tuple([node.left, node.right], ast.Load())
        return ast.Subscript(ast.Name("Union", ast.Load()), both, ast.Load())


class Names(dict[str, Any]):
    """A module's names. One imported only for type checkers stands for Any."""

    def __missing__(self, name: str) -> Any:
        return getattr(builtins, name, getattr(typing, name, Any))


def evaluate(hint: Any, names: dict[str, Any]) -> Any:
    """Return the type that a hint stands for, or Any if there is no telling."""
    for _ in range(8):  # a string may hold a quoted one, or name itself
        hint = getattr(hint, "__forward_arg__", hint)
        if not isinstance(hint, str):
            return hint
        try:
            tree = Unions().visit(ast.parse(hint.strip(), mode="eval"))
            code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
            hint = eval(code, {}, Names(names, Union=typing.Union))
        except Exception:  # noqa: BLE001 (an annotation is any expression)
            break
    return Any
