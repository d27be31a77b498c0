from types import SimpleNamespace
from typing import Any

current = SimpleNamespace()
"""Tests set its sandbox, skills and home."""


def get_app_config() -> Any:
    return current
