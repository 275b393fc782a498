"""Every operation on a sandbox, written once: each function describes a call and sends nothing.

The sync and the async classes make their methods from these, so the docstrings are the user's.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import quote

from . import _readers as read
from ._errors import InvalidRequestError, NotFoundError, SandboxLostError
from ._info import SandboxInfo, SandboxUsage
from ._link import Call, Handle, Link
from ._options import (
    Callback,
    CallOptions,
    Content,
    Language,
    SandboxOptions,
    Time,
    call_body,
    content,
    given,
    many,
    quantity,
    setup_body,
)
from ._result import Result
from ._tools import ToolOutput, tool_output

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Unpack

    P = ParamSpec("P")

H = TypeVar("H", bound=Handle)

SANDBOXES = "/v1/sandboxes"


class BaseSandbox(Handle):
    """What Sandbox and AsyncSandbox have in common."""

    id: str
    _defaults: Mapping[str, Any] = {}

    def _attach(self, link: Link, sandbox: SandboxInfo, options: Mapping[str, Any]) -> None:
        self._link, self._path, self.id = link, f"{SANDBOXES}/{sandbox.id}", sandbox.id
        self._defaults = _defaults(options)

    def _body(self, options: CallOptions, stdin: Content | None) -> dict[str, Any]:
        return {**call_body({**self._defaults, **given(options, CallOptions)}), **content("stdin", stdin)}

    @contextmanager
    def _destroying(self) -> Iterator[Call[None]]:
        """After a failure the sandbox is not closed, so that the caller can try again."""
        try:
            yield Call("DELETE", self._path, read.nothing())
        except (NotFoundError, SandboxLostError):
            pass
        self._link.closed = True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {getattr(self, 'id', 'not started')}>"


def create(link: Link, options: Mapping[str, Any]) -> Call[SandboxInfo]:
    return Call("POST", SANDBOXES, read.record(SandboxInfo), setup_body(options, bool(link.server.private)))


def find(sandbox_id: str) -> Call[SandboxInfo]:
    if not sandbox_id.strip("."):
        raise InvalidRequestError(f"{sandbox_id!r} is not a sandbox's id; take one from Sandbox.list()")
    return Call("GET", f"{SANDBOXES}/{quote(sandbox_id, safe='')}", read.record(SandboxInfo))


def find_all() -> Call[list[SandboxInfo]]:
    return Call("GET", SANDBOXES, read.records(SandboxInfo, "sandboxes"))


@dataclass
class OneShot:
    """A call whose server is still to be chosen."""

    options: Mapping[str, Any]
    body: dict[str, Any]
    reader: read.Reader[Result]

    def over(self, link: Link) -> Call[Result]:
        body = {**self.body, **setup_body(self.options, bool(link.server.private))}
        return Call("POST", "/v1/run", self.reader, body)


def run(
    code: str,
    *,
    language: Language = "python",
    args: Sequence[str] = (),
    stdin: Content | None = None,
    on_stdout: Callback | None = None,
    on_stderr: Callback | None = None,
    **options: Unpack[SandboxOptions],
) -> OneShot:
    """Runs code as a script in a fresh sandbox, which takes the keywords of `Sandbox`, and destroys it."""
    chosen = given(options, SandboxOptions)
    body = {**_source(code, language, args), **content("stdin", stdin), **call_body(_defaults(chosen))}
    return OneShot(chosen, body, read.result(on_stdout, on_stderr))


def run_code(
    self: BaseSandbox,
    code: str,
    *,
    language: Language = "python",
    interpreter: str | None = None,
    script: bool = False,
    args: Sequence[str] = (),
    stdin: Content | None = None,
    on_stdout: Callback | None = None,
    on_stderr: Callback | None = None,
    **options: Unpack[CallOptions],
) -> Call[Result]:
    """Runs code as a notebook cell: variables persist, and the last expression is the result's `text`.

    `interpreter` names one of several interpreters. With `script`, `args` or `stdin` the code runs in a
    new process instead. `on_stdout` and `on_stderr` get the output as it comes.
    """
    body = {**_source(code, language, args), **self._body(options, stdin)}
    body.update(script=script or stdin is not None, interpreter=interpreter or "")
    return Call("POST", f"{self._path}/run", read.result(on_stdout, on_stderr), body)


def exec(
    self: BaseSandbox,
    command: str | Sequence[str],
    *,
    stdin: Content | None = None,
    on_stdout: Callback | None = None,
    on_stderr: Callback | None = None,
    **options: Unpack[CallOptions],
) -> Call[Result]:
    """Runs a shell line, or a list of a program and its arguments, which no shell sees."""
    body = {**_command(command), **self._body(options, stdin)}
    return Call("POST", f"{self._path}/exec", read.result(on_stdout, on_stderr), body)


def start(
    self: BaseSandbox,
    command: str | Sequence[str],
    *,
    stdin: Content | None = None,
    **options: Unpack[CallOptions],
) -> Call[None]:
    """Starts a command in the background. It ends with the sandbox, or after `timeout` if that is given.

    Without `stdin`, its input stays open for the process's `write`.
    """
    body = {**_command(command), **self._body(options, stdin)}
    return Call("POST", f"{self._path}/commands", read.nothing(), body)


def giving(
    kind: Callable[[Link, str], H], build: Callable[Concatenate[Any, P], Call[None]]
) -> Callable[Concatenate[Any, P], Call[H]]:
    """Makes a call that creates something return a handle to it, of the sync or the async kind."""

    @functools.wraps(build)
    def changed(self: BaseSandbox, /, *args: P.args, **kwargs: P.kwargs) -> Call[H]:
        call = build(self, *args, **kwargs)
        reader = read.document(lambda answer: kind(self._link, f"{call.path}/{answer['id']}"))
        return Call(call.method, call.path, reader, call.body)

    return changed


def info(self: BaseSandbox) -> Call[SandboxInfo]:
    """Returns the limits in force, the isolation, the user and the time of expiry."""
    return find(self.id)


def extend(self: BaseSandbox, lifetime: Time | None = None) -> Call[SandboxInfo]:
    """Lets the sandbox live for `lifetime` from now, by default as long as its template allows."""
    body = {} if lifetime is None else {"lifetime": quantity("lifetime", lifetime)}
    return Call("POST", f"{self._path}/extend", read.record(SandboxInfo), body)


def set_network(self: BaseSandbox, *, allow_hosts: str | Sequence[str]) -> Call[SandboxInfo]:
    """Replaces the network's rules, and cuts the connections that they do not allow. `[]` means no network.

    They must lie within the template's, or on a private server within those that the sandbox was made with.
    """
    body = {"allow_hosts": many("allow_hosts", {"allow_hosts": allow_hosts})}
    return Call("PUT", f"{self._path}/network", read.record(SandboxInfo), body)


def pause(self: BaseSandbox) -> Call[SandboxInfo]:
    """Stops all the code where it is. It keeps its memory, and new calls are refused until `resume`."""
    return Call("POST", f"{self._path}/pause", read.record(SandboxInfo))


def resume(self: BaseSandbox) -> Call[SandboxInfo]:
    """Lets paused code go on."""
    return Call("POST", f"{self._path}/resume", read.record(SandboxInfo))


def usage(self: BaseSandbox) -> Call[SandboxUsage]:
    """Returns the CPU time so far, and the memory and scratch space in use."""
    return Call("GET", f"{self._path}/usage", read.record(SandboxUsage))


def expose(self: BaseSandbox, port: int, *, by_path: bool = False) -> Call[str]:
    """Returns a URL that reaches a port on the sandbox's loopback. Whoever has the URL can use it.

    On loopback it has a name beneath `localhost`, which browsers and curl resolve, and Python may not.
    `by_path` gives a URL with the server's address instead, if the server has that form.
    """
    reader = read.document(lambda answer: answer.get("path_url", answer["url"]) if by_path else answer["url"])
    return Call("POST", f"{self._path}/ports", reader, {"port": port})


def unexpose(self: BaseSandbox, port: int) -> Call[None]:
    """Makes the port's URL stop working."""
    return Call("DELETE", f"{self._path}/ports/{port:d}", read.nothing())


