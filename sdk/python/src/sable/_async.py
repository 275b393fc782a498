"""The async classes. Cancelling a task cancels its call: a command is killed, and a cell is interrupted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import TYPE_CHECKING, Any

import anyio

from . import _calls, _file_calls, _process_calls
from ._info import SandboxInfo
from ._link import Handle, Link, async_watching, awaitable
from ._options import SandboxOptions, ServerOptions, given
from ._result import Result

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, Self, Unpack

    P = ParamSpec("P")


class AsyncFiles(Handle):
    """A sandbox's files. A relative path is in its working directory. `user` needs a writable root."""

    write = awaitable(_file_calls.write)
    read = awaitable(_file_calls.read)
    read_bytes = awaitable(_file_calls.read_bytes)
    upload = awaitable(_file_calls.upload)
    download = awaitable(_file_calls.download)
    list = awaitable(_file_calls.entries)
    walk = awaitable(_file_calls.walk)
    stat = awaitable(_file_calls.stat)
    mkdir = awaitable(_file_calls.mkdir)
    move = awaitable(_file_calls.move)
    remove = awaitable(_file_calls.remove)
    watch = async_watching(_file_calls.watch)


class AsyncProcess(Handle):
    """A command that runs in the background."""

    wait = awaitable(_process_calls.wait)
    poll = awaitable(_process_calls.poll)
    write = awaitable(_process_calls.write)
    kill = awaitable(_process_calls.kill)


class AsyncSandbox(_calls.BaseSandbox):
    """`Sandbox` with async methods. It starts in `async with AsyncSandbox()` or `await AsyncSandbox()`."""

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._options = given(options, SandboxOptions)

    @classmethod
    async def connect(cls, id: str, **options: Unpack[ServerOptions]) -> Self:
        """Returns a sandbox that is already alive. Closing it destroys it, as for any other."""
        sandbox, link = cls(), await _link(given(options, ServerOptions))
        sandbox._attach(link, await link.send_async(_calls.find(id)), {})
        return sandbox

    @staticmethod
    async def list(**options: Unpack[ServerOptions]) -> list[SandboxInfo]:
        """Returns the caller's sandboxes, oldest first."""
        link = await _link(given(options, ServerOptions))
        return await link.send_async(_calls.find_all())

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._link, self._path)

    run_code = awaitable(_calls.run_code)
    exec = awaitable(_calls.exec)
    start = awaitable(_calls.giving(AsyncProcess, _calls.start))
    info = awaitable(_calls.info)
    extend = awaitable(_calls.extend)
    set_network = awaitable(_calls.set_network)
    pause = awaitable(_calls.pause)
    resume = awaitable(_calls.resume)
    usage = awaitable(_calls.usage)
    expose = awaitable(_calls.expose)
    unexpose = awaitable(_calls.unexpose)
    tools = awaitable(_calls.tools)
    call_tool = awaitable(_calls.call_tool)

    async def close(self) -> None:
        """Destroys the sandbox, and returns once nothing of it is left. Closing again is harmless."""
        if "id" in vars(self):
            with anyio.CancelScope(shield=True), self._destroying() as call:
                await self._link.send_async(call)

    async def _open(self) -> Self:
        if "id" not in vars(self):
            link = await _link(self._options)
            self._attach(link, await link.send_async(_calls.create(link, self._options)), self._options)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._open().__await__()

    async def __aenter__(self) -> Self:
        await self._open()
        self._link.kept = self._link.kept or self._link.server.async_client()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.close()
        finally:
            kept, self._link.kept = self._link.kept, None
            if kept:
                with anyio.CancelScope(shield=True):
                    await kept.aclose()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("id", "_link", "_path"):
                raise AttributeError("the sandbox has not started; use it in `async with`, or await it first")
            return object.__getattribute__(self, name)


async def _link(options: Mapping[str, Any]) -> Link:
    """Makes the link in a thread, since starting the private server blocks."""
    link: Link = await anyio.to_thread.run_sync(Link, options)
    return link


def _one_shot(describe: Callable[P, _calls.OneShot]) -> Callable[P, Coroutine[Any, Any, Result]]:
    @functools.wraps(describe)
    async def run(*args: P.args, **kwargs: P.kwargs) -> Result:
        shot = describe(*args, **kwargs)
        link = await _link(shot.options)
        return await link.send_async(shot.over(link))

    return run


run_async = _one_shot(_calls.run)
