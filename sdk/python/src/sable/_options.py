"""The keywords of sandboxes and calls, and the request bodies that they become."""

from __future__ import annotations

import base64
import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, Union

from ._errors import ForbiddenError, InvalidRequestError

Size = Union[str, int]
"""Bytes, or a string such as "256m"."""
Time = Union[str, float, timedelta]
"""Seconds, or a string such as "5m"."""
HostPath = Union[str, "os.PathLike[str]"]
Many = Union[str, Sequence[str]]
Content = Union[str, bytes]
Language = Literal["python", "javascript", "typescript", "bash"]
Callback = Callable[[str], object]


class ServerOptions(TypedDict, total=False):
    url: str | None
    api_key: str | None
    max_retries: int


class CallOptions(TypedDict, total=False):
    timeout: Time | None
    cpu_time: Time | None
    env: Mapping[str, str] | None
    files: Mapping[str, Content] | None
    user: str | int | None
    workdir: str | None
    collect: Many | None


# Generated from Options.Table by `go generate ./internal/config`. Do not edit.
class _Limits(TypedDict, total=False):
    memory: Size | None
    cpus: float | str | None
    pids_limit: int | None
    ulimit: str | None
    timeout: Time | None
    cpu_time: Time | None
    disk: Size | None
    output_limit: Size | None
    max_timeout: Time | None
    idle_timeout: Time | None
    lifetime: Time | None
    max_lifetime: Time | None


class _OperatorOptions(TypedDict, total=False):
    backend: str | None
    runtime: str | None
    kernel: HostPath | None
    unsafe_emulation: bool | None
    isolation: str | None
    image: str | None
    build: HostPath | None
    python: HostPath | None
    pip: Many | None
    requirements: HostPath | Sequence[HostPath] | None
    npm: Many | None
    apt: Many | None
    setup: Many | None
    script_deps: bool | None
    package_host: Many | None
    package_hosts: Many | None
    workspace: HostPath | None
    project: HostPath | None
    no_toolchains: bool | None
    review: bool | None
    volume: Many | None
    volumes: Many | None
    hide: Many | None
    no_hide: bool | None
    no_undo: bool | None
    undo_size: Size | None
    unsafe_mounts: bool | None
    add_host: Many | None
    add_hosts: Many | None
    secret: Many | None
    secrets: Many | None
    max_connections: int | None
    max_traffic: Size | None
    strict: bool | None
    accept_weakened: Many | None
    no_audit: bool | None
    audit_output_limit: Size | None
    audit_files: bool | None
    config: HostPath | None


_HOST_PATHS = {
    "kernel": "path",
    "build": "path",
    "python": "program",
    "requirements": "path",
    "workspace": "path",
    "project": "path",
    "volume": "mount",
    "volumes": "mount",
    "config": "path",
}
# End of the generated part.


class SandboxOptions(ServerOptions, CallOptions, _Limits, _OperatorOptions, total=False):
    template: str | None
    writable_root: bool | None
    allow_host: Many | None
    allow_hosts: Many | None
    labels: Mapping[str, str] | None


# What docker-py's containers.run() calls a keyword. By spelling, mem_limit is closest to ulimit.
_DOCKER_PY = {
    "mem_limit": "memory",
    "environment": "env",
    "extra_hosts": "add_host",
    "working_dir": "workdir",
}


def given(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """Refuses the keywords that the TypedDict kind lacks, and drops those that are None."""
    for name in options.keys() - kind.__annotations__.keys():
        close = difflib.get_close_matches(_DOCKER_PY.get(name, name), kind.__annotations__, n=1)
        remedy = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(kind.__annotations__)}"
        raise TypeError(f"unexpected keyword argument {name!r}; {remedy}")
    return {name: value for name, value in options.items() if value is not None}


def call_body(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields for CallOptions."""
    body = _shared_body(options)
    if "workdir" in options:
        body["workdir"] = os.fspath(options["workdir"])
    if "collect" in options:
        body["collect"] = many("collect", options)
    return body


def setup_body(options: Mapping[str, Any], private: bool) -> dict[str, Any]:
    """Returns the fields that describe a new sandbox."""
    body = _shared_body(options)
    if "labels" in options:
        body["labels"] = dict(_mapping("labels", options["labels"]))
    if "template" in options:
        body["template"] = options["template"]
    if "writable_root" in options:
        body["writable_root"] = options["writable_root"]
    if "allow_host" in options or "allow_hosts" in options:
        body["allow_hosts"] = many("allow_host", options) + many("allow_hosts", options)

    names = [name for name in options if name in _OperatorOptions.__annotations__]
    if names and not private:  # refused here, so that no secret is sent
        raise ForbiddenError(
            f"on a shared server only the operator sets {', '.join(names)}; "
            "name a template that has what you need, or unset SABLE_URL to run on this machine"
        )
    if names:
        body["options"] = {name: _operator_value(name, options) for name in names}
    # The private server's own environment is that of the moment when it started.
    secrets = [_text(value).partition("@")[0] for value in many("secret", options) + many("secrets", options)]
    if secrets:
        body["host_env"] = {name: os.environ.get(name, "") for name in secrets}
    return body


def _shared_body(options: Mapping[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = {
        "limits": {name: quantity(name, options[name]) for name in _Limits.__annotations__ if name in options}
    }
    if "user" in options:
        body["user"] = str(options["user"])
    if "env" in options:
        body["env"] = dict(_mapping("env", options["env"]))
    if "files" in options:
        files = _mapping("files", options["files"])
        body["files"] = [{"path": os.fspath(path), **content("content", data)} for path, data in files]
    return body


def quantity(name: str, value: object) -> str:
    if value == "":  # the server would take it for the default
        raise InvalidRequestError(f"{name} is empty; give it a value, or leave it out")
    return f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)


def content(field: str, data: Content | None) -> dict[str, str]:
    """Returns the field for text, or its base64 twin for bytes."""
    if data is None:
        return {}
    return {field: data} if isinstance(data, str) else {f"{field}_base64": base64.b64encode(data).decode()}


def _mapping(name: str, value: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(value).__name__}")
    return value.items()


def many(name: str, options: Mapping[str, Any]) -> list[Any]:
    value = options.get(name, [])
    if isinstance(value, Mapping):  # its values would be dropped
        raise TypeError(f"{name} cannot be a dict; write each entry as a string, as its flag takes it")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, (str, bytes)) else [value]


def _operator_value(name: str, options: Mapping[str, Any]) -> bool | str | list[str]:
    """Returns the JSON value of an option that only an operator may set."""
    if isinstance(options[name], bool):
        return bool(options[name])
    texts = [_resolve(_HOST_PATHS.get(name), _text(value)) for value in many(name, options)]
    return texts[0] if len(texts) == 1 else texts


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _resolve(kind: str | None, text: str) -> str:
    """Makes a host path absolute, since the private server may have started in another folder."""
    if kind == "mount":
        drive, rest = os.path.splitdrive(text)
        host, colon, guest = rest.partition(":")
        return _absolute(drive + host) + colon + guest
    if kind == "path" or (kind == "program" and os.path.dirname(text)):
        return _absolute(text)
    return text


def _absolute(path: str) -> str:
    """An empty path stays empty, to be refused: it must not turn into the working directory."""
    return path and os.path.join(os.getcwd(), os.path.expanduser(path))
