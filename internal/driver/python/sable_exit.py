"""Ends a script without taking its interpreter apart, when nothing could tell the difference.

Freeing every module costs more than a small script does, and with pandas loaded far more. So once threads
have been joined and atexit's handlers have run, the process exits at once, unless the script has left an
object with a finaliser or an open descriptor, or has loaded an extension that may have work to do.
"""

from __future__ import annotations

import _io  # type: ignore[import-not-found,unused-ignore]
import atexit
import gc
import itertools
import os
import sys

_FILES = {_io.FileIO, _io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom, _io.TextIOWrapper}
_IN_MEMORY = {_io.BytesIO, _io.StringIO}
_USUAL_DESCRIPTORS = {"0", "1", "2", "3", "4"}  # the last is that of the listing

_status: int | None = None
_modules = 0
_witness: list[None] = []


def freeze() -> None:
    """Set aside all that exists now. The collector then leaves its pages alone, so forks go on sharing."""
    global _modules, _witness
    _modules = len(sys.modules)
    gc.freeze()
    _witness = []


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
    for module in itertools.islice(reversed(sys.modules.values()), max(len(sys.modules) - _modules, 0)):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file.endswith(".so") and "lib-dynload" not in file:
            return True
    new = gc.get_objects()
    if not any(each is _witness for each in new):  # the script froze objects of its own
        return True
    kinds = {kind for kind in set(map(type, new)) - _IN_MEMORY if hasattr(kind, "__del__")}
    return bool(kinds) and any(
        type(each) in kinds and not (type(each) in _FILES and each.closed) for each in new
    )


def _leave() -> None:
    # A hook of the script's may have chosen another status.
    if _status is None or getattr(sys, "excepthook", None) is not sys.__excepthook__:
        return
    try:
        # C code may hold a descriptor, as for a database, with no finaliser that shows.
        if has_work_left() or set(os.listdir("/proc/self/fd")) != _USUAL_DESCRIPTORS:
            return
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream:
                stream.flush()
        if "ctypes" in sys.modules:
            sys.modules["ctypes"].pythonapi.fflush(None)
    except Exception:
        return
    os._exit(_status)


if not atexit._ncallbacks():  # a handler from a .pth file would run after this one
    atexit.register(_leave)
