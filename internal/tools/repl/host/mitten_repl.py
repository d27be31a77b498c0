"""Runs one call's code after another in a lasting namespace. stream.go has the protocol."""

from __future__ import annotations

import ast
import builtins
import contextlib
import io
import json
import linecache
import os
import select
import signal
import sys
import traceback
import types
from collections.abc import Coroutine, Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from typing import Any

import mitten_magics
from mitten_display import Displays, Hooks, clip, encode

HOST_FILE = sys._getframe().f_code.co_filename
CALL_FILE = "<call-"
CO_COROUTINE = 0x80
MOST_CHANGED = 5
TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)  # from Python 3.8


class Channel:
    """Private copies of the standard streams, which code may then close or redirect."""

    def __init__(self, mark: str, frame_size: int) -> None:
        self.mark, self.frame_size = mark.encode(), frame_size
        self.requests = os.fdopen(os.dup(0), "rb")
        self.stdout, self.stderr = os.dup(1), os.dup(2)
        self.poll = select.poll()
        self.poll.register(self.requests, select.POLLIN)
        # With nothing to read, input() fails at once.
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)

    def interrupt_waits(self) -> bool:
        return bool(self.poll.poll(0))

    def begin(self) -> None:
        for fd in (self.stderr, self.stdout):
            self.write(fd, b"ffff")

    def frame(self, fd: int, data: bytes) -> None:
        self.write(fd, b"%04x%s" % (len(data), data))

    def write(self, fd: int, data: bytes) -> None:
        while True:
            try:
                os.write(fd, self.mark + data)
                return
            except BlockingIOError:  # a child has made the shared pipe non-blocking
                select.select([], [fd], [])

    def reply(self, reply: dict[str, Any]) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                if stream is not None:
                    stream.flush()
        data = encode(reply)
        for at in range(0, len(data), self.frame_size):
            self.frame(self.stdout, data[at : at + self.frame_size])
        self.frame(self.stderr, b"")
        self.frame(self.stdout, b"")


def stamp(path: str) -> tuple[int, int, int] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


class Modules:
    """Forgets the user's own modules once one is edited, as a new run of a script would."""

    def __init__(self) -> None:
        self.stamps: dict[str, tuple[int, int, int] | None] = {}
        self.names: set[str] = set()
        library = os.path.dirname(os.__file__) + os.sep
        path_stats = SourceFileLoader.path_stats

        # A loader asks this just before it reads a module's source or bytecode.
        def note(loader: SourceFileLoader, path: str) -> Any:
            if not path.startswith(library) and "-packages/" not in path:
                self.stamps[path] = stamp(path)
                self.names.add(loader.name)
            return path_stats(loader, path)

        SourceFileLoader.path_stats = note  # type: ignore[method-assign,assignment]

    def refresh(self) -> list[str]:
        """Returns the files that have changed since they were imported."""
        stamps = self.stamps.copy()  # a thread may be importing
        changed = [path for path, then in stamps.items() if stamp(path) != then]
        if not changed:
            return []
        for path in changed:
            # Bytecode passes for fresh after an edit of the same size in the same second.
            with contextlib.suppress(OSError):
                os.unlink(cache_from_source(path))
        # All of them go, since the others may hold parts of the old one.
        names, self.names, self.stamps = self.names - {"__main__"}, set(), {}
        for name in names:
            sys.modules.pop(name, None)
        for name in names:
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        return changed


def flush_files(namespace: dict[str, Any]) -> None:
    """Writes out files that the code left open, as the end of a script would."""
    for value in list(namespace.values()):
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                if value.seekable():  # a pipe could block
                    value.flush()


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Sets variables for one call."""
    added = {name.encode(): value.encode() for name, value in variables.items()}
    before = {name: os.environb.get(name) for name in added}
    os.environb.update(added)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value


def message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001
        return ""


def describe(error: BaseException) -> str:
    """Formats a traceback that starts at the user's code."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and not report.stack[0].filename.startswith(CALL_FILE):
        del report.stack[0]
    parts = [report]
    for part in parts:
        part.stack[:] = [frame for frame in part.stack if frame.filename != HOST_FILE]
        linked = [
            part.__cause__,
            part.__context__,
            *(getattr(part, "exceptions", None) or ()),
        ]
        parts.extend(other for other in linked if other is not None)
    return "".join(report.format()).rstrip("\n")


