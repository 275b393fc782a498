"""Imports modules ahead of the code, and knows when importing them later would have given something else."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import gc
import io
import os
import sys
import time

import sable_heap
import sable_hidden
import sable_notebook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DIR = os.path.dirname(__file__)
# A change to what is installed shows in a folder of sys.path, so its many files need no look of their own.
_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/proc", "/sys", "/dev", _DIR, sys.prefix)
    + (sys.base_prefix, *(entry for entry in sys.path if entry.endswith("-packages")))
)
_stat, _listdir = os.stat, os.listdir
_ANY_VARIABLE = ""


class _Spy:
    """Stands in for a function while the modules are imported, and has calls go to another."""

    def __init__(self, function: Any, instead: Any) -> None:
        self.function, self.instead = function, instead

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.instead(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "function"), name)

    # Libraries look for these functions in sets such as os.supports_fd.
    def __eq__(self, other: object) -> bool:
        return bool(other == self.function)

    def __hash__(self) -> int:
        return hash(self.function)


def _observed(function: Any, observe: Callable[[Any], object]) -> Any:
    """Return a function that passes its first argument to observe, and then calls function."""

    def call(*args: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            observe(args[0] if args else options.get("path", options.get("file", ".")))
        return function(*args, **options)

    return call


def _describe(path: str, listed: bool) -> str:
    """Return a text that changes when the file does, or the folder's entries if it was listed."""
    try:
        info = _stat(path)
        if info.st_mode & 0o170000 != 0o040000:
            return f"{info.st_size} {info.st_mtime_ns}"
        return "/".join(["folder", *sorted(_listdir(path) if listed else ())])
    except (OSError, ValueError):
        return ""


def _describe_search_path() -> str:
    """Return a text that changes when a package is installed or removed."""
    site = sys.modules.get("site")
    times = []
    for folder in (*sys.path[1:], getattr(site, "USER_SITE", None) or ""):
        try:
            times.append(_stat(folder).st_mtime_ns)
        except (OSError, TypeError):
            times.append(0)
    return str(times)


def _clocks() -> tuple[int, int]:
    return time.time_ns(), time.monotonic_ns()


def _today() -> str:
    return str(time.localtime()[:3])


class Preload:
    """The imports, and all that they learned from their surroundings."""

    def __init__(self, modules: list[str]) -> None:
        self.modules = modules
        self.paths: dict[str, str] = {}  # what was opened or looked for, and how it was after the imports
        self.listed: set[str] = set()
        self.variables: set[str] = set()  # those that were read
        self.cores = 0  # how many there were, if a module asked
        self.pages = 0  # the same for memory
        self.drew_a_choice = False  # a module read fewer random bytes than a seed has
        self.has_begun = False
        self.disturbs_folder = False
        self.span: tuple[int, ...] = ()  # the clocks before the imports, and after them
        self.loaded: set[str] = set()  # the top-level packages that the imports brought
        self.folder, self.keeps_folder = os.getcwd(), False
        self.search_path = _describe_search_path()
        self.day = _today()

    def records(self) -> list[object]:
        """Return the objects that are this class's own, and no part of what the modules keep."""
        return [self, vars(self), *vars(self).values()]

    def load(self) -> None:
        before, entries, began = set(sys.modules), _describe(".", True), _clocks()
        self._import_watched()
        self.span = (*began, *_clocks())
        self.loaded = {name.partition(".")[0] for name in sys.modules.keys() - before}
        for module in list(sys.modules.values()):
            self._note_path(getattr(module, "__dict__", {}).get("__file__"))
        self.paths = {path: _describe(path, path in self.listed) for path in self.paths}
        self.search_path = _describe_search_path()
        self.disturbs_folder = os.getcwd() != self.folder or _describe(".", True) != entries
        _set_logging_start(0)

    def why_unsuitable(self, heap: sable_heap.Heap) -> str:
        """Return why these imports cannot be done ahead of the code at all, or an empty text."""
        self.keeps_folder = any(self.folder in text for text in heap[str])
        if _thread._count() or any(_signal.getitimer(_signal.ITIMER_REAL)):
            return "a module has started a thread or a timer, which would run before the code does"
        if self.disturbs_folder:
            return "a module changes the working directory, or writes there"
        for reading in _readings(heap, self.span[:2], self.span[2:]):
            return f"{sable_heap.holder(reading)} keeps the time of its import"
        return ""

    def _import_watched(self) -> None:
        spies: list[tuple[Any, str, Any]] = []
        spies += [(os, name, self._note_path) for name in ("stat", "lstat", "access", "open", "mkdir")]
        spies += [(builtins, "open", self._note_path), (io, "open", self._note_path)]
        spies += [(os, "listdir", self._note_listing), (os, "scandir", self._note_listing)]
        spies += [(os, "sched_getaffinity", self._note_cores), (os, "sysconf", self._note_memory)]
        spies += [(os, name, self._note_entropy) for name in ("urandom", "getrandom") if hasattr(os, name)]
        for owner, name, observe in spies:
            function = getattr(owner, name)
            setattr(owner, name, _Spy(function, _observed(function, observe)))
        vars(os)["register_at_fork"] = _Spy(os.register_at_fork, self._register_at_fork)
        environ: Any = type(os.environ)
        get, iterate = environ.__getitem__, environ.__iter__

        def watched_get(variables: Any, name: Any) -> Any:
            if isinstance(name, (str, bytes)):
                self.variables.add(os.fsdecode(name))
            return get(variables, name)

        def watched_iterate(variables: Any) -> Any:
            self.variables.add(_ANY_VARIABLE)
            return iterate(variables)

        environ.__getitem__, environ.__iter__ = watched_get, watched_iterate
        sys.meta_path.insert(0, sable_notebook.Finder)  # a module may keep a display() that it imports
        for name in self.modules:
            try:
                __import__(name)
            except Exception as error:
                sys.exit(f"import {name} gave {type(error).__name__}: {error}".replace("\n", " "))
        sys.meta_path.remove(sable_notebook.Finder)
        environ.__getitem__, environ.__iter__ = get, iterate
        _remove_spies()

    def _note_path(self, path: Any) -> str:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return ""
        name: str = os.fsdecode(path)
        if not (name + "/").startswith(_INSTALLED):
            self.paths[name] = ""
        return name

    def _note_listing(self, path: Any) -> None:
        self.listed.add(self._note_path(path or "."))

    def _note_cores(self, _: object) -> None:
        self.cores = len(sys.modules["posix"].sched_getaffinity(0))

    def _note_memory(self, name: object) -> None:
        if "PHYS_PAGES" in str(name):
            self.pages = sys.modules["posix"].sysconf("SC_PHYS_PAGES")

    def _register_at_fork(self, **hooks: Callable[[], object]) -> None:
        """Run a library's hooks for the code's forks, and not for the one that brings it into a sandbox."""
        if not is_standard(sys._getframe(2).f_code.co_filename):
            hooks = {when: self._once_begun(hook) for when, hook in hooks.items()}
        sys.modules["posix"].register_at_fork(**hooks)

    def _once_begun(self, hook: Callable[[], object]) -> Callable[[], object]:
        return lambda: self.has_begun and hook()

    def _note_entropy(self, size: Any) -> None:
        self.drew_a_choice |= isinstance(size, int) and size < 16

    def is_old(self) -> bool:
        """Whether packages have been installed since the imports, or a module may have kept another date."""
        return _describe_search_path() != self.search_path or bool(self.modules) and _today() != self.day

    def files_differ(self) -> bool:
        return any(_describe(path, path in self.listed) != was for path, was in self.paths.items())

    def suits(self, changed_variables: set[str], local: set[str]) -> bool:
        """Whether the imports would give the same here and now, for code with those modules of its own."""
        if changed_variables and not self.variables.isdisjoint({_ANY_VARIABLE, *changed_variables}):
            return False
        if self.keeps_folder and os.getcwd() != self.folder:
            return False
        if self.cores not in (0, len(os.sched_getaffinity(0))) or self.files_differ():
            return False
        if self.pages and self.pages != os.sysconf("SC_PHYS_PAGES"):  # a zygote is told the machine's
            return False
        return self.loaded.isdisjoint(local)

    def begin(self) -> None:
        """Make the moment of the call that of the imports."""
        self.has_begun = True
        _set_logging_start(time.time_ns())

    def outside_library(self) -> set[str]:
        """Return the top-level packages that were asked for, or are not Python's own."""
        names = {name.partition(".")[0] for name in self.modules}
        for name in self.loaded:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__", sable_hidden.LIBRARY) or ""
            if not is_standard(file):
                names.add(name)
        return names


