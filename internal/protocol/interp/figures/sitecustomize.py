# In a Python that a command starts, says that a picture was not shown. The libraries would say nothing.
# It also gives Matplotlib the fonts that it has under a driver.
# Any Python compiles this at every start, Python 2 included. Keep it small, and its annotations in comments.
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

NOTICE = (
    "sable: a picture was not shown, because a command started this Python. Save it to a file, as with "
    "plt.savefig(), or run the code with `sable run` or the tool execute_python\n"
)
# The class whose show() does nothing when there is no screen, by module. None stands for the module itself.
CLASSES = {
    "matplotlib.backend_bases": "FigureManagerBase",
    "PIL.Image": "Image",
    "plotly.io._renderers": None,
    "bokeh.io.showing": None,
}
LABELS = "matplotlib.text"
HERE = os.path.dirname(__file__)
unsaid = [NOTICE]


def watch(kind):  # type: (Any) -> None
    original = kind.show

    def show(*args, **options):  # type: (Any, Any) -> Any
        if unsaid and sys.stderr and not os.environ.get("DISPLAY"):
            sys.stderr.write(unsaid.pop())
        return original(*args, **options)

    show.__doc__ = original.__doc__
    kind.show = show


def add_fonts(module):  # type: (Any) -> None
    if sys.version_info < (3, 9):  # noqa: UP036
        return
    sys.path.insert(0, HERE)
    try:
        __import__("sable_fonts").adapt(module)
    finally:
        sys.path.remove(HERE)


class Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader):  # type: (Any) -> None
        self.loader = loader

    def __getattr__(self, name):  # type: (str) -> Any
        return getattr(self.loader, name)

    def exec_module(self, module):  # type: (Any) -> None
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        if module.__name__ == LABELS:
            return add_fonts(module)
        name = CLASSES[module.__name__]
        kind = getattr(module, name, None) if name else module
        if hasattr(kind, "show"):
            watch(kind)


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):  # type: (str, Any, Any) -> Any
        if name not in CLASSES and name != LABELS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(Finder) + 1 :]:
            spec = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None  # type: Any
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = Loader(spec.loader)
                return spec
        return None


sys.path[:] = [entry for entry in sys.path if entry != HERE]
if sys.version_info[0] > 2:  # noqa: UP036
    sys.meta_path.insert(0, Finder)
