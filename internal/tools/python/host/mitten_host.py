"""Imports one tool inside its sandbox, and serves calls to it one at a time.

Each request is a line of JSON on stdin. Each reply is a line on stdout that
starts with the mark from the first request, because start-up hooks may have
printed there already. This needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import contextlib
import decimal
import faulthandler
import json
import os
import pathlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from mitten_target import Target, UnusableError, load
from mitten_values import MismatchError, to_json


class Channel:
    """The standard streams, moved to where the tool cannot stumble on them."""

    def __init__(self, mark: str) -> None:
        self.mark = mark.encode()
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies, self.log = os.dup(1), os.dup(2)
        self.pid = os.getpid()
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        os.dup2(2, 1)

    def send(self, reply: bytes, failed: bool) -> None:
        if os.getpid() != self.pid:
            os._exit(0)  # the tool forked, and its child has come this far too
        if failed:
            # The supervisor then knows when it has all that the call printed.
            os.write(self.log, self.mark)
        rest = memoryview(b"\n" + self.mark + reply + b"\n")
        while rest:
            rest = rest[os.write(self.replies, rest) :]


@contextlib.contextmanager
def any_size_of_integer() -> Iterator[None]:
    if not hasattr(sys, "set_int_max_str_digits"):
        yield
        return
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(before)


def encode(reply: dict[str, Any]) -> bytes:
    with any_size_of_integer():
        text = json.dumps(reply, ensure_ascii=False, separators=(",", ":"))
    # For a lone surrogate, Python's escape is JSON's too.
    return text.encode("utf-8", "backslashreplace")


def failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, MismatchError):
        return {"fault": "arguments", "message": str(error)}
    if isinstance(error, UnusableError):
        return {"fault": "unusable", "message": str(error)}
    report = traceback.TracebackException.from_exception(error)
    ours = ("<mitten_", "<frozen importlib")
    frames = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    # The frames of a framework above the user's code say nothing about the fault.
    above = (f"{os.sep}{name}{os.sep}" for name in ("importlib", "asyncio"))
    skipped = (*above, f"{os.sep}langchain_core{os.sep}")
    while frames and any(part in frames[0].filename for part in skipped):
        del frames[0]
    report.stack[:] = frames
    kind = "exception"
    if isinstance(error, ModuleNotFoundError):
        kind = "module"
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    return {
        "fault": kind,
        "message": summary[:2000],
        "traceback": "".join(report.format())[-16000:],
    }


def pass_over_hidden_files() -> None:
    """Have load_dotenv and its like take a hidden .env for a missing one.

    They ask whether it is a file, and then fail if they cannot read it. This is
    a courtesy: it is the kernel that hides the file.
    """

    def wrap(is_file: Any) -> Any:
        def is_visible_file(path: Any, **options: Any) -> bool:
            if not is_file(path, **options):
                return False
            name = "" if isinstance(path, int) else os.fsdecode(path)
            dotenv = os.path.basename(name).startswith(".env")
            return not dotenv or os.access(path, os.R_OK)

        return is_visible_file

    for owner, name in ((os.path, "isfile"), (pathlib.Path, "is_file")):
        setattr(owner, name, wrap(getattr(owner, name)))


def answer(target: Target, line: bytes, limit: int) -> bytes:
    with any_size_of_integer():
        # A float would round 1e30 before anyone knows that an int is wanted.
        arguments = json.loads(line, parse_float=decimal.Decimal)
    reply = encode({"result": to_json(target.call(arguments))})
    if len(reply) > limit:
        return encode({"fault": "size"})
    return reply


def main(setup: dict[str, Any]) -> None:
    channel = Channel(setup["mark"])
    faulthandler.enable(channel.log)
    pass_over_hidden_files()
    if setup["path"]:
        sys.path.insert(0, setup["path"])
    sys.argv = [setup["use"]]
    try:
        target = load(setup["use"])
        channel.send(encode({"result": target.describe()}), failed=False)
    except BaseException as error:  # noqa: BLE001 (sys.exit is a failure too)
        channel.send(encode(failure(error)), failed=True)
        os._exit(1)
    for line in channel.requests:
        try:
            reply, failed = answer(target, line, setup["limit"]), False
        except BaseException as error:  # noqa: BLE001 (as above)
            reply, failed = encode(failure(error)), True
        channel.send(reply, failed)
    os._exit(0)  # without waiting for the tool's threads
