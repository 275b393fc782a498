"""Turn the body of an answer into a value, piece by piece. They know nothing of connections."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from ._decode import decode
from ._errors import UnavailableError, not_sable, refusal
from ._info import Change
from ._options import Callback
from ._result import Result

T = TypeVar("T")


class Reader(Generic[T]):
    accept = "application/json"

    def begin(self, headers: Mapping[str, str]) -> None:
        """Takes the headers of a successful answer."""

    def feed(self, piece: bytes) -> Iterator[object]:
        """Takes a piece, and yields a watch's changes, or what each callback returned, to be awaited."""
        raise NotImplementedError

    def end(self) -> None:
        """Is called when the body has ended, and raises if that was too early."""

    def finish(self) -> T:
        raise NotImplementedError

    def close(self) -> None:
        """Is called last, whatever happened."""


class Whole(Reader[T]):
    accept = "*/*"

    def __init__(self, convert: Callable[[bytes], T]) -> None:
        self._convert = convert
        self._pieces: list[bytes] = []

    def feed(self, piece: bytes) -> Iterator[object]:
        self._pieces.append(piece)
        return iter(())

    def finish(self) -> T:
        return self._convert(b"".join(self._pieces))


def nothing() -> Reader[None]:
    return Whole(lambda _: None)


def document(convert: Callable[[Any], T]) -> Reader[T]:
    def parse(body: bytes) -> T:
        try:
            return convert(json.loads(body))
        except (ValueError, KeyError, TypeError) as error:
            raise not_sable(body) from error

    return Whole(parse)


def record(kind: type[T]) -> Reader[T]:
    return document(lambda answer: decode(kind, answer))


def records(kind: type[T], field: str) -> Reader[list[T]]:
    return document(lambda answer: [decode(kind, item) for item in answer[field]])


def result(on_stdout: Callback | None, on_stderr: Callback | None) -> Reader[Result]:
    """Asks for a stream only if someone listens, since a stream carries even the output past the limit."""
    return record(Result) if on_stdout is None and on_stderr is None else Output(on_stdout, on_stderr)


class Events(Reader[T]):
    """Reads server-sent events, each of which has one line of data."""

    accept = "text/event-stream"

    def __init__(self) -> None:
        self._line = bytearray()
        self._event = b""

    def feed(self, piece: bytes) -> Iterator[object]:
        *ends, start = piece.split(b"\n")
        for end in ends:
            field, _, value = (bytes(self._line) + end).partition(b":")
            self._line.clear()
            if field == b"event":
                self._event = value.strip()
            elif field == b"data" and self._event == b"error":
                raise refusal(value)
            elif field == b"data":
                yield from self.handle(self._event, value)
        self._line += start

    def handle(self, event: bytes, data: bytes) -> Iterator[object]:
        raise NotImplementedError


class Output(Events[Result]):
    """Passes a call's output to its callbacks, and keeps its result."""

    def __init__(self, on_stdout: Callback | None, on_stderr: Callback | None) -> None:
        super().__init__()
        self._callbacks = {b"stdout": on_stdout, b"stderr": on_stderr}
        self._result: Result | None = None

    def handle(self, event: bytes, data: bytes) -> Iterator[object]:
        if event == b"result":
            self._result = decode(Result, json.loads(data))
        elif event == b"gap":
            if listener := self._callbacks[b"stdout"] or self._callbacks[b"stderr"]:
                yield listener("\n[... some output was no longer kept ...]\n")
        elif (callback := self._callbacks.get(event)) is not None:
            yield callback(json.loads(data)["text"])

    def finish(self) -> Result:
        if self._result is None:
            raise UnavailableError(
                "the output ended with no result; check the server, and any proxy in between"
            )
        return self._result


class Changes(Events[None]):
    """Yields each Change of a watch, which the server only ever ends with an error."""

    def handle(self, event: bytes, data: bytes) -> Iterator[object]:
        if event == b"change":
            yield decode(Change, json.loads(data))

    def end(self) -> None:
        raise UnavailableError("the watch was cut off; check the server, and any proxy in between")


class Download(Reader[None]):
    """Writes a file, which gets its name only when it is whole."""

    accept = "*/*"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._part = path.with_name(f".sable-{uuid.uuid4().hex}")
        try:
            self._file: BinaryIO = self._part.open("xb")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None

    def begin(self, headers: Mapping[str, str]) -> None:
        # The umask has shaped the part's mode, and whoever may read it may also run it.
        allowed = self._part.stat().st_mode & 0o666
        allowed |= (allowed & 0o444) >> 2
        if self._path.is_file():
            self._part.chmod(self._path.stat().st_mode & 0o777)
        elif "Sable-Mode" in headers:
            with suppress(OSError):  # some file systems keep no permissions
                self._part.chmod(int(headers["Sable-Mode"], 8) & allowed)

    def feed(self, piece: bytes) -> Iterator[object]:
        self._file.write(piece)
        return iter(())

    def finish(self) -> None:
        self._file.close()
        os.replace(self._part, self._path)

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._part.unlink(missing_ok=True)
