"""Carries a call to its server, blocking or not. These two loops are all that sync and async do apart."""

from __future__ import annotations

import functools
import inspect
import json
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio
import httpx

from ._errors import InvalidRequestError, RateLimitError, SandboxLostError, refusal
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
    """The way from one sandbox to its server."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.server, self._key = choose(options)
        self._retries: int = options.get("max_retries", 2)
        self.closed = False
        self.kept: httpx.AsyncClient | None = None
        """The connections of an `async with` block. Outside one, each async call has its own."""

    def send(self, call: Call[T]) -> T:
        with self._guarded(call):
            attempt = 0
            while True:
                with self.server.client().stream(**self._request(call, _pieces)) as answer:
                    if answer.is_success:
                        for piece in answer.iter_bytes():
                            for returned in call.reader.feed(piece):
                                _refuse_coroutine(returned)
                        return call.reader.finish()
                    answer.read()
                attempt += 1
                time.sleep(self._pause(answer, attempt))

    async def send_async(self, call: Call[T]) -> T:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._guarded(call))
            client = self.kept or await stack.enter_async_context(self.server.async_client())
            attempt = 0
            while True:
                async with client.stream(**self._request(call, _async_pieces)) as answer:
                    if answer.is_success:
                        async for piece in answer.aiter_bytes():
                            for returned in call.reader.feed(piece):
                                if inspect.isawaitable(returned):
                                    await returned
                        return call.reader.finish()
                    await answer.aread()
                attempt += 1
                await anyio.sleep(self._pause(answer, attempt))

    @contextmanager
    def _guarded(self, call: Call[T]) -> Iterator[None]:
        with closing(call.reader):
            if self.closed:
                raise SandboxLostError("this sandbox is closed; make a new one")
            self.server.check()
            try:
                yield
            except httpx.TransportError as error:
                if not _is_about(call, error):
                    raise
                raise self.server.failure(error) from error

    def _request(self, call: Call[T], stream: Callable[[Path], object]) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._key}", "Accept": call.reader.accept}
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
