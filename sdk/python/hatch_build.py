"""Puts the mitten program in the wheel, when scripts/wheel names one."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Go's name for each architecture, then Python's and ELF's.
MACHINES = {"amd64": ("x86_64", 62), "arm64": ("aarch64", 183)}


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters differ between versions
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("MITTEN_WHEEL_BINARY")
        if not binary:
            return
        arch = os.environ.get("MITTEN_WHEEL_ARCH", "")
        if arch not in MACHINES:
            raise SystemExit(f"the architecture is amd64 or arm64, not {arch!r}")
        machine, number = MACHINES[arch]
        with open(binary, "rb") as file:
            header = file.read(20)
        if header[:4] != b"\x7fELF" or int.from_bytes(header[18:], "little") != number:
            raise SystemExit(f"the binary is not a Linux program for {arch}")
        build_data["shared_scripts"] = {binary: "mitten"}
        build_data["pure_python"] = False
        # The program is static, so it runs with either C library.
        build_data["tag"] = f"py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}"
