"""Carries a call to its server, blocking or not. Sync and async differ only here."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
)
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio
import httpx

from ._errors import InvalidRequestError, RateLimitError, SandboxLostError, refusal
from ._info import Change
from ._readers import Reader
from ._server import choose

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")

_PIECE = 256 << 10


@dataclass
class Call(Generic[T]):
    """A request, and what to make of its answer."""

    method: str
    path: str
    reader: Reader[T]
    body: dict[str, Any] | bytes | Path | None = None
    query: dict[str, str] = field(default_factory=dict)


class Link:
    """One sandbox's connection to its server."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.server, self._key = choose(options)
        self._retries: int = options.get("max_retries", 2)
        self.closed = False
        self.kept: httpx.AsyncClient | None = None
        """The connections of an `async with` block. Outside one, each async call has its own."""

    def send(self, call: Call[T]) -> T:
        with self.open(call) as items:
            for returned in items:
                _refuse_coroutine(returned)
            return call.reader.finish()

    async def send_async(self, call: Call[T]) -> T:
        async with self.open_async(call) as items:
            async for returned in items:
                if inspect.isawaitable(returned):
                    await returned
            return call.reader.finish()

    @contextmanager
    def open(self, call: Call[T]) -> Iterator[Iterator[Any]]:
        """Sends a call. Once the server has accepted it, gives what its reader yields."""

        def items(answer: httpx.Response) -> Iterator[object]:
            with self._explained(call):
                for piece in answer.iter_bytes():
                    yield from call.reader.feed(piece)
            call.reader.end()

        with closing(call.reader), self._explained(call):
            self._check()
            for attempt in itertools.count(1):
                with self.server.client().stream(**self._request(call, _pieces)) as answer:
                    if answer.is_success:
                        call.reader.begin(answer.headers)
                        yield items(answer)
                        return
                    answer.read()
                time.sleep(self._pause(answer, attempt))

    @asynccontextmanager
    async def open_async(self, call: Call[T]) -> AsyncIterator[AsyncIterator[Any]]:
        async def items(answer: httpx.Response) -> AsyncIterator[object]:
            with self._explained(call):
                async for piece in answer.aiter_bytes():
                    for item in call.reader.feed(piece):
                        yield item
            call.reader.end()

        async with AsyncExitStack() as stack:
            stack.enter_context(closing(call.reader))
            stack.enter_context(self._explained(call))
            self._check()
            client = self.kept or await stack.enter_async_context(self.server.async_client())
            for attempt in itertools.count(1):
                async with client.stream(**self._request(call, _async_pieces)) as answer:
                    if answer.is_success:
                        call.reader.begin(answer.headers)
                        yield items(answer)
                        return
                    await answer.aread()
                await anyio.sleep(self._pause(answer, attempt))

    def _check(self) -> None:
        if self.closed:
            raise SandboxLostError("this sandbox is closed; make a new one")
        self.server.check()

    @contextmanager
    def _explained(self, call: Call[T]) -> Iterator[None]:
        """Turns a failure of the call's connection into a SableError."""
        try:
            yield
        except httpx.TransportError as error:
            if not _is_about(call, error):
                raise
            raise self.server.failure(error) from error

    def _request(self, call: Call[T], stream: Callable[[Path], object]) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._key}", "Accept": call.reader.accept}
        headers["Sable-Option-Names"] = "keywords"
        content: object = call.body
        if isinstance(call.body, dict):
            headers["Content-Type"] = "application/json"
            try:
                content = json.dumps(call.body, ensure_ascii=False).encode()
            except UnicodeEncodeError as error:
                raise InvalidRequestError(f"the request is not valid Unicode: {error}; pass bytes") from None
        elif isinstance(call.body, Path):
            content = stream(call.body)
        return {
            "method": call.method,
            "url": call.path,
            "params": call.query,
            "headers": headers,
            "content": content,
            "extensions": {"sable": call},
        }

    def _pause(self, answer: httpx.Response, attempt: int) -> float:
        """Raises a refusal, or returns how long to wait. Only a 429 says that nothing ran."""
        error = refusal(answer.content, answer.status_code)
        if not isinstance(error, RateLimitError) or attempt > self._retries:
            raise error
        return error.retry_after * (1 + random.SystemRandom().random() / 4)


def _is_about(call: object, error: httpx.TransportError) -> bool:
    """Tells a failure of the call from one of a callback that uses httpx too."""
    try:
        return error.request.extensions.get("sable") is call
    except RuntimeError:  # it has no request
        return False


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(_PIECE):
            yield piece


async def _async_pieces(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := await anyio.to_thread.run_sync(file.read, _PIECE):
            yield piece


def _refuse_coroutine(returned: object) -> None:
    if inspect.iscoroutine(returned):
        returned.close()
        raise TypeError("nothing here would await an async callback; use AsyncSandbox or run_async")


class Handle:
    """Something on a server: a sandbox, its files, or one of its processes."""

    def __init__(self, link: Link, path: str) -> None:
        self._link, self._path = link, path


def blocking(build: Callable[Concatenate[Any, P], Call[T]]) -> Callable[Concatenate[Any, P], T]:
    """Makes a method, with build's arguments and docstring, that sends the call."""

    @functools.wraps(build)
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._link.send(build(self, *args, **kwargs))

    return method


def awaitable(
    build: Callable[Concatenate[Any, P], Call[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Is `blocking` for an async method."""

    @functools.wraps(build)
    async def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._link.send_async(build(self, *args, **kwargs))

    return method


def watching(
    build: Callable[Concatenate[Any, P], Call[None]],
) -> Callable[Concatenate[Any, P], AbstractContextManager[Iterator[Change]]]:
    """Is `blocking` for a watch, whose answer is read inside a `with` block."""

    @functools.wraps(build)
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._link.open(build(self, *args, **kwargs))

    return method


def async_watching(
    build: Callable[Concatenate[Any, P], Call[None]],
) -> Callable[Concatenate[Any, P], AbstractAsyncContextManager[AsyncIterator[Change]]]:
    """Is `watching` for `async with`."""

    @functools.wraps(build)
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._link.open_async(build(self, *args, **kwargs))

    return method
