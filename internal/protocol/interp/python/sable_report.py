"""The socket to the guest, and imports that the user's files cannot shadow."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_REPORT = 11 << 20  # bytes of JSON for one value or one error, below the host's limit for a line
RESERVED = 1 << 20  # the part of that which is kept for a value's plain text, or for an error's traceback
DIR = os.path.dirname(__file__)
_PATH = [DIR, *sys.path]
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))} | {10: "\\n"}
_CHUNK = 4096  # characters
_SIGNALS = _signal.valid_signals()
_lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
_descriptors = [3]
_owner = _inode = -1


class OwnPath:
    """Within it, imports find siblings and standard modules, and not the user's files of the same names."""

    def __enter__(self) -> None:
        self.path, sys.path = sys.path, _PATH

    def __exit__(self, *_: object) -> None:
        sys.path = self.path


def load(name: str) -> Any:
    if name in sys.modules:
        return __import__(name)
    with OwnPath():
        return __import__(name)


def attach(pid: int, inode: int) -> None:
    """Let the process pid, and no child of it, report on the socket with that inode."""
    global _owner, _inode
    _owner, _inode = pid, inode


def keep_spare() -> None:
    """Copy the socket to a high descriptor, where code that closes the low ones leaves it alone."""
    _descriptors.append(os.dup2(3, min(os.sysconf("SC_OPEN_MAX"), 1024) - 1, inheritable=False))


def descriptor() -> int | None:
    """Find the socket. The code may have closed it and opened a file of its own under the same number."""
    if os.getpid() == _owner:
        for fd in _descriptors:
            try:
                if os.fstat(fd).st_ino == _inode:
                    os.set_blocking(fd, True)
                    return fd
            except OSError:
                pass
    return None


def send(line: str | bytes) -> None:
    """Write a whole line or none of it."""
    fd = descriptor()
    if fd is None:
        return
    data = memoryview((line if isinstance(line, bytes) else line.encode("utf-8", "replace")) + b"\n")
    with _lock:
        # With signals held, a blocking write is never short, so no handler can raise in mid-line.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
            while data:
                data = data[os.write(fd, data) :]
        except OSError:
            pass
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def quote(text: str) -> str:
    """Return text as a JSON string, without the cost of importing json."""
    return '"' + str.translate(text, _ESCAPES) + '"'


def truncated() -> None:
    send('{"type":"truncated"}')


def _escaped(text: str, starts: range, room: int) -> list[bytes]:
    """Return as JSON the chunks of text that begin at starts, as far as they fit in room bytes."""
    chunks = []
    for start in starts:
        chunk = str.translate(text[start : start + _CHUNK], _ESCAPES).encode("utf-8", "replace")
        room -= len(chunk)
        if room < 0:
            break
        chunks.append(chunk)
    return chunks


def fit(text: str, room: int) -> tuple[bytes, bool]:
    """Return text as a JSON string of at most room bytes, and whether its middle had to be cut.

    It works in chunks, since a copy of a huge text could take the code past its memory limit.
    """
    starts = range(0, len(text), _CHUNK)
    whole = _escaped(text, starts, room - 2)
    if len(whole) == len(starts):
        return b"".join([b'"', *whole, b'"']), False
    del whole
    half = room // 2 - 50  # with room for the mark
    head, tail = _escaped(text, starts, half), _escaped(text, starts[::-1], half)
    mark = b" [... %d characters cut ...] " % ((len(starts) - len(head) - len(tail)) * _CHUNK)
    return b"".join([b'"', *head, mark, *reversed(tail), b'"']), True
