"""Finds out whether forks of a preloaded Python may stand in for Pythons that each did the imports.

The imports are done twice from one starting point: in a twin that is thrown away, and then in the zygote.
Whatever differs between the two came from chance, the clock or the process id, and all forks would share it.
The generators that sable_renew can seed are set aside. If anything else differs, there are no forks.

Run as a program, this writes what a new Python holds before any import, for a like comparison.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import sys
import time

import sable_exit
import sable_heap
import sable_hidden
import sable_memdump
import sable_preload
import sable_renew

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_libc = ctypes.PyDLL(None)
_MFD_CLOEXEC = 1
_UNCLEAR = 3  # the exit status of a comparison that must be done again
_ATTEMPTS, _MOST_ATTEMPTS = int(os.environ.pop("SABLE_ATTEMPTS", 1)), 3
_DIFFERS = "differs from one import to the next, and forks would share it"


def refuse(reason: str) -> NoReturn:
    """End the process. The host logs the reason, and each sandbox starts its own Python."""
    os.write(2, f"\n{reason}\n".encode())
    os._exit(1)


def _check(status: int) -> None:
    """End this process if a child has failed. The child has said why."""
    if os.WIFSIGNALED(status):
        refuse(
            f"a test run of the imports ended with signal {os.WTERMSIG(status)}, perhaps for lack of memory"
        )
    if status:
        os._exit(1)


def _read(fd: int) -> Any:
    return marshal.loads(os.pread(fd, os.fstat(fd).st_size, 0))


def _write(fd: int, value: Any) -> None:
    with open(fd, "wb", closefd=False) as stream:
        marshal.dump(value, stream)


class _Comparison:
    def __init__(
        self, preload: sable_preload.Preload, start: sable_renew.Renewal, environment: dict[bytes, bytes]
    ) -> None:
        self.preload, self.start, self.environment = preload, start, environment
        self.old_files = {name for _, name in sable_memdump.mappings()}
        # The twin leaves the first two for the zygote.
        self.digests, self.dump, self.printed = (_libc.memfd_create(b"twin", _MFD_CLOEXEC) for _ in range(3))
        self.log = os.dup(2)

    def run(self) -> sable_renew.Renewal:
        # From here to the dump, both must take the same steps, for their memory to be alike. So this fork
        # runs none of Python's hooks, and the twin waits too, though it has no child.
        status = (ctypes.c_int * 1)()
        is_zygote = bool(_libc.fork())
        _libc.wait(status)
        _check(status[0])
        self.start.seed()
        self.import_quietly()
        generators = self.find_generators()
        # A module's handler must not hear of this child.
        blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
        child = _libc.fork()
        if not child:
            self.examine(generators, is_zygote)
        ending = os.waitpid(child, 0)[1]
        _signal.sigtimedwait([_signal.SIGCHLD], 0)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
        if os.waitstatus_to_exitcode(ending) == _UNCLEAR:
            self.start_again()
        _check(ending)
        if not is_zygote:
            _write(self.digests, {each.digest for each in generators})
            self.start.scratch.restore()
            # A seed may be made of the time in whole seconds.
            time.sleep(max(self.preload.span[2] // 10**9 + 1.01 - time.time(), 0))
            os._exit(0)
        seeded = _read(self.digests)
        for fd in (self.digests, self.dump, self.printed, self.log):
            os.close(fd)
        return sable_renew.Renewal(generators, seeded, self.start.scratch)

    def start_again(self) -> NoReturn:
        self.start.scratch.restore()
        os.set_inheritable(3, True)
        environment = {**self.environment, b"SABLE_ATTEMPTS": b"%d" % (_ATTEMPTS + 1)}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)

    def import_quietly(self) -> None:
        for fd in (1, 2):
            os.dup2(self.printed, fd)
        try:
            self.preload.load()
            sable_exit.flush()
        finally:
            for fd in (1, 2):
                os.dup2(self.log, fd)
        if os.fstat(self.printed).st_size:
            refuse("a module prints when it is imported")

    def heap(self) -> sable_heap.Heap:
        return sable_heap.by_type([self, vars(self), *vars(self).values(), *self.preload.records()])

    def find_generators(self) -> list[sable_renew.Generator]:
        heap = self.heap()
        if reason := self.preload.why_unsuitable(heap):
            refuse(reason)
        return sable_renew.generators(heap)

    def examine(self, generators: list[sable_renew.Generator], is_zygote: bool) -> NoReturn:
        """In a fork, dump the memory. The twin's is stored, and the zygote's is compared with it."""
        for each in (*generators, *self.start.unseeded):
            each.seed(0)
            each.digest = 0
        self.start.kept.clear()
        sable_renew.renew_library(b"")
        sable_renew.flush_numpy()
        address, self.malloc = sable_memdump.copy_malloc()
        self.memory = sable_memdump.libraries(self.old_files)
        heap = self.heap()
        sable_memdump.erase_objects(address, self.malloc, heap)
        self.memory.update(sable_memdump.c_objects(heap), **{sable_memdump.MALLOC: self.malloc})
        values = sable_memdump.values(heap)
        layout = sum(map(id, heap[dict]))
        if not is_zygote:
            _write(self.dump, (set(values), self.memory, layout))
            os._exit(0)
        their_values, their_memory, their_layout = _read(self.dump)

        def differs(what: str) -> NoReturn:
            # By chance the two may have put their objects at other addresses, which leaves false differences.
            if layout != their_layout and _ATTEMPTS < _MOST_ATTEMPTS:
                os._exit(_UNCLEAR)
            refuse(f"{what} {_DIFFERS}")

        for digest in sable_memdump.lasting(values, values.keys() - their_values):
            differs(sable_heap.holder(values[digest]))
        mapped = [addresses for addresses, _ in sable_memdump.mappings()]
        for name, ours in self.memory.items():
            if sable_memdump.differs(name, ours, their_memory.get(name, b""), mapped):
                differs(name)
        os._exit(0)


def _site_has_run_code() -> bool:
    """Whether a .pth file or a sitecustomize has left anything, before the twin could be forked."""
    for name in sable_hidden.BARE - {"__main__"}:
        scope = getattr(sys.modules.get(name), "__dict__", {})
        if name == "_random" or not sable_preload.is_standard(scope.get("__file__") or sable_hidden.LIBRARY):
            return True
        if name.endswith("customize") and not all(variable.startswith("__") for variable in scope):
            return True
    return False


def _check_start(environment: dict[bytes, bytes], scratch: sable_renew.Scratch) -> sable_renew.Renewal:
    """Compare two new Pythons, and return what a fork of this one needs before any import."""
    if not _site_has_run_code():
        return sable_renew.Renewal([], set(), scratch)
    printed, *files = (_libc.memfd_create(b"start", _MFD_CLOEXEC) for _ in range(3))
    children = []
    for dump in files:
        copies = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((printed, 1), (printed, 2), (dump, 3))]
        children.append(
            os.posix_spawn(sys.executable, [sys.executable, __file__], environment, file_actions=copies)
        )
    if any([os.waitpid(child, 0)[1] for child in children]) or os.fstat(printed).st_size:
        refuse("Python prints as it starts")
    dumps = [_read(fd) for fd in files]
    for fd in (printed, *files):
        os.close(fd)
    (_, lasting, digests), (other_values, _, other_digests) = dumps
    if not lasting <= other_values:
        refuse(f"what a .pth file or sitecustomize keeps {_DIFFERS}")
    found = sable_renew.generators(sable_heap.by_type([]))
    return sable_renew.Renewal(found, digests & other_digests, scratch)


def _describe_start(fd: int) -> None:
    generators = sable_renew.generators(sable_heap.by_type([]))
    digests = marshal.dumps({each.digest for each in generators})
    while generators:
        generators.pop().seed(0)
    sable_renew.renew_library(b"")
    values = sable_memdump.values(sable_heap.by_type([]))
    _write(fd, (set(values), sable_memdump.lasting(values, set(values)), marshal.loads(digests)))


def load(preload: sable_preload.Preload, environment: dict[bytes, bytes]) -> sable_renew.Renewal:
    """Do the imports, and return what each fork must do. If forks would differ from new Pythons, refuse."""
    if environment.get(b"PYTHONHASHSEED", b"") in (b"", b"random"):
        refuse("PYTHONHASHSEED asks for a random seed, and forks would share one")
    renewal = _check_start(environment, sable_renew.Scratch())
    if preload.modules:
        if not sable_memdump.wipe_freed_memory(True):
            refuse("only with glibc can Sable check what the modules keep")
        renewal = _Comparison(preload, renewal, environment).run()
        sable_memdump.wipe_freed_memory(False)
    # A choice among a few values may well have been the same in the twin.
    if preload.drew_a_choice or any(each.was_used() for each in renewal.unseeded):
        refuse("a module draws random numbers when it is imported")
    # A library that can do without its threads, as OpenBLAS can, has ended them for the comparison's fork.
    if len(os.listdir("/proc/self/task")) > 1:
        refuse("a module has started a thread, which its forks would lack")
    if _libc.waitpid(-1, None, os.WNOHANG) != -1:
        refuse("a module has started a process, which its forks would lack")
    if preload.modules and not renewal.scratch.keep():
        refuse("a module writes more than can be copied to each sandbox")
    return renewal


if __name__ == "__main__":
    sable_hidden.hide()
    _describe_start(3)
