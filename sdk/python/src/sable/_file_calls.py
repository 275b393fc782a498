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
User = Union[str, int, None]


def write(
    self: Handle, path: GuestPath, data: Content, *, mode: int | None = None, user: User = None
) -> Call[None]:
    """Creates or replaces a file, and makes its missing parents. Text is written as UTF-8."""
    return _put(self, path, data.encode() if isinstance(data, str) else bytes(memoryview(data)), mode, user)


def read(self: Handle, path: GuestPath, *, user: User = None) -> Call[str]:
    """Returns a file of UTF-8 text."""

    def text(data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise InvalidRequestError(f"{os.fspath(path)!r} is not UTF-8 text; use read_bytes") from None

    return _call(self, "GET", "files", path, _readers.Whole(text), user=user)


def read_bytes(self: Handle, path: GuestPath, *, user: User = None) -> Call[bytes]:
    """Returns a file's bytes."""
    return _call(self, "GET", "files", path, _readers.Whole(bytes), user=user)


def upload(self: Handle, source: HostPath, path: GuestPath | None = None, *, user: User = None) -> Call[None]:
    """Streams a file of this machine's into the sandbox, by default under its own name, with its mode."""
    source = Path(source)
    return _put(self, source.name if path is None else path, source, source.stat().st_mode & 0o777, user)


def download(self: Handle, path: GuestPath, target: HostPath, *, user: User = None) -> Call[None]:
    """Streams a file out, into `target` if that is a folder. A failure leaves the old file whole.

    As with `cp`, a new file gets the source's mode less the umask, and an old one keeps its own.
    """
    target = Path(target)
    if target.is_dir():
        target /= Path(posixpath.basename(path)).name
    return _call(self, "GET", "files", path, _readers.Download(target), with_mode="true", user=user)


def entries(self: Handle, path: GuestPath = ".", *, user: User = None) -> Call[list[Entry]]:
    """Returns a folder's entries, by name."""
    return _call(self, "GET", "entries", path, _readers.records(Entry, "entries"), user=user)


def walk(
    self: Handle, path: GuestPath = ".", *, depth: int | None = None, user: User = None
) -> Call[list[Entry]]:
    """Returns all that lies beneath a folder, or only to `depth`. Each name is relative to the folder."""
    return _call(self, "GET", "walk", path, _readers.records(Entry, "entries"), depth=depth, user=user)


def stat(self: Handle, path: GuestPath, *, user: User = None) -> Call[Entry]:
    """Describes a file, a folder or a link, which is not followed."""
    return _call(self, "GET", "stat", path, _readers.record(Entry), user=user)


def mkdir(self: Handle, path: GuestPath, *, exist_ok: bool = False, user: User = None) -> Call[None]:
    """Makes a folder and its missing parents."""
    return _call(self, "PUT" if exist_ok else "POST", "folders", path, _readers.nothing(), user=user)


def move(self: Handle, path: GuestPath, to: GuestPath, *, user: User = None) -> Call[None]:
    """Renames within one mount, and makes the missing parents. It replaces a file."""
    return _call(self, "POST", "move", path, _readers.nothing(), to=os.fspath(to), user=user)


def watch(self: Handle, path: GuestPath = ".", *, recursive: bool = False, user: User = None) -> Call[None]:
    """Watches a folder for the length of a `with` block, which gets an iterator of its changes."""
    return _call(self, "GET", "watch", path, _readers.Changes(), recursive=str(recursive).lower(), user=user)


def remove(self: Handle, path: GuestPath, *, user: User = None) -> Call[None]:
    """Removes a file, or a folder with all that it holds."""
    return _call(self, "DELETE", "files", path, _readers.nothing(), user=user)


def _put(files: Handle, path: GuestPath, body: bytes | Path, mode: int | None, user: User) -> Call[None]:
    octal = None if mode is None else f"{mode:03o}"
    call = _call(files, "PUT", "files", path, _readers.nothing(), mode=octal, user=user)
    call.body = body
    return call


def _call(
    files: Handle, method: str, route: str, path: GuestPath, reader: _readers.Reader[T], **more: object
) -> Call[T]:
    """Describes a call about a path. `more` has further parameters, less those that are None."""
    query = {name: str(value) for name, value in more.items() if value is not None}
    return Call(method, f"{files._path}/{route}", reader, query={"path": os.fspath(path), **query})
