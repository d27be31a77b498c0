"""Reads an Inspect task's sandbox config: an image's name, or a part of Compose."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from inspect_ai.util import ComposeConfig, is_dockerfile

_BUILD = (
    "Mitten builds no images: build it elsewhere, then name it as image,"
    " by a registry reference or as docker-archive:FILE"
)
_NO_COMMAND = "Mitten starts no command: start it in the sample's setup script"
_REASONS = {"build": _BUILD, "x-local": _BUILD, "entrypoint": _NO_COMMAND}
_WITHOUT_EFFECT = {"init", "tty", "stdin_open", "stop_grace_period", "restart"}
_IDLE = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?-)([^${}]*))?\}|(\{))")


@dataclass(frozen=True)
class Service:
    image: str | None = None
    workdir: str | None = None
    user: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    policy: dict[str, Any] = field(default_factory=dict)


def services(config: object, metadata: Mapping[str, Any]) -> dict[str, Service]:
    """Returns a sample's sandboxes, with the default one first."""
    if isinstance(config, ComposeConfig):
        document = config.model_dump(by_alias=True, exclude_none=True)
    elif config is None:
        return {"default": Service()}
    elif not isinstance(config, str):
        raise TypeError("name an image or a compose file, or give a ComposeConfig")
    elif is_dockerfile(config):
        raise ValueError(f"{config}: {_BUILD}")
    elif config.endswith((".yaml", ".yml")):
        variables = dict(os.environ)
        for key, value in metadata.items():
            variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
        document = _expand(yaml.safe_load(Path(config).read_bytes()), variables)
    else:
        return {"default": Service(config)}

    if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
        raise ValueError(f"{config} has no services")  # noqa: TRY004
    _refuse_rest("", document, {"services", "version", "name"})
    given = {name: keys or {} for name, keys in document["services"].items()}
    order = sorted(given, key=lambda n: (not given[n].get("x-default"), n != "default"))
    return {name: _service(f"services.{name}.", dict(given[name])) for name in order}


def _expand(value: Any, variables: Mapping[str, str]) -> Any:
    def replace(match: re.Match[str]) -> str:
        bare, braced, operator, default, other = match.groups()
        if other:
            raise ValueError(f"{value}: only ${{NAME}} and ${{NAME:-default}} expand")
        if not (name := bare or braced):
            return "$"
        found = variables.get(name)
        if operator and (found is None or operator == ":-" and not found):
            return default
        if found is None:
            raise ValueError(f"{name} is not set: give it a value, or a default")
        return found

    if isinstance(value, dict):
        return {key: _expand(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, variables) for item in value]
    return _VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _refuse_rest(where: str, keys: Mapping[str, Any], known: set[str]) -> None:
    for key, value in keys.items():
        extension = key.startswith("x-") and key not in _REASONS
        if value and key not in known and not extension:
            reason = _REASONS.get(key, "Mitten does not support this part of Compose")
            raise ValueError(f"{where}{key}: {reason}")


def _service(where: str, keys: dict[str, Any]) -> Service:
    command = keys.pop("command", None)
    if isinstance(command, str):
        command = shlex.split(command)
    if command and command not in _IDLE:
        raise ValueError(f"{where}command: {_NO_COMMAND}")
    policy: dict[str, Any] = {}
    if keys.get("network_mode") in ("none", "bridge"):
        policy = {"network": "none"} if keys.pop("network_mode") == "none" else {}
    if limits := _limits(where, keys):
        policy["limits"] = limits
    image, workdir = keys.pop("image", None), keys.pop("working_dir", None)
    user, env = keys.pop("user", None), _environment(keys.pop("environment", None))
    _refuse_rest(where, keys, _WITHOUT_EFFECT)
    if not image:
        raise ValueError(f"{where}image: name one")
    return Service(image, workdir, None if user is None else str(user), env, policy)


def _limits(where: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Takes the limits out of a service's keys."""
    deploy = keys.pop("deploy", None) or {}
    resources = deploy.get("resources") or {}
    given = resources.get("limits") or {}
    _refuse_rest(f"{where}deploy.", deploy, {"resources"})
    _refuse_rest(f"{where}deploy.resources.", resources, {"limits"})
    _refuse_rest(f"{where}deploy.resources.limits.", given, {"cpus", "memory"})
    limits: dict[str, Any] = {}
    if cpus := float(keys.pop("cpus", None) or given.get("cpus") or 0):
        limits["cpus"] = cpus
    if memory := keys.pop("mem_limit", None) or given.get("memory"):
        # To Compose, gb is a power of 1024 too.
        if not (size := re.fullmatch(r"([\d.]+) ?([kmg]?)i?b?", str(memory).lower())):
            raise ValueError(f"{where}mem_limit: {memory!r} is not a size")
        limits["memory"] = int(float(size[1]) * 1024 ** " kmg".index(size[2] or " "))
    if (processes := int(keys.pop("pids_limit", None) or 0)) > 0:
        limits["processes"] = processes
    return limits


def _environment(given: list[str] | dict[str, Any] | None) -> dict[str, str]:
    """A name with no value takes this process's, as in Compose."""
    if isinstance(given, list):
        parts = (entry.partition("=") for entry in given)
        given = {name: value if equals else None for name, equals, value in parts}
    env = {}
    for name, value in (given or {}).items():
        if (value := os.environ.get(name) if value is None else value) is not None:
            env[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return env
