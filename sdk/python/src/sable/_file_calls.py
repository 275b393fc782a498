"""The operations on a sandbox's files. As in _calls, each function describes a call."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path
from typing import TypeVar, Union

from . import _readers
from ._errors import InvalidRequestError
from ._info import Entry
from ._link import Call, Handle
from ._options import Content, HostPath

T = TypeVar("T")
GuestPath = Union[str, "os.PathLike[str]"]


def write(self: Handle, path: GuestPath, data: Content, *, mode: int | None = None) -> Call[None]:
    """Creates or replaces a file, and makes its missing parents. Text is written as UTF-8."""
    return _put(self, path, data.encode() if isinstance(data, str) else bytes(memoryview(data)), mode)


def read(self: Handle, path: GuestPath) -> Call[str]:
    """Returns a file of UTF-8 text."""

    def text(data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise InvalidRequestError(f"{os.fspath(path)!r} is not UTF-8 text; use read_bytes") from None

    return _call(self, "GET", path, _readers.Whole(text))


def read_bytes(self: Handle, path: GuestPath) -> Call[bytes]:
    """Returns a file's bytes."""
    return _call(self, "GET", path, _readers.Whole(bytes))


def upload(self: Handle, source: HostPath, path: GuestPath | None = None) -> Call[None]:
    """Streams a file of this machine's into the sandbox, by default under its own name, with its mode."""
    source = Path(source)
    return _put(self, source.name if path is None else path, source, source.stat().st_mode & 0o777)


def download(self: Handle, path: GuestPath, target: HostPath) -> Call[None]:
    """Streams a file out, into `target` if that is a folder. A failure leaves the old file whole."""
    target = Path(target)
    if target.is_dir():
        target /= Path(posixpath.basename(path)).name
    return _call(self, "GET", path, _readers.Download(target))


def entries(self: Handle, path: GuestPath = "/workspace") -> Call[list[Entry]]:
    """Returns a folder's entries, by name."""
    reader = _readers.records(Entry, "entries")
    return Call("GET", f"{self._path}/entries", reader, query={"path": os.fspath(path)})


def remove(self: Handle, path: GuestPath) -> Call[None]:
    """Removes a file, or a folder with all that it holds."""
    return _call(self, "DELETE", path, _readers.nothing())


def _put(files: Handle, path: GuestPath, body: bytes | Path, mode: int | None) -> Call[None]:
    call = _call(files, "PUT", path, _readers.nothing())
    call.body = body
    if mode is not None:
        call.query["mode"] = f"{mode:03o}"
    return call


def _call(files: Handle, method: str, path: GuestPath, reader: _readers.Reader[T]) -> Call[T]:
    return Call(method, f"{files._path}/files", reader, query={"path": os.fspath(path)})
