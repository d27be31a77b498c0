"""Reads `go test -json`, prints what failed, and appends one word a test to a file.

A second argument names a report in JUnit's XML to read instead, and a third its tests' folder.

With CI=true, a skip that .ci/skips does not list counts as a failure: a
machine that lacks a tool must not pass for having tested nothing.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

MODULE = "github.com/mitten/mitten"


def allowed_skips() -> list[tuple[str, str]]:
    entries = []
    for line in Path(".ci/skips").read_text().splitlines():
        fields = line.split(maxsplit=2)
        if not fields or line.startswith("#"):
            continue
        if len(fields) < 3:
            sys.exit(f".ci/skips: {line!r} needs a package, a test and a reason")
        entries.append((fields[0], fields[1]))
    return entries


def events_in(report: str, folder: str = "sdk/python") -> Iterator[str]:
    """Words a JUnit report as `go test -json` would."""
    package = f"{MODULE}/{folder}"
    for case in ElementTree.parse(report).iter("testcase"):
        test = {"Package": package, "Test": case.get("name")}
        tags = {child.tag for child in case}
        action = "skip" if "skipped" in tags else "pass"
        action = "fail" if tags & {"failure", "error"} else action
        text = "".join(case.itertext()) + "\n"
        yield json.dumps({"Action": "output", "Output": text, **test})
        yield json.dumps({"Action": action, **test})


def outcomes(lines: Iterable[str], skips: list[tuple[str, str]]) -> Iterator[str]:
    output: dict[tuple[str, str], str] = defaultdict(str)
    failed_packages = set()
    for line in lines:
        if not line.startswith("{"):
            print(line, end="")
            continue
        event = json.loads(line)
        action, test = event["Action"], event.get("Test", "")
        package = "." + event.get("Package", "").removeprefix(MODULE)
        if action == "build-output":
            print(event["Output"], end="")
        elif action == "output":
            output[package, test] += event["Output"]
        elif action not in ("pass", "fail", "skip"):
            continue
        elif test:
            text = output.pop((package, test), "")
            listed = any(p == package and fnmatchcase(test, t) for p, t in skips)
            if action == "skip" and not listed and os.environ.get("CI") == "true":
                action, text = "fail", text + "    skipped, but not in .ci/skips\n"
            if action == "fail":
                failed_packages.add(package)
            if action != "pass" and not (action == "skip" and listed):
                print(f"{action.upper()} {package} {test}\n{text}", end="")
            yield {"pass": "passed", "fail": "failed", "skip": "skipped"}[action]
        elif action == "fail":
            # Tests that never ended hold the output of a crash or a timeout.
            for key in [key for key in output if key[0] == package]:
                print(output.pop(key), end="")
            print(f"FAIL {package}", flush=True)
            if package not in failed_packages:
                yield "failed"
        elif action == "pass":
            print(f"ok   {package} {event.get('Elapsed', 0):.1f}s", flush=True)


def main() -> None:
    lines = events_in(*sys.argv[2:]) if len(sys.argv) > 2 else sys.stdin
    results = list(outcomes(lines, allowed_skips()))
    with open(sys.argv[1], "a") as file:
        file.writelines(result + "\n" for result in results)
    if not results:
        sys.exit("no test ran")


if __name__ == "__main__":
    main()
