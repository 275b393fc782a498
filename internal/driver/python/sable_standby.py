"""An interpreter that starts before its work is known: sable_standby.py [MODULE...]

It imports the modules, writes "ready PID" on descriptor 3, and reads one order from it: eight digits of
length, then fields that each end in NUL. They are "1" if stdin is in use, the working directory, a number,
that many variables to set, and the arguments with which a new interpreter would have been started.
"""

from __future__ import annotations

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_BARE = {*sys.modules, *sys.builtin_module_names}

import select  # noqa: E402

# A standby that has waited for this many seconds is likely to have time to spare.
_REHEARSE_AFTER = 0.02
_DIR = os.path.dirname(__file__)
_SCRIPT = os.path.join(_DIR, "sable_script.py")


class Standby:
    """What is done ahead of the order."""

    def __init__(self, modules: list[str]) -> None:
        import sable_exit  # first, so that its handler runs last

        self.exit = sable_exit
        self._preload(modules)
        import gc

        import sable_cell
        import sable_notebook

        self.cell, self.split = sable_cell, sable_notebook.split
        with open(_SCRIPT, "rb") as stream:
            self.script: CodeType = compile(stream.read(), _SCRIPT, "exec", dont_inherit=True)
        self.early = {name.partition(".")[0] for name in sys.modules} - _BARE
        site = sys.modules.get("site")
        self.user_site: str | None = site.ENABLE_USER_SITE and site.USER_SITE if site else None
        gc.collect()
        sable_exit.freeze()

    @staticmethod
    def _preload(modules: list[str]) -> None:
        for name in modules:
            try:
                __import__(name)
            except Exception as error:
                sys.exit(f"import {name} gave {type(error).__name__}: {error}".replace("\n", " "))

    def _stale(self, argv: list[str]) -> bool:
        """Whether files that came after the start would make a new interpreter import something else."""
        if self.user_site and self.user_site not in sys.path and os.path.isdir(self.user_site):
            return True
        folder = os.path.dirname(os.path.realpath(argv[2])) if argv[1:2] == ["in-place"] else "."
        try:
            return any(name.partition(".")[0] in self.early for name in os.listdir(folder))
        except OSError:
            return True

    def rehearse(self) -> None:
        """Touch what a script will, so that a fork's page faults do not fall in its time.

        It opens nothing, since the host may be looking at its descriptors.
        """
        os.fstat(3)
        os.path.isdir(os.path.dirname(os.path.join(os.getcwd(), os.fsdecode(b"a"))))
        with open(0, "rb", closefd=False) as stream:
            stream.read(0)
        source = b"import sys\ndef f(x): return [x, 1.5]\nprint(f(2 + 2), 'a', file=out)"
        for part in self.split(source, "a"):
            exec(part or "", {"out": io.StringIO(), "f": str})
        sys.stdout.write("")
        sys.stdout.flush()
        self.exit.has_work_left()

    def serve(self) -> None:
        """Wait for the order, and carry it out."""
        os.write(3, b"ready %d\n" % os.getpid())
        if not select.select([3], [], [], _REHEARSE_AFTER)[0]:
            self.rehearse()
        has_input, folder, count, *rest = map(os.fsdecode, receive())
        variables, argv = rest[: int(count)], rest[int(count) :]
        if not has_input:
            null = os.open(os.devnull, os.O_RDONLY)
            os.dup2(null, 0)
            os.close(null)
        os.chdir(folder)
        for variable in variables:
            name, _, value = variable.partition("=")
            os.environ[name] = value
        if self._stale(argv):
            os.execv(sys.executable, [sys.executable, *argv])
        for entry in [entry for entry, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[entry]  # it may exist by now
        sys.argv[:] = argv
        if argv[0] != _SCRIPT:
            self.cell.serve()
            return
        scope: dict[str, Any] = {**_MAIN, "__file__": _SCRIPT}
        try:
            exec(self.script, scope)
        except BaseException as error:
            self.exit.expect(error)
            raise
        self.exit.expect(None)


_MAIN = {
    name: value
    for name, value in vars(sys.modules["__main__"]).items()
    if name in ("__name__", "__loader__", "__annotations__")
}


def receive() -> list[bytes]:
    """Return the fields of the guest's next message."""
    return _read(int(_read(8))).split(b"\0")[:-1]


def _read(size: int) -> bytes:
    """Take no more than was asked for: a cell may follow."""
    data = b""
    while len(data) < size:
        if not (chunk := os.read(3, size - len(data))):
            os._exit(0)
        data += chunk
    return data


if __name__ == "__main__":
    Standby(sys.argv[1:]).serve()
