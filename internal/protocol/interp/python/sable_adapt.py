"""Fits libraries to a notebook: above all, their ways of showing things produce results."""

from __future__ import annotations

import sys

import sable_notebook as notebook
from sable_report import descriptor, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def _show_one(self: object, *args: object, **kwargs: object) -> None:
    """Show this as a result."""
    if notebook.active:
        notebook.display(self)
    else:
        load("sable_display").show(self)


def _do_nothing(*args: object, **kwargs: object) -> None:
    """Do nothing: there is no page to prepare or to clear."""


def _pyplot(pyplot: Any) -> None:
    def show_all(*args: object, block: object = None, **kwargs: object) -> None:
        """Show and close all open figures. In a plain script, a call that does not block closes none."""
        blocks = not pyplot.isinteractive() if block is None else block
        load("sable_display").show_figures(keep_open=not (notebook.active or blocks))

    pyplot.show, pyplot.Figure.show = show_all, _show_one
    _save_after_show(pyplot)


def _plotly(renderers: Any) -> None:
    def show(fig: Any, renderer: object = None, validate: bool = True, **options: Any) -> None:
        """Show the figure as a result, whichever renderer is named."""
        from plotly.graph_objects import Figure

        size = {name: options[name] for name in ("width", "height") if options.get(name)}
        if size or isinstance(fig, dict):
            fig = Figure(fig, skip_invalid=not validate).update_layout(size)
        _show_one(fig)

    renderers.show = show


def _plotly_offline(offline: Any) -> None:
    get_module = offline.get_module
    # iplot() only asks whether there is an IPython.
    offline.get_module = lambda name, *args, **kwargs: name == "IPython" or get_module(name, *args, **kwargs)
    offline.init_notebook_mode = _do_nothing


def _altair(altair: Any) -> None:
    if hasattr(altair, "TopLevelMixin"):
        altair.TopLevelMixin.show = _show_one


def _bokeh(showing: Any) -> None:
    original = showing.show

    def show(obj: Any, *args: object, **kwargs: object) -> object:
        layouts = obj if isinstance(obj, (list, tuple)) else [obj]
        if not all(map(load("sable_display").plot_library, layouts)):
            return original(obj, *args, **kwargs)
        io = sys.modules["bokeh.io"]
        if io.state.curstate().file:  # output_file() asked for one
            io.save(obj)
        for layout in layouts:
            _show_one(layout)
        return None

    showing.show = load("functools").update_wrapper(show, original)


def _ipython(module: Any) -> None:
    """Replace the functions that need IPython's own shell. Its others call these."""
    for name in ("display", "publish_display_data", "clear_output"):
        if name in vars(module):
            setattr(module, name, getattr(load("sable_ipython"), name))


def _fork_pools(context: Any) -> None:
    """Only a fork can find a function that a cell defined, and it is not the default from Python 3.14."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _pandas(pandas: Any) -> None:
    """As in a notebook. Otherwise it drops the columns that do not fit a terminal of 80 characters."""
    if hasattr(pandas, "set_option"):
        pandas.set_option("display.max_columns", 20)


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
    if not hasattr(asyncio, "create_task"):
        return
    original = asyncio.create_task
    threading = load("threading")

    def create_task(coro: object, **kwargs: object) -> object:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if asyncio._get_running_loop() is None and on_main_thread and descriptor() is not None:
            return load("sable_await").shared_loop().create_task(coro, **kwargs)
        return original(coro, **kwargs)

    asyncio.create_task = load("functools").update_wrapper(create_task, original)


# By module. Only those of sable_notebook.packages apply. A top-level name may be a file of the user's.
_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "matplotlib.pyplot": _pyplot,
    "matplotlib.text": lambda module: load("sable_fonts").adapt(module),
    "PIL.Image": lambda module: setattr(module.Image, "show", _show_one),
    "plotly.io._renderers": _plotly,
    "plotly.offline.offline": _plotly_offline,
    "altair": _altair,
    "bokeh.io.showing": _bokeh,
    "bokeh.io.notebook": lambda module: setattr(module, "load_notebook", _do_nothing),
    "IPython.core.display_functions": _ipython,
    "IPython.core.display": _ipython,
    "IPython.display": _ipython,
    "asyncio": _create_tasks_in_any_cell,
    "multiprocessing.context": _fork_pools,
    "pandas": _pandas,
}
_adapted: set[str] = set()


def _adapt(name: str, module: Any) -> None:
    _adapted.add(name)
    _ADAPTERS[name](module)


def adapt_loaded() -> None:
    for name in _ADAPTERS:
        if sys.modules.get(name) and name not in _adapted and name.partition(".")[0] in notebook.packages:
            _adapt(name, sys.modules[name])


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        self._loader.exec_module(module)
        _adapt(name, module)


def _wants_stand_in() -> bool:
    """Whether IPython is being imported for its display module, or by code that is no installed library.

    A library that only probes for IPython must go on finding none.
    """
    frame: Any = sys._getframe()
    is_import = False
    while frame and (
        frame.f_code.co_name == "find_spec"
        or frame.f_globals.get("__name__", "").startswith(("sable_", "importlib", "_frozen_"))
    ):
        if frame.f_code.co_name == "_find_and_load":
            is_import = True
            if frame.f_locals["name"] in ("IPython.display", "IPython.core.display"):
                return True
        frame = frame.f_back
    return is_import and bool(frame) and "-packages/" not in frame.f_code.co_filename


def find_spec(name: str, path: object, caller: object) -> Any:
    if name not in _ADAPTERS and name != "IPython":
        return None
    finders: list[Any] = [each for each in sys.meta_path if each is not caller and hasattr(each, "find_spec")]
    for finder in finders:
        spec = finder.find_spec(name, path)
        if spec:
            if name != "IPython" and spec.loader:
                spec.loader = _Loader(spec.loader)
            return spec
    return load("sable_ipython").spec() if name == "IPython" and _wants_stand_in() else None
