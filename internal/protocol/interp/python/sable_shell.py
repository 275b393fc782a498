"""Runs commands for a cell, so that an interrupt ends them too."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run(argv: list[Any], output: int | None = None) -> int:
    """Run argv and return its wait status. With output, its stdout and stderr go to that descriptor."""
    redirects = [] if output is None else [(os.POSIX_SPAWN_DUP2, output, fd) for fd in (1, 2)]
    defaults = signal.SIGPIPE, signal.SIGXFSZ
    pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=redirects, setpgroup=0, setsigdef=defaults)
    try:
        return os.waitpid(pid, 0)[1]
    except BaseException:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        raise


def system(command: Any) -> int:
    """Execute the command in a subshell. Unlike C's system(), this does not ignore SIGINT meanwhile."""
    return run(["/bin/sh", "-c", command])