class Interpreter:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.channel = Channel(setup["mark"], setup["frame"])
        self.displays = Displays(setup)
        self.text_size: int = setup["text"]
        self.modules = Modules()
        self.calls = 0
        self.interruptible = False
        self.loop: Any = None
        # A real __main__ lets pickle and multiprocessing find what the code defines.
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        sys.meta_path.insert(0, Hooks(self.displays))
        vars(builtins)["display"] = self.displays.display

    def interrupt(self, number: int, frame: object) -> None:
        # A signal that is late for its own call finds no line waiting, and spares the next.
        if self.interruptible and self.channel.interrupt_waits():
            self.interruptible = False  # once, so that cleanup can run
            raise KeyboardInterrupt

    def serve(self) -> None:
        pid = os.getpid()
        signal.signal(signal.SIGINT, self.interrupt)
        self.channel.reply({})
        for line in self.channel.requests:
            if line.strip():
                self.channel.begin()
                request = json.loads(line)
                self.displays.room, self.displays.rich = (
                    request["room"],
                    request["rich"],
                )
                with environment(request["env"] or {}):
                    reply = self.call(request["code"])
                if (
                    os.getpid() != pid
                ):  # the child of a fork has run off the end of the code
                    os._exit(0)
                self.channel.reply(reply)

    def call(self, source: str) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        if getattr(sys.stdin, "closed", False):  # by exit()
            sys.stdin = open(os.devnull)  # noqa: SIM115
        changed = self.modules.refresh()
        mitten_magics.find_new_packages()
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            try:
                self.interruptible = True
                value = None
                try:
                    value = self.evaluate(source)
                except SystemExit as end:
                    if end.code not in (None, 0):  # sys.exit(main()) is no failure
                        raise
                if value is not None:
                    vars(self.module)["_"] = value
                    reply["value"] = clip(repr(value), self.text_size)
                    self.displays.result(value)
                self.displays.close_figures()
            finally:
                self.interruptible = False
        except BaseException as error:  # noqa: BLE001
            reply["exception"] = clip(describe(error), self.text_size)
            reply["name"] = type(error).__name__
            reply["message"] = clip(message(error), self.text_size)
            # Half a figure must not turn up in the next call.
            with contextlib.suppress(Exception):
                sys.modules["matplotlib.pyplot"].close("all")
        finally:
            signal.signal(signal.SIGINT, self.interrupt)
        flush_files(vars(self.module))
        reply["changed"] = (changed + self.modules.refresh())[:MOST_CHANGED]
        return {**reply, **self.displays.take()}

    def evaluate(self, source: str) -> object:
        self.calls += 1
        name = f"{CALL_FILE}{self.calls}>"
        lines = io.StringIO(source + "\n", newline=None).readlines()
        linecache.cache[name] = (len(source), None, lines, name)
        flags = TOP_LEVEL_AWAIT
        tree = mitten_magics.parse(
            source,
            lambda text: compile(
                text, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True
            ),
        )
        last = (
            tree.body.pop()
            if tree.body and isinstance(tree.body[-1], ast.Expr)
            else None
        )
        steps = [compile(tree, name, "exec", flags, dont_inherit=True)]
        if last:
            steps.append(
                compile(
                    ast.Expression(last.value), name, "eval", flags, dont_inherit=True
                )
            )
        value = None
        with mitten_magics.timed(tree):
            for step in steps:
                value = eval(step, vars(self.module))
                if step.co_flags & CO_COROUTINE:
                    value = self.wait(value)
        return value

    def wait(self, coroutine: Coroutine[Any, Any, object]) -> object:
        """Runs the loop only for code that awaits, so that other code may call asyncio.run."""
        import asyncio  # slow to import

        async def outcome() -> tuple[object, BaseException | None]:
            try:
                return await coroutine, None
            except BaseException as error:  # noqa: BLE001
                return None, error

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(outcome())
        try:
            value, failure = self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            # Left pending, the code would go on during a later call.
            task.cancel()
            _, failure = self.loop.run_until_complete(task)
            failure = KeyboardInterrupt().with_traceback(
                failure and failure.__traceback__
            )
        if failure is not None:
            raise failure
        return value


def main() -> None:
    setup = json.loads(os.environ.pop("MITTEN_REPL_SETUP"))
    if sys.prefix != sys.base_prefix:
        # As activation does, so that a child's python and pip are these.
        os.environ["VIRTUAL_ENV"] = sys.prefix
        os.environ["PATH"] = (
            os.path.dirname(sys.executable)
            + os.pathsep
            + os.environ.get("PATH", os.defpath)
        )
    if sys.hexversion < 0x03070000:  # it has no UTF-8 mode
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(
                io.FileIO(fd, "w", closefd=False),
                "utf-8",
                "backslashreplace",
                write_through=True,
            )
            for fd in (1, 2)
        )
    sys.path.insert(0, "")
    Interpreter(setup).serve()
