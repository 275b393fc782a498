"""The socket to the guest, and imports that the user's files cannot shadow."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DIR = os.path.dirname(__file__)
_PATH = [DIR, *sys.path]
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))} | {10: "\\n"}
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


def send(line: str) -> None:
    """Write a whole line or none of it."""
    fd = descriptor()
    if fd is None:
        return
    data = memoryview(line.encode("utf-8", "replace") + b"\n")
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


def cut(text: str, limit: int) -> str:
    """Keep both ends of a text of more than limit characters."""
    if len(text) <= limit:
        return text
    truncated()
    return f"{text[: limit // 2]} [... {len(text) - limit} characters cut ...] {text[-limit // 2 :]}"
