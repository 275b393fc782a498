"""Top-level await. One loop serves all cells.

It runs while a cell awaits, and between cells. It stands still in other code, so asyncio.run() works too.
"""

from __future__ import annotations

import asyncio
import os
import select
import signal
from collections.abc import Coroutine
from contextlib import suppress
from types import FrameType
from typing import Any

import sable_error
import sable_report as report

_GRACE = 0.2  # seconds for an interrupted cell's finally blocks
_loop: asyncio.AbstractEventLoop | None = None


def shared_loop() -> asyncio.AbstractEventLoop:
    global _loop
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)
    return _loop


def wait(cell: Coroutine[Any, Any, object]) -> object:
    loop = shared_loop()
    failures: list[BaseException] = []

    async def guarded() -> object:
        try:
            return await cell
        except BaseException as error:  # caught here, its traceback has none of the loop's frames
            failures.append(error)
            return None

    def finish(task: asyncio.Future[Any]) -> None:
        task.add_done_callback(lambda _: loop.stop())
        while not task.done():  # the stop may be left over from an interrupted cell
            loop.run_forever()

    earlier = asyncio.all_tasks(loop)
    task = loop.create_task(guarded())
    try:
        finish(task)
    except BaseException as error:  # an interrupt while the loop waited, or in another task
        failures.insert(0, error)
    if failures and isinstance(failures[0], (KeyboardInterrupt, SystemExit)):
        started = asyncio.all_tasks(loop) - earlier
        for each in started:
            each.cancel()
        if started:
            finish(loop.create_task(asyncio.wait(started, timeout=_GRACE)))
        failures[0].__traceback__ = failures[-1].__traceback__  # where the cell was waiting
    if failures:
        raise failures[0]
    return task.result()


def run_between_cells() -> KeyboardInterrupt | None:
    """Run background tasks until a cell arrives. Return any interrupt that it got while it waited."""
    loop, fd = _loop, report.descriptor()
    if loop is None or loop.is_closed() or loop.is_running() or fd is None:
        return None
    pid = os.getpid()
    signals = 0
    interrupt: KeyboardInterrupt | None = None

    def run() -> None:
        loop.run_forever()

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal signals, interrupt
        if not _has_request():
            return
        signals += 1
        # One signal may be left over from the last cell. The guest repeats one that is meant for this cell.
        while frame and signals > 1:
            if frame.f_code is run.__code__:
                interrupt = KeyboardInterrupt("a background task kept this cell from starting")
                raise interrupt
            frame = frame.f_back

    try:
        loop.add_reader(fd, loop.stop)
    except (OSError, ValueError):  # a cell closed the loop's descriptors
        return None
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.add_done_callback(_report_soon)
    handler = signal.signal(signal.SIGINT, on_signal)
    while not _has_request() and not loop.is_running():
        try:
            run()
        except BaseException as error:  # an interrupt or sys.exit() ends a task, and not the interpreter
            if os.getpid() != pid:  # a task forked, and this is the child
                code = error.code if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else int(code is not None))
            if isinstance(error, Exception):  # the loop itself is broken, and would fail again
                break
    signal.signal(signal.SIGINT, handler)
    with suppress(OSError, ValueError):
        loop.remove_reader(fd)
    for task in tasks:
        task.remove_done_callback(_report_soon)
    return interrupt


def _has_request() -> bool:
    """Say whether reading the socket would return at once."""
    fd = report.descriptor()
    return fd is None or bool(select.select([fd], [], [], 0)[0])


def _report_soon(task: asyncio.Future[Any]) -> None:
    task.get_loop().call_soon(_report_failure, task)  # after whatever awaits the task


def _report_failure(task: Any) -> None:
    """Print an error that nothing has retrieved. asyncio would not while a variable holds the task."""
    if task._log_traceback:
        error = sable_error.strip(task.exception())
        task.get_loop().call_exception_handler(
            {"message": "A background task failed", "exception": error, "future": task}
        )
