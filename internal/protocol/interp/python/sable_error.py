"""Prints and reports an uncaught exception, without Sable's frames."""

from __future__ import annotations

import io
import os
import sys

import sable_report as report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Callable


def strip(error: BaseException) -> BaseException:
    """Unlink the drivers' frames from the tracebacks of error and of all that it chains to."""
    ours = os.path.join(report.DIR, "sable_")
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        kept = []
        entry = each.__traceback__
        while entry:
            if not entry.tb_frame.f_code.co_filename.startswith(ours):
                kept.append(entry)
            entry = entry.tb_next
        for previous in reversed(kept):
            previous.tb_next, entry = entry, previous
        BaseException.with_traceback(each, entry)
        pending += each.__cause__, each.__context__
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(each).__mro__):
            pending += getattr(each, "exceptions", ())
    return error


def describe(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def send(error: BaseException, traceback: str) -> None:
    name, name_cut = report.fit(type(error).__name__, report.RESERVED)
    room = report.MAX_REPORT - len(name)
    value, value_cut = report.fit(describe(error), room - report.RESERVED)
    trace, trace_cut = report.fit(traceback, room - len(value))
    cut = b"true" if name_cut or value_cut or trace_cut else b"false"
    report.send(b'{"type":"error","name":%b,"value":%b,"traceback":%b,"cut":%b}' % (name, value, trace, cut))


def render(error: BaseException) -> str:
    text = io.StringIO()
    stderr, sys.stderr = sys.stderr, text
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        sys.stderr = stderr
    return text.getvalue()


def check_syntax(source: bytes, file: str) -> None:
    """If the script does not compile, report that and let the bare interpreter print it in its own words."""
    with report.load("warnings").catch_warnings(record=True):
        try:
            compile(source, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            send(error, render(strip(error)))
            os.execv(sys.executable, [sys.executable, file])


def take_uncaught() -> None:
    """Step in before the script's sys.excepthook, once. The interpreter still picks the exit status."""
    hook: Callable[..., object] = getattr(sys, "excepthook", None) or sys.__excepthook__

    def once(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        sys.last_traceback = strip(error).__traceback__
        try:
            send(error, render(error))
        except Exception:
            pass
        try:
            hook(kind, error, error.__traceback__)
        except SystemExit:
            raise
        except BaseException as failure:
            sys.stderr.write(f"Error in sys.excepthook:\n{render(strip(failure))}")
            sys.stderr.write(f"\nOriginal exception was:\n{render(error)}")

    sys.excepthook = once
