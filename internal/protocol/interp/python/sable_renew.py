"""Gives a fork new values where a new interpreter would have its own, such as a generator's seed."""

from __future__ import annotations

import _random  # type: ignore[import-not-found,unused-ignore]
import _thread
import gc
import os
import stat
import sys

import sable_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_Random: Any = _random.Random
_SCRATCH = (os.environ.get("HOME", "/tmp"), "/tmp", "/var/tmp", "/run", "/dev/shm")
_MOST_COPIED = 1 << 20
_UNUSED = 624  # the position of a Mersenne Twister that has just been seeded


class Generator:
    """A generator of Python's or NumPy's, whichever module holds it, and its state after the imports."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.digest = _digest(generator)

    def was_used(self) -> bool:
        if isinstance(self.generator, _Random):
            return bool(_Random.getstate(self.generator)[-1] != _UNUSED)
        seed = self.generator._seed_seq
        return seed is None or seed.n_children_spawned or _digest(type(self.generator)(seed)) != self.digest

    def seed(self, number: int) -> None:
        if isinstance(self.generator, _Random):
            _Random.seed(self.generator, number)
        else:  # in place, since other objects point into it
            type(self.generator).__init__(self.generator, number)


def _digest(generator: Any) -> int:
    if isinstance(generator, _Random):
        return hash(_Random.getstate(generator))
    return hash(_flatten(generator.state))


def _flatten(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_flatten, state.values()))
    return tuple(state.tolist()) if hasattr(state, "tolist") and state.ndim else state


def generators(heap: sable_heap.Heap) -> list[Generator]:
    numpys = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    return [Generator(each) for each in sable_heap.instances(heap, (_Random, numpys))]


def renew_library(key: bytes) -> None:
    """Replace what the standard library keeps about its process."""
    if threading := sys.modules.get("threading"):
        threading.main_thread()._native_id = _thread.get_native_id() if key else 0
    if multiprocessing := sys.modules.get("multiprocessing.process"):
        multiprocessing.current_process().authkey = key
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["_name_sequence"] = None


def flush_numpy() -> None:
    """Overwrite the freed small arrays that NumPy keeps for reuse, among which are old seeds."""
    if numpy := sys.modules.get("numpy"):
        gc.collect()
        for size in range(1, 256):
            _ = [numpy.zeros(size, "uint8") for _ in range(8)]


def _scratch_entries() -> list[str]:
    """List the scratch folders, each before its entries, without the mounts in them."""
    found = []
    for top in _SCRATCH:
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not os.path.ismount(os.path.join(folder, name))]
            found += [os.path.join(folder, name) for name in folders + files]
    return found


class Scratch:
    """What the imports write in the zygote's home and temporary folders, such as a cache."""

    def __init__(self) -> None:
        self.old = set(_scratch_entries())
        self.written: list[tuple[str, os.stat_result, bytes | None]] = []

    def _new(self) -> list[str]:
        return [path for path in _scratch_entries() if path not in self.old]

    def restore(self) -> None:
        for path in reversed(self._new()):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                os.rmdir(path)
            else:
                os.unlink(path)

    def keep(self) -> bool:
        """Read what is new, and return whether each fork can be given a copy."""
        room = _MOST_COPIED
        for path in self._new():
            info = os.lstat(path)
            room -= info.st_size
            if room < 0 or not (stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode)):
                return False
            if stat.S_ISDIR(info.st_mode):
                self.written.append((path, info, None))
            else:
                with open(path, "rb") as stream:
                    self.written.append((path, info, stream.read()))
        return True

    def copy(self) -> None:
        for path, info, content in self.written:
            try:
                if content is None:
                    os.mkdir(path)
                else:
                    with open(path, "xb") as stream:
                        stream.write(content)
                os.chmod(path, info.st_mode)
                os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
            except OSError:  # a mount has that path; Preload then finds a difference, and a new Python starts
                return


class Renewal:
    """What each fork must do. seeded holds the digests of the generators that start the same in every run."""

    def __init__(self, found: list[Generator], seeded: set[int], scratch: Scratch) -> None:
        self.unseeded = [each for each in found if each.digest not in seeded]
        self.scratch = scratch
        # Python seeds the random module's generator anew in every fork, whatever a module has made of it.
        shared = getattr(sys.modules.get("random"), "_inst", None)
        self.kept = [(shared, shared.getstate())] if shared and _digest(shared) in seeded else []

    def seed(self) -> None:
        entropy = int.from_bytes(os.urandom(32), "big")
        for each in self.unseeded:  # those that were copies of one another stay so
            each.seed(entropy << 64 | each.digest % (1 << 64))

    def apply(self) -> None:
        self.seed()
        for generator, state in self.kept:
            generator.setstate(state)
        renew_library(os.urandom(32))
        self.scratch.copy()
