"""Fits libraries to a notebook: above all, their ways of showing things produce results."""

from __future__ import annotations

import sys

import sable_notebook as notebook
from sable_report import descriptor, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def adapt(module: Any) -> None:
    def show_all(*args: object, block: object = None, **kwargs: object) -> None:
        """Show and close all open figures. In a plain script, a call that does not block closes none."""
        blocks = not module.isinteractive() if block is None else block
        load("sable_display").show_figures(keep_open=not (notebook.active or blocks))

    def show_one(self: object, *args: object, **kwargs: object) -> None:
        """Show this as a result."""
        if notebook.active:
            notebook.display(self)
        else:
            load("sable_display").show(self)

    if module.__name__ == "matplotlib.pyplot":
        module.show, module.Figure.show = show_all, show_one
        _save_after_show(module)
    elif module.__name__ == "PIL.Image":
        module.Image.show = show_one
    elif module.__name__ == "asyncio" and hasattr(module, "create_task"):
        _create_tasks_in_any_cell(module)
    elif module.__name__ == "multiprocessing.context":
        # Only a fork can find a function that a cell defined, and it is not the default from Python 3.14.
        module._default_context._default_context = module._concrete_contexts["fork"]
    elif module.__name__ == "pandas" and hasattr(module, "set_option"):
        # As in a notebook. Otherwise it drops the columns that do not fit a terminal of 80 characters.
        module.set_option("display.max_columns", 20)
    elif module.__name__.startswith("IPython"):
        module.display = notebook.display


def _save_after_show(pyplot: Any) -> None:
    """Have savefig() write the figure that was last shown, where it would write a blank picture."""
    original = pyplot.savefig

    def savefig(*args: object, **kwargs: object) -> object:
        shower = load("sable_display")
        if shower.last_figure is None or shower.open_figures():
            return original(*args, **kwargs)
        return shower.last_figure.savefig(*args, **kwargs)

    pyplot.savefig = load("functools").update_wrapper(savefig, original)


def _create_tasks_in_any_cell(asyncio: Any) -> None:
    """Have create_task() use the cells' loop, where it would fail because the cell does not await."""
    original = asyncio.create_task
    threading = load("threading")

    def create_task(coro: object, **kwargs: object) -> object:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if asyncio._get_running_loop() is None and on_main_thread and descriptor() is not None:
            return load("sable_await").shared_loop().create_task(coro, **kwargs)
        return original(coro, **kwargs)

    asyncio.create_task = load("functools").update_wrapper(create_task, original)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        adapt(module)


def _imported_by_user() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("sable_", "importlib._", "_frozen_")):
        frame = frame.f_back
    return bool(frame) and frame.f_globals.get("__name__") == "__main__"


def find_spec(name: str, path: object, caller: object) -> Any:
    finders: list[Any] = [each for each in sys.meta_path if each is not caller and hasattr(each, "find_spec")]
    for finder in finders:
        spec = finder.find_spec(name, path)
        if spec:
            if name != "IPython" and spec.loader:
                spec.loader = _Loader(spec.loader)
            return spec
    # A library that probes for IPython must go on finding none.
    if name == "IPython" and _imported_by_user():
        return load("sable_ipython").spec()
    return None
