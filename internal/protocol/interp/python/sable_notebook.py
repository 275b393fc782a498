"""What scripts that report results share with cells: display(), the last expression and figures.

It is loaded at every such start. Whatever can wait until there is something to show is in sable_display.
"""

from __future__ import annotations

import _ast
import builtins
import sys

from sable_report import descriptor, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

# The packages that sable_adapt has something to change in. sable_script.py lists these too.
packages = {"matplotlib", "PIL", "IPython", "plotly", "altair", "bokeh"}

# Whether the code runs as in a notebook. If not, it is a plain script, and only what it shows is reported.
active = False


def display(*values: object, raw: bool = False, display_id: object = None, **_: object) -> Any:
    """Show each value as a rich result. With raw, each is a dict from MIME type to data."""
    for value in values:
        if active:
            _show(value, raw=raw)
        else:
            load("sable_display").show(value, raw=raw, printed=True)
    return load("sable_ipython").DisplayHandle(display_id) if display_id else None


def _show(value: object, main: bool = False, raw: bool = False) -> None:
    shower = load("sable_display")
    shower.show(value, main, raw)
    shower.close(value)


class Finder:
    """Has sable_adapt change a few libraries as they are imported."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name.partition(".")[0] in packages:
            return load("sable_adapt").find_spec(name, path, Finder)
        return None


def install(*also_adapted: str) -> None:
    global active
    active = True
    packages.update(also_adapted)
    vars(builtins)["display"] = display
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
    if any(name in sys.modules for name in packages):
        load("sable_adapt").adapt_loaded()


def split(source: str | bytes, file: str, flags: int = 0) -> tuple[CodeType, CodeType | None]:
    """Compile source into its statements and, unless a semicolon follows it, its last expression."""
    try:
        tree: Any = compile(source, file, "exec", flags | _ast.PyCF_ONLY_AST, True)
        last: Any = None
        if tree.body and isinstance(tree.body[-1], _ast.Expr):
            end = tree.body[-1]
            line = (source.encode() if isinstance(source, str) else source).splitlines()[end.end_lineno - 1]  # type: ignore[operator]
            if not line[end.end_col_offset :].lstrip().startswith(b";"):
                last = _ast.Expression(tree.body.pop().value)
        return compile(tree, file, "exec", flags, True), last and compile(last, file, "eval", flags, True)
    except RecursionError:  # a tree of objects cannot nest as deeply as source can
        pass
    return compile(source, file, "exec", flags, True), None


def show_main(value: object) -> None:
    if value is not None:
        _show(value, main=True)


def show_figures() -> None:
    """Show the figures that were left open. A forked child leaves them to its parent."""
    if "matplotlib.pyplot" in sys.modules and descriptor() is not None:
        load("sable_display").show_figures()


def run_script(source: bytes, file: str, scope: dict[str, Any]) -> None:
    install()
    body, last = split(source, file)
    try:
        exec(body, scope)
        if last:
            show_main(eval(last, scope))
    finally:
        show_figures()
