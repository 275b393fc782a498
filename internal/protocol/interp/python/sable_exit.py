"""Ends a script without taking its interpreter apart, when nothing could tell the difference.

Freeing every module costs more than a small script does, and with pandas loaded far more. So once threads
have been joined and atexit's handlers have run, the process exits at once, unless the script has left an
object with a finaliser or an open descriptor, or has loaded an extension that may have work to do.
The same goes for what was preloaded, except that the exit handlers of its C code are run.
"""

from __future__ import annotations

import _io  # type: ignore[import-not-found,unused-ignore]
import _weakref
import atexit
import gc
import itertools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Expect = Callable[[BaseException | None], None]

_FILES = {_io.FileIO, _io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom, _io.TextIOWrapper}
_IN_MEMORY = {_io.BytesIO, _io.StringIO}
_USUAL_DESCRIPTORS = {"0", "1", "2", "3", "4"}  # the last is that of the listing
_FUNCTION = type(lambda: 0)
_WEAK_REFERENCE = _weakref.ref

_status: int | None = None
_modules = 0
_witness: list[None] = []
_libc: Any = None  # the C library, if modules are preloaded and Python has ctypes
_has_extensions = False
_is_allowed = not atexit._ncallbacks()  # a handler from a .pth file would run after this module's


def _extension(module: object) -> str:
    """Return the file of an extension from outside the standard library, or an empty text."""
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file if file.endswith(".so") and "lib-dynload" not in file else ""


def _calls_py_at_exit(file: str) -> bool:
    with open(file, "rb") as stream:  # the names that a library imports are near its start
        return b"\0Py_AtExit\0" in stream.read(1 << 20)


def _has_finaliser(kind: type) -> bool:
    return any(type(vars(base).get("__del__")) is _FUNCTION for base in kind.__mro__)


def freeze(preloaded: bool) -> None:
    """Set aside all that exists now. The collector then leaves its pages alone, so forks go on sharing."""
    global _modules, _witness, _has_extensions, _is_allowed
    if preloaded and _is_allowed:
        extensions = list(filter(None, map(_extension, list(sys.modules.values()))))
        _has_extensions = bool(extensions)
        _is_allowed = not (
            (extensions and not _libc)
            or any(map(_calls_py_at_exit, extensions))
            or any(map(_has_finaliser, set(map(type, gc.get_objects()))))
        )
    _modules = len(sys.modules)
    gc.freeze()
    _witness = []


def load_libc() -> None:
    global _libc
    try:
        import ctypes
    except ImportError:
        return
    _libc = ctypes.PyDLL(None)


def flush() -> None:
    """Write out what Python's streams and C's have buffered."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream:
            stream.flush()
    if _libc:
        _libc.fflush(None)


def expect(error: BaseException | None) -> None:
    """Note what the script ended with."""
    global _status
    if isinstance(error, SystemExit):
        code = error.code
        _status = 0 if code is None else code if type(code) is int and 0 <= code < 256 else None
    elif error is None:
        _status = 0
    elif isinstance(error, Exception):
        _status = 1


def has_work_left() -> bool:
    # Only the newest are looked at, since a look copies the page of a fork.
    newest = itertools.islice(reversed(sys.modules.values()), max(len(sys.modules) - _modules, 0))
    if any(map(_extension, newest)):
        return True
    new = gc.get_objects()
    if not any(each is _witness for each in new):  # the script froze objects of its own
        return True
    kinds = set(map(type, new))
    if _WEAK_REFERENCE in kinds and any(
        type(each) is _WEAK_REFERENCE and getattr(each.__callback__, "__module__", "") == "__main__"
        for each in new
    ):
        return True
    kinds = {kind for kind in kinds - _IN_MEMORY if hasattr(kind, "__del__")}
    return bool(kinds) and any(
        type(each) in kinds and not (type(each) in _FILES and each.closed) for each in new
    )


def _can_leave() -> bool:
    # A hook of the script's may have chosen another status.
    if not _is_allowed or getattr(sys, "excepthook", None) is not sys.__excepthook__:
        return False
    try:
        # C code may hold a descriptor, as for a database, with no finaliser that shows.
        if has_work_left() or set(os.listdir("/proc/self/fd")) != _USUAL_DESCRIPTORS:
            return False
        flush()
    except Exception:
        return False
    return True


def _leave() -> None:
    if _status is None or not _can_leave():
        gc.unfreeze()  # so that Python finalises what was preloaded too
    elif "ctypes" in sys.modules:  # through which any C code may have been loaded
        sys.modules["ctypes"].PyDLL(None).exit(_status)
    elif _has_extensions:
        _libc.exit(_status)
    else:
        os._exit(_status)


atexit.register(_leave)
