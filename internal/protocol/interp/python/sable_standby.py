"""An interpreter that starts before its work is known. sable_script.py calls start().

It imports the modules, writes "ready PID" on descriptor 3, and reads one call from it: eight digits of
length, then fields that each end in NUL. They are "1" if stdin is in use, the working directory, the first
cell's request, a number, that many variables to set, and the arguments with which a new interpreter would
have been started. Where the imports could change what the code does, it becomes that new interpreter.

The guest does not use a standby that has printed anything before it is ready.
"""

from __future__ import annotations

import sable_hidden  # first: it notes which modules a bare start has

# isort: split
import gc
import io
import json
import os
import select
import sys

import sable_cell  # noqa: F401
import sable_exit
import sable_heap
import sable_notebook
import sable_preload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A standby that has waited for this many seconds is likely to have time to spare.
_WARM_UP_AFTER = 0.02


class Standby:
    """What is done ahead of the call."""

    def __init__(self, modules: list[str]) -> None:
        if modules:
            import sable_prelude

            self.imports_first = sable_prelude.imports_first
            sable_exit.load_libc()
        self.environment = dict(os.environb)  # that of a new interpreter
        self.changed: set[str] = set()  # the variables that have changed since the imports
        if os.environ.pop("SABLE_SETS_HASH_SEED", ""):
            del os.environ["PYTHONHASHSEED"]
        os.set_inheritable(3, False)  # a module may start a process
        self.preload = sable_preload.Preload(modules)
        sable_hidden.hide()

    def settle(self) -> None:
        """End the preparations, once the modules have been imported."""
        self.packages = self.preload.outside_library()
        self.empty_stdin = _open_empty_stdin()
        gc.collect()
        sable_exit.freeze(preloaded=bool(self.preload.modules))

    def set_variable(self, name: bytes, value: bytes | None) -> None:
        self.changed.add(os.fsdecode(name))
        for variables in (self.environment, os.environb):
            if value is None:
                variables.pop(name, None)
            else:
                variables[name] = value

    def warm_up(self) -> None:
        """Touch what a script will, so that a fork's page faults do not fall in its time.

        It opens nothing, since the host may be looking at its descriptors.
        """
        os.fstat(3)
        os.path.isdir(os.path.dirname(os.path.join(os.getcwd(), os.fsdecode(b"a"))))
        with open(0, "rb", closefd=False) as stream:
            stream.read(0)
        source = b"import sys\ndef f(x): return [x, 1.5]\nprint(f(2 + 2), 'a', file=out)"
        for part in sable_notebook.split(source, "a"):
            exec(part or "", {"out": io.StringIO(), "f": str})
        if self.preload.modules:
            self.imports_first(source, set(), set(), set())
        self.preload.is_old()
        sys.stdout.write("")
        sys.stdout.flush()
        sable_exit.has_work_left()

    def _suits(self, argv: list[str], request: str) -> bool:
        """Whether the code would run here as it does in a new interpreter."""
        if self.preload.is_old():
            return False
        if not self.preload.modules:
            return True
        source: str | bytes
        if request:
            cell = json.loads(request)
            source = cell["code"]
            self.changed.update(cell.get("env", ()))
        else:
            with open(argv[2], "rb") as stream:
                source = stream.read()
        folder = os.path.dirname(os.path.realpath(argv[2])) if argv[1:2] == ["in-place"] else "."
        local = sable_preload.local_names(folder)
        return self.preload.suits(self.changed - {"SABLE_RESULTS"}, local) and self.imports_first(
            source, self.preload.loaded, self.packages, local
        )

    def await_call(self) -> None:
        """Return once this process is as a new interpreter would be, and has its arguments."""
        os.write(3, b"ready %d\n" % os.getpid())
        if not select.select([3], [], [], _WARM_UP_AFTER)[0]:
            self.warm_up()
        has_input, folder, request, count, *rest = receive()
        argv = [os.fsdecode(argument) for argument in rest[int(count) :]]
        if not has_input:
            _empty_stdin()
            vars(sys).update(stdin=self.empty_stdin, __stdin__=self.empty_stdin)
        os.chdir(folder)
        for variable in rest[: int(count)]:
            name, _, value = variable.partition(b"=")
            if self.environment.get(name) != value:
                self.set_variable(name, value)
        try:
            suits = self._suits(argv, request.decode())
        except OSError:  # a new interpreter meets the same fault, and reports it
            suits = False
        if not suits:
            os.set_inheritable(3, True)
            os.execve(sys.executable, [sys.executable, *argv], self.environment)
        for entry, finder in list(sys.path_importer_cache.items()):
            if finder is None:  # it may exist by now
                del sys.path_importer_cache[entry]
        sys.argv[:] = argv
        getattr(sys, "orig_argv", [])[1:] = argv
        self.preload.begin()


def _empty_stdin() -> None:
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)


def _open_empty_stdin() -> Any:
    """Return the sys.stdin of a call with no input. A stream remembers whether it was opened on a pipe."""
    pipe = os.dup(0)
    _empty_stdin()
    old: Any = sys.stdin
    stream: Any = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)
    stream.buffer.raw.name = "<stdin>"
    stream.reconfigure(write_through=old.write_through)
    os.dup2(pipe, 0)
    os.close(pipe)
    return stream


def receive() -> list[bytes]:
    """Return the fields of the guest's next message."""
    return _read(int(_read(8))).split(b"\0")[:-1]


def _read(size: int) -> bytes:
    """Take no more than was asked for: a cell may follow."""
    data = bytearray()
    while len(data) < size:
        if not (chunk := os.read(3, min(size - len(data), 1 << 16))):
            os._exit(0)
        data += chunk
    return bytes(data)


def start(modules: list[str]) -> sable_exit.Expect:
    """Return when the call has come, with the function that is to be told how a script ends."""
    standby = Standby(modules)
    if modules:
        standby.preload.load()
        if reason := standby.preload.why_unsuitable(sable_heap.by_type(standby.preload.records())):
            os.write(2, f"\n{reason}\n".encode())
    standby.settle()
    sable_exit.flush()
    standby.await_call()
    return sable_exit.expect
