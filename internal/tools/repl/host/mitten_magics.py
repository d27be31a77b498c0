"""The lines of a Jupyter cell that are not Python: !command, %magic and %%magic."""

from __future__ import annotations

import ast
import contextlib
import importlib
import os
import re
import shlex
import site
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

LINE = r"(\s*(?:\w+\s*=\s*)?)([!%].*)"
CELL = r"(\s*)(%%.*)\n?([\s\S]*)"
# Both spellings of a variable in a command: {expression} and $name.
VARIABLE = r"(?<![${])\{(([A-Za-z_]\w*)[^{}]*)\}|\$([A-Za-z_]\w*)"
# These ask for what the interpreter does anyway.
NEEDLESS = (
    r"%(matplotlib|autoreload|config\s+InlineBackend|(re)?load_ext\s+autoreload)\b"
)
KNOWN = (
    "!command, %pip, %cd, %pwd, %env, %matplotlib, %%bash, %%sh, %%time and %%writefile"
)
SELF = "__import__('mitten_magics')"


class UsageError(Exception):
    pass


def parse(source: str, parser: Callable[[str], Any]) -> Any:
    """Parses a cell. Only a line that Python refuses is taken for a magic, so none inside a string is."""
    cell = re.match(CELL, source)
    if cell and cell[2].strip() == "%%time":
        tree = parse(cell[1] + "\n" + cell[3], parser)
        tree.timed = True
        return tree
    if cell:
        return parser(f"{SELF}.cell({cell[2]!r}, {cell[3]!r})")
    lines = re.split(r"\r\n|\r|\n", source)
    while True:
        try:
            return parser(source)
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            magic = re.fullmatch(LINE, lines[at]) if 0 <= at < len(lines) else None
            if not magic:
                raise
        text, end = magic[2], at + 1
        while text.endswith("\\") and end < len(lines):
            text, lines[end], end = text[:-1] + lines[end], "", end + 1
        names = "{**globals(), **locals()}"
        lines[at] = f"{magic[1]}{SELF}.line({text!r}, {names}, {'=' in magic[1]})"
        source = "\n".join(lines)


@contextlib.contextmanager
def timed(tree: ast.AST) -> Iterator[None]:
    start = time.monotonic()
    yield
    if getattr(tree, "timed", False):
        print(f"Wall time: {time.monotonic() - start:.3g} s")


def expand(text: str, names: dict[str, Any]) -> str:
    """Fills in the code's own variables, and leaves all else to the shell."""

    def value(found: Any) -> str:
        if (found[2] or found[3]) in names:
            with contextlib.suppress(SyntaxError):
                return str(eval(found[1] or found[3], names))
        return str(found[0])

    return re.sub(VARIABLE, value, text)


def find_new_packages() -> None:
    importlib.invalidate_caches()  # or a new file may not be found
    # Python looks for the user's folder only as it starts, and a first pip install makes it.
    folder = getattr(site, "ENABLE_USER_SITE", None) and site.USER_SITE
    if folder and folder not in sys.path and os.path.isdir(folder):
        system = [at for at, path in enumerate(sys.path) if path.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), folder)
        site.addsitedir(folder)


def shell(script: str, capture: bool = False, check: bool = False) -> list[str] | None:
    import shutil  # these are slow to import
    import subprocess

    done = subprocess.run(
        [shutil.which("bash") or "sh", "-c", script.encode()],
        stdout=subprocess.PIPE if capture else None,
        check=False,
    )
    find_new_packages()
    if done.returncode and check:
        raise subprocess.CalledProcessError(done.returncode, "the cell")
    if done.returncode:  # a notebook goes on
        print(f"[the command's exit code is {done.returncode}]", file=sys.stderr)
    return done.stdout.decode(errors="replace").splitlines() if capture else None


def line(text: str, names: dict[str, Any], assigned: bool) -> object:
    text = expand(text, names).strip()
    name, _, rest = text.partition(" ")
    rest = rest.strip()
    if text.startswith("!"):
        return shell(text[1:], capture=assigned)
    if name == "%pip":
        return shell(f"{shlex.quote(sys.executable)} -m pip {rest}")
    if name == "%pwd":
        return os.getcwd()
    if name == "%cd":
        os.chdir(os.path.expanduser(" ".join(shlex.split(rest)) or "~"))
        print(os.getcwd())
    elif name == "%env":
        variable, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
        if not value:
            return os.environ[variable] if variable else dict(os.environ)
        os.environ[variable] = value[0]
    elif not re.match(NEEDLESS, text):
        raise UsageError(f"{name} is not supported; these are: {KNOWN}")
    return None


def cell(header: str, body: str) -> None:
    name, *words = shlex.split(header)
    if name in ("%%bash", "%%sh") and not words:
        shell(body, check=True)
    elif name == "%%writefile" and words and words[:-1] in ([], ["-a"]):
        mode = "a" if words[:-1] else "w"
        with open(os.path.expanduser(words[-1]), mode, encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
    else:
        raise UsageError(f"{header.strip()} is not supported; these are: {KNOWN}")