def is_standard(file: str) -> bool:
    return file.startswith((sable_hidden.LIBRARY, "<frozen ")) and "-packages/" not in file


def local_names(folder: str) -> set[str]:
    """Return the names that an import could find in folder."""
    with os.scandir(folder) as entries:
        return {
            entry.name.partition(".")[0]
            for entry in entries
            if entry.name.endswith((".py", ".pyc", ".so")) or "." not in entry.name and entry.is_dir()
        }


def _remove_spies() -> None:
    """Put the real functions back, also in the modules that copied one. Other copies pass calls on."""
    spies = [each for each in gc.get_referrers(_Spy) if type(each) is _Spy]
    for spy in spies:
        spy.instead = spy.function
    for scope in gc.get_referrers(*spies):
        if type(scope) is dict:
            scope.update({name: value.function for name, value in scope.items() if type(value) is _Spy})


def _set_logging_start(nanoseconds: int) -> None:
    scope = getattr(sys.modules.get("logging"), "__dict__", {})
    if "_startTime" in scope:
        scope["_startTime"] = nanoseconds if type(scope["_startTime"]) is int else nanoseconds / 1e9


def _readings(heap: sable_heap.Heap, began: tuple[int, ...], ended: tuple[int, ...]) -> list[object]:
    """Return the objects that hold a reading of a clock from between two moments."""
    first, last = began[0] / 1e9, ended[0] / 1e9
    found: list[object] = [
        each for each in heap.get(float, ()) if first <= each <= last or each == int(first)
    ]
    # The monotonic clock may be near 0, among ordinary constants. A reading has just nine decimals.
    found += [
        each
        for each in heap.get(float, ())
        if began[1] <= each * 1e9 <= ended[1] and round(each, 9) == each != round(each, 6)
    ]
    spans = [range(began[0] // unit, ended[0] // unit + 1) for unit in (1, 10**3, 10**6, 10**9)]
    if began[1] > 1 << 34:
        spans.append(range(began[1], ended[1] + 1))
    found += [each for each in heap[int] if each > 1 << 30 and any(each in span for span in spans)]
    found += [each for each in heap.get(time.struct_time, ()) if each[0] == time.gmtime().tm_year]
    datetime: Any = getattr(sys.modules.get("_datetime"), "datetime", None)
    for each in sable_heap.instances(heap, datetime or ()):
        if 1970 < each.year < 3000:
            as_utc = datetime.timestamp(each) + (0 if each.tzinfo else time.localtime().tm_gmtoff)
            if first - 1 <= datetime.timestamp(each) <= last or first - 1 <= as_utc <= last:
                found.append(each)
    return found
