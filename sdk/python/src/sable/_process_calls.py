"""The operations on a background command. As in _calls, each function describes a call."""

from __future__ import annotations

from . import _readers as read
from ._info import ProcessInfo
from ._link import Call, Handle
from ._options import Callback, Content, Time, content, quantity
from ._result import Result


def wait(
    self: Handle, *, on_stdout: Callback | None = None, on_stderr: Callback | None = None
) -> Call[Result]:
    """Waits for the end. The callbacks get the output that is kept so far, and then the rest as it comes."""
    return Call("GET", f"{self._path}/events", read.Output(on_stdout, on_stderr))


def poll(self: Handle, wait: Time | None = None) -> Call[ProcessInfo]:
    """Returns the state and the latest output, after waiting up to `wait` for the end."""
    query = {"wait": quantity("wait", wait)} if wait else {}
    return Call("GET", self._path, read.record(ProcessInfo), query=query)


def write(self: Handle, data: Content, *, close: bool = False) -> Call[None]:
    """Writes to its standard input. `close` then gives it end-of-file."""
    return Call("POST", f"{self._path}/stdin", read.nothing(), {**content("stdin", data), "close": close})


def kill(self: Handle, signal: str = "SIGKILL") -> Call[None]:
    """Sends it a signal, such as "SIGTERM". SIGKILL reaches all that it started."""
    return Call("POST", f"{self._path}/signal", read.nothing(), {"signal": getattr(signal, "name", signal)})
