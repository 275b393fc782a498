"""The blocking classes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _calls, _file_calls, _process_calls
from ._info import SandboxInfo
from ._link import Handle, Link, blocking, watching
from ._options import SandboxOptions, ServerOptions, given
from ._result import Result

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, Self, Unpack

    P = ParamSpec("P")


class Files(Handle):
    """A sandbox's files. A relative path is in its working directory. `user` needs a writable root."""

    write = blocking(_file_calls.write)
    read = blocking(_file_calls.read)
    read_bytes = blocking(_file_calls.read_bytes)
    upload = blocking(_file_calls.upload)
    download = blocking(_file_calls.download)
    list = blocking(_file_calls.entries)
    walk = blocking(_file_calls.walk)
    stat = blocking(_file_calls.stat)
    mkdir = blocking(_file_calls.mkdir)
    move = blocking(_file_calls.move)
    remove = blocking(_file_calls.remove)
    watch = watching(_file_calls.watch)


class Process(Handle):
    """A command that runs in the background."""

    wait = blocking(_process_calls.wait)
    poll = blocking(_process_calls.poll)
    write = blocking(_process_calls.write)
    kill = blocking(_process_calls.kill)


class Sandbox(_calls.BaseSandbox):
    """A sandbox whose files, processes and variables last until it is closed. Threads can share it.

    Each keyword is a flag of `sable run`, with underscores: `memory="256m"`, `allow_host=["pypi.org"]`.
    On a server named by SABLE_URL or `url`, the keywords can only name a template and narrow it.
    """

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        chosen = given(options, SandboxOptions)
        link = Link(chosen)
        self._attach(link, link.send(_calls.create(link, chosen)), chosen)

    @classmethod
    def connect(cls, id: str, **options: Unpack[ServerOptions]) -> Self:
        """Returns a sandbox that is already alive. Closing it destroys it, as for any other."""
        sandbox, link = cls.__new__(cls), Link(given(options, ServerOptions))
        sandbox._attach(link, link.send(_calls.find(id)), {})
        return sandbox

    @staticmethod
    def list(**options: Unpack[ServerOptions]) -> list[SandboxInfo]:
        """Returns the caller's sandboxes, oldest first."""
        return Link(given(options, ServerOptions)).send(_calls.find_all())

    @property
    def files(self) -> Files:
        return Files(self._link, self._path)

    run_code = blocking(_calls.run_code)
    exec = blocking(_calls.exec)
    start = blocking(_calls.giving(Process, _calls.start))
    info = blocking(_calls.info)
    extend = blocking(_calls.extend)
    set_network = blocking(_calls.set_network)
    pause = blocking(_calls.pause)
    resume = blocking(_calls.resume)
    usage = blocking(_calls.usage)
    expose = blocking(_calls.expose)
    unexpose = blocking(_calls.unexpose)
    tools = blocking(_calls.tools)
    call_tool = blocking(_calls.call_tool)

    def close(self) -> None:
        """Destroys the sandbox, and returns once nothing of it is left. Closing again is harmless."""
        with self._destroying() as call:
            self._link.send(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _one_shot(describe: Callable[P, _calls.OneShot]) -> Callable[P, Result]:
    @functools.wraps(describe)
    def run(*args: P.args, **kwargs: P.kwargs) -> Result:
        shot = describe(*args, **kwargs)
        link = Link(shot.options)
        return link.send(shot.over(link))

    return run


run = _one_shot(_calls.run)
