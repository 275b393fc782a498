"""Hides the modules that a standby has loaded for its own use, until the code imports them.

The code then finds sys.modules as a new interpreter has it, and a file of its own can still take such a
module's name. Import this first: it records who imports what from then until hide().
"""

from __future__ import annotations

import sys

BARE = frozenset(sys.modules) - {__name__, "__future__", "sable_standby", "sable_zygote"}

import builtins  # noqa: E402
import os  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIBRARY = os.path.dirname(os.__file__)
_PathFinder = sys.modules["_frozen_importlib_external"].PathFinder
_ModuleSpec = sys.modules["_frozen_importlib"].ModuleSpec
_import = builtins.__import__
_imports: dict[str, set[str]] = {}
_hidden: dict[str, Any] = {}
_brings: dict[str, list[str]] = {}  # all that a hidden module's import would load, itself included


def _record(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    module = _import(name, globals, locals, fromlist, level)
    if level:
        name = module.__name__
    imported = _imports.setdefault((globals or {}).get("__name__", ""), set())
    imported.update([name], (f"{name}.{part}" for part in fromlist or ()))
    return module


def _follow(name: str, found: set[str]) -> set[str]:
    if name in _hidden and name not in found:
        found.add(name)
        for other in (name.rpartition(".")[0], *_imports.get(name, ())):
            _follow(other, found)
    return found


def hide() -> None:
    vars(builtins)["__import__"] = _import
    _hidden.update((name, sys.modules.pop(name)) for name in list(sys.modules) if name not in BARE)
    for name, module in _hidden.items():
        if getattr(module.__spec__, "name", name) != name:  # an alias, which its package registered
            _imports.setdefault(name.rpartition(".")[0], set()).add(name)
    for name in _hidden:
        needed = _follow(name, set())
        _brings[name] = [each for each in _hidden if each in needed]
    for name in _hidden:
        package, _, attribute = name.rpartition(".")
        if package and name not in _brings.get(package, ()):
            vars(_hidden.get(package) or sys.modules[package]).pop(attribute, None)
    finders: list[Any] = sys.meta_path
    finders.insert(0, HiddenModules)


def _is_replaced(name: str) -> bool:
    """Whether an import of name would now give something other than the hidden module."""
    if name in sys.modules or LIBRARY not in sys.path:
        return True
    if "." in name or name.startswith("sable_") or name in sys.builtin_module_names:
        return False
    return _PathFinder.find_spec(name, sys.path[: sys.path.index(LIBRARY)]) is not None


class HiddenModules:
    """The finder and the loader of the hidden modules."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        # Code that only asks where a module is must get the usual answer.
        if name not in _hidden or sys._getframe(1).f_back.f_code.co_name != "_find_and_load_unlocked":  # type: ignore[union-attr]
            return None
        if any(_is_replaced(each) for each in _brings[name] if each in _hidden):
            _hidden.clear()  # they hold one another, so none can be used
            return None
        return _ModuleSpec(name, HiddenModules)

    @staticmethod
    def create_module(spec: object) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: Any) -> None:
        shown = [name for name in _brings[placeholder.__name__] if name in _hidden]
        for name in shown:
            sys.modules[name] = _hidden.pop(name)
        for name in shown:
            package, _, attribute = name.rpartition(".")
            if package in sys.modules:
                setattr(sys.modules[package], attribute, sys.modules[name])


vars(builtins)["__import__"] = _record
