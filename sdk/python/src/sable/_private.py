"""The private server, which lives as long as this process holds its standard input open."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ._errors import UnavailableError

_STOP_SECONDS = 15


class PrivateServer:
    def __init__(self) -> None:
        command = [_find_program(), "serve", "--private"]
        try:
            # In a session of its own, it gets none of the terminal's signals, which are Python's to handle.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        except OSError as error:
            raise UnavailableError(f"cannot start {command[0]}: {error}; reinstall the package") from error
        self._owner = os.getpid()
        atexit.register(self._stop)
        assert self._process.stdout
        with self._process.stdout as output:
            line = output.readline()
        if not line:
            self._stop()
            # Its stderr is ours, so that its warnings are seen. A second try fetches the reason.
            again = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            reason = again.stderr.decode(errors="replace").strip().removeprefix("sable: ")
            raise UnavailableError(f"the private server did not start: {reason or 'see stderr'}")
        ready = json.loads(line)
        self.url: str = ready["url"]
        self.key: str = ready["key"]

    def ended(self, wait: float = 0) -> bool:
        """Tells whether the server has ended, or does within `wait` seconds. A forked child cannot tell."""
        if self._owner != os.getpid():
            return False
        if wait:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(wait)
        return self._process.poll() is not None

    def let_go(self) -> None:
        """Gives up this process's hold. A forked child must, or the server would outlive its owner."""
        assert self._process.stdin
        self._process.stdin.close()

    def _stop(self) -> None:
        if self._owner != os.getpid():
            return
        self.let_go()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()  # its sandboxes end with their streams
            self._process.wait()


def _find_program() -> str:
    """Prefers the program that was installed with this package to any other on the PATH."""
    for folder in _script_folders():
        if program := shutil.which(str(folder / ("sable.exe" if os.name == "nt" else "sable"))):
            return program
    if program := shutil.which("sable"):
        return program
    raise UnavailableError(
        "the sable program is neither installed with this package nor on the PATH; "
        "install the package from a wheel, or set SABLE_URL to use a server"
    )


def _script_folders() -> Iterator[Path]:
    site = Path(__file__).absolute().parent.parent
    if site.name not in ("site-packages", "dist-packages"):
        yield site / "bin"  # pip install --target
    elif os.name == "nt":
        yield site.parent / "Scripts"  # pip install --user
        yield site.parent.parent / "Scripts"
    else:
        yield site.parent.parent.parent / "bin"  # PREFIX/lib/pythonX.Y/site-packages
    yield Path(sysconfig.get_path("scripts"))
