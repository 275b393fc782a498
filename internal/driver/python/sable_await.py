"""Top-level await. One loop serves all cells. It runs only while one awaits, so asyncio.run() works too."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

_GRACE = 0.2  # seconds for an interrupted cell's finally blocks
_loop: asyncio.AbstractEventLoop | None = None


def wait(cell: Coroutine[Any, Any, object]) -> object:
    global _loop
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    loop = _loop
    asyncio.set_event_loop(loop)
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
