"""Reads the arguments' descriptions from Google, NumPy and Sphinx docstrings."""

from __future__ import annotations

import inspect
import re

HEADING = re.compile(
    r"(args|arguments|attributes|params|(other |keyword )?(parameters|arg(ument)?s)):?",
    re.IGNORECASE,
)
UNDERLINE = re.compile(r"-{3,}")
GOOGLE = re.compile(r"(?:[-*] )?\*{0,2}(\w+)\s*(?:\(.*?\))?\s*:(.*)")
NUMPY = re.compile(r"\*{0,2}(\w+(?:\s*,\s*\w+)*)\s*(?::.*)?()")
SPHINX = re.compile(r":(param|parameter|arg|argument|keyword|type) [^:]*?(\w+):(.*)")


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def end_of_block(lines: list[str], start: int) -> int:
    """Return the index after the lines that are indented under lines[start]."""
    end = start + 1
    for i in range(end, len(lines)):
        if lines[i].strip():
            if indent(lines[i]) <= indent(lines[start]):
                break
            end = i + 1
    return end


def is_underlined(lines: list[str], i: int) -> bool:
    return i + 1 < len(lines) and bool(UNDERLINE.fullmatch(lines[i + 1].strip()))


def join(first: str, rest: list[str]) -> str:
    return " ".join(" ".join([first, *rest]).split())


def read_entries(
    lines: list[str], i: int, pattern: re.Pattern[str], found: dict[str, str]
) -> int:
    """Read the list that starts at lines[i], and return the index after it."""
    depth = None
    while i < len(lines):
        line = lines[i].strip()
        if not line:
            i += 1
            continue
        depth = indent(lines[i]) if depth is None else depth
        entry = pattern.fullmatch(line)
        heading = is_underlined(lines, i) or re.fullmatch(r"[A-Z][a-z]+:", line)
        if not entry or heading or indent(lines[i]) != depth:
            break
        end = end_of_block(lines, i)
        for name in entry[1].split(","):
            found[name.strip()] = join(entry[2], lines[i + 1 : end])
        i = end
    return i


def parse_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the text without its list of arguments, and that list by name."""
    lines = inspect.cleandoc(text).splitlines()
    kept: list[str] = []
    found: dict[str, str] = {}
    i = 0
    while i < len(lines):
        line, end = lines[i].strip(), i
        if field := SPHINX.fullmatch(line):
            end = end_of_block(lines, i)
            if field[1] != "type":
                found[field[2]] = join(field[3], lines[i + 1 : end])
        elif HEADING.fullmatch(line):
            before = len(found)
            if is_underlined(lines, i):
                end = read_entries(lines, i + 2, NUMPY, found)
            else:
                end = read_entries(lines, i + 1, GOOGLE, found)
            if len(found) == before:
                end = i
        if end == i:
            kept.append(lines[i])
        i = max(end, i + 1)
    return "\n".join(kept).strip(), found