def tools(self: BaseSandbox, format: Literal["openai", "anthropic"] = "openai") -> Call[list[Any]]:
    """Returns the `tools` for OpenAI's Chat Completions API or Anthropic's Messages API."""
    reader = read.document(lambda answer: answer["tools"])
    return Call("GET", f"{self._path}/tools", reader, query={"format": format})


def call_tool(self: BaseSandbox, name: str, arguments: object = None) -> Call[ToolOutput]:
    """Carries out a model's tool call. `arguments` is a dict, or a string of JSON.

    A mistake of the model's is never an exception: the output tells the model of it.
    """
    body = {"name": name} if arguments is None else {"name": name, "arguments": arguments}
    return Call("POST", f"{self._path}/tools", read.document(tool_output), body)


def _defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the keywords of a sandbox that the server takes only with each call."""
    return {name: options[name] for name in ("workdir", "collect") if name in options}


def _source(code: str, language: str, args: Sequence[str]) -> dict[str, Any]:
    if isinstance(args, str):
        raise TypeError("args must be a list of strings, not one string")
    return {"code": code, "language": language, **({"args": list(args)} if args else {})}


def _command(command: str | Sequence[str]) -> dict[str, Any]:
    return {"command": command} if isinstance(command, str) else {"argv": [os.fspath(arg) for arg in command]}
