"""The stateful interpreter: runs the cells that arrive on descriptor 3.

A standby imports this and calls serve().
"""

from __future__ import annotations

import _ast
import builtins
import json
import linecache
import os
import signal
import sys
from contextlib import ExitStack, suppress

import sable_error
import sable_imports
import sable_notebook as notebook
import sable_report as report
import sable_shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType
    from typing import Any

_CO_COROUTINE = 0x80
_FUTURE_ANNOTATIONS = 0x1000000
_loads = json.JSONDecoder().decode


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    # Judging by the stack, not by a flag, leaves no moment at which the exception could escape the cell.
    while frame:
        if frame.f_code is Interpreter.execute.__code__:
            raise KeyboardInterrupt
        frame = frame.f_back


class Interpreter:
    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        self.pid = os.getpid()
        self.count = 0
        self.flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.handler: Any = _on_interrupt  # or the one that a cell installed, which holds only during cells
        self.interrupt: KeyboardInterrupt | None = None  # what the next cell got before it could start

    def idle(self) -> None:
        if "sable_await" in sys.modules:
            self.interrupt = sys.modules["sable_await"].run_between_cells()

    def compile(self, source: str, cleanup: ExitStack) -> tuple[CodeType, CodeType | None]:
        self.count += 1
        file = f"<cell {self.count}>"
        source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        linecache.cache[file] = len(source), None, [line + "\n" for line in source.split("\n")], file
        try:
            return notebook.split(source, file, self.flags)
        except SyntaxError:  # only then, so valid Python is never rewritten
            pass
        return notebook.split(report.load("sable_syntax").translate(source, cleanup), file, self.flags)

    def evaluate(self, code: CodeType) -> object:
        self.flags |= code.co_flags & _FUTURE_ANNOTATIONS
        value = eval(code, self.scope)
        return report.load("sable_await").wait(value) if code.co_flags & _CO_COROUTINE else value

    def execute(self, source: str, folder: str | None) -> None:
        """Do all that may be interrupted, which includes formatting values and drawing figures."""
        if self.handler is not _on_interrupt:
            signal.signal(signal.SIGINT, self.handler)
        interrupt, self.interrupt = self.interrupt, None
        report.send("begin")
        if interrupt:
            raise interrupt
        sable_imports.refresh()
        try:
            with ExitStack() as cleanup:
                if folder:
                    cleanup.callback(_return_to, os.getcwd())
                    os.chdir(folder)
                body, last = self.compile(source, cleanup)
                self.evaluate(body)
                value = last and self.evaluate(last)
            if value is not None:
                vars(builtins)["_"] = value
                notebook.show_main(value)
        except (Exception, SystemExit):
            notebook.show_figures()
            raise
        notebook.show_figures()

    def run(self, source: str, folder: str | None) -> int:
        """Run one cell, report what it gave, and return its exit code."""
        try:
            try:
                self.execute(source, folder)
            finally:
                previous = signal.signal(signal.SIGINT, _on_interrupt)
                self.handler = _on_interrupt if previous is None else previous
        except SystemExit as request:
            status = _exit_code(request.code)
        except BaseException as error:
            status = 130 if isinstance(error, KeyboardInterrupt) else 1
            with suppress(Exception):  # out of memory or descriptors; the exit code still says that it failed
                self.fail(error)
        else:
            status = 0
        _settle_streams()
        if os.getpid() != self.pid:  # the cell forked, and this is the child
            os._exit(status)
        return status

    def fail(self, error: BaseException) -> None:
        sable_error.strip(error)
        if isinstance(error, SyntaxError) and not error.text and error.filename and error.lineno:
            error.text = linecache.getline(error.filename, error.lineno)
        with report.OwnPath():
            try:
                text = "".join(
                    report.load("traceback").format_exception(type(error), error, error.__traceback__)
                )
            except Exception:
                text = sable_error.render(error)
        if os.getpid() == self.pid:
            sable_error.send(error, text)
        else:
            sys.stderr.write(text)
        if isinstance(error, KeyboardInterrupt) and "matplotlib.pyplot" in sys.modules:
            pyplot = sys.modules["matplotlib.pyplot"]
            if pyplot.get_fignums():  # there is no time to draw them
                report.truncated()
                pyplot.close("all")


def _return_to(folder: str) -> None:
    with suppress(OSError):  # the cell removed it
        os.chdir(folder)


def _exit_code(code: object) -> int:
    if code is None or isinstance(code, int):
        return (code or 0) & 255
    with suppress(Exception):
        print(code, file=sys.stderr)
    return 1


def _settle_streams() -> None:
    """Flush all output, and reopen a standard stream that the cell closed, as exit() does to stdin."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        with suppress(Exception):
            stream = getattr(sys, name)
            if getattr(stream, "closed", False):
                setattr(
                    sys, name, open(fd, "w" if fd else "r", 1, "utf-8", "backslashreplace", closefd=False)
                )
            elif fd:
                stream.flush()
    # PYTHONUNBUFFERED unbuffers C's streams too. This is for code that turned buffering back on.
    if "ctypes" in sys.modules:
        with suppress(Exception):
            sys.modules["ctypes"].pythonapi.fflush(None)


def _set_variables(values: dict[str, str | None]) -> dict[str, str | None]:
    """Set each, or unset it for None, and return what they were."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before


def _requests() -> Iterator[dict[str, Any]]:
    pending = bytearray()
    while (fd := report.descriptor()) is not None and (chunk := os.read(fd, 1 << 16)):
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                yield _loads(line.decode())


def serve() -> None:
    """Become a fresh interpreter, and run cells until the socket on descriptor 3 closes."""
    os.set_inheritable(3, False)
    signal.signal(signal.SIGINT, _on_interrupt)
    report.attach(os.getpid(), os.fstat(3).st_ino)
    report.keep_spare()
    os.environ.pop("SABLE_RESULTS", None)
    if os.environ.pop("SABLE_SETS_HASH_SEED", ""):
        del os.environ["PYTHONHASHSEED"]
    main = sys.modules["__main__"] = type(sys)("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv = [""]
    sable_imports.install()
    notebook.install("asyncio", "multiprocessing", "pandas")
    vars(os)["system"] = sable_shell.system
    interpreter = Interpreter(vars(main))
    report.send("ready")
    first: dict[str, Any] | None = None
    for request in _requests():
        first = first or request
        started_with = first.get("env", {})
        variables = {
            name: value for name, value in request.get("env", {}).items() if started_with.get(name) != value
        }
        before = _set_variables({**variables, **request.get("passing", {})})
        folder = request.get("dir")
        status = interpreter.run(request["code"], None if folder == first.get("dir") else folder)
        _set_variables(before)
        report.send(f"done {status}")
        interpreter.idle()


if __name__ == "__main__":
    serve()
