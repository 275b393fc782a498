"""Reads code to see whether it could affect a preloaded module before importing it.

Code may set a variable, change sys.path, seed a generator or write a file, and only then import a module
that reads it. Such code needs a new interpreter. So what comes before the import must plainly do nothing.
"""

from __future__ import annotations

import _ast
import _warnings
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Calls that change nothing which an import could read.
_HARMLESS = {
    *("print", "input", "int", "float", "str", "len", "range", "list", "dict", "set", "tuple", "sorted"),
    *("time.time", "time.perf_counter", "time.monotonic", "sys.stdin.read", "sys.stdin.readline"),
    *("warnings.filterwarnings", "warnings.simplefilter", "sys.setrecursionlimit"),
}
_IMPORTERS = {"__import__", "import_module", "importlib.import_module"}
_FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Lambda)


def _walk(root: Any, into_functions: bool) -> Iterator[Any]:
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, _ast.AST):
            yield node
            is_skipped = isinstance(node, _FUNCTIONS) and not into_functions
            pending += [getattr(node, f, None) for f in node._fields if not (is_skipped and f == "body")]


def _dotted(node: Any) -> str:
    if isinstance(node, _ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, _ast.Name) else ""


def _imports(root: Any, into_functions: bool) -> set[str]:
    """Return the top-level packages that are imported. "*" stands for one whose name is computed."""
    names = []
    for node in _walk(root, into_functions):
        if isinstance(node, _ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, _ast.ImportFrom):
            names.append(node.module or "")
        elif isinstance(node, _ast.Call) and _dotted(node.func) in _IMPORTERS:
            is_known = node.args and isinstance(node.args[0], _ast.Constant)
            names.append(str(vars(node.args[0])["value"]) if is_known else "*")
    return {name.partition(".")[0] for name in names}


def _has_effect(statement: Any) -> bool:
    for node in _walk(statement, into_functions=False):
        if isinstance(node, _ast.Call) and _dotted(node.func) not in _HARMLESS:
            return True
        if isinstance(node, (_ast.Attribute, _ast.Subscript)) and not isinstance(node.ctx, _ast.Load):
            return True
        if isinstance(node, _ast.AugAssign) or getattr(node, "decorator_list", None):
            return True
    return False


def imports_first(source: str | bytes, loaded: set[str], packages: set[str], local: set[str]) -> bool:
    """Whether the code imports each loaded module that it wants before it does anything else.

    packages are those among loaded that are not of the standard library. Once the code has imported one, a
    new interpreter would have most of the others too. local names the code's own modules.
    """
    filters: Any = sys.modules.get("warnings", _warnings).filters
    filters.insert(0, ("ignore", None, Warning, None, 0))  # they are printed when the code is compiled to run
    try:
        tree: Any = compile(source, "", "exec", _ast.PyCF_ONLY_AST | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
    except (SyntaxError, ValueError, RecursionError):  # a cell's `%pip install`, say
        return False
    finally:
        del filters[0]
    early: set[str] = set()
    for statement in tree.body:
        imported = _imports(statement, into_functions=False)
        if _has_effect(statement) or imported & local:
            break
        early |= imported
    else:
        return True
    late = _imports(tree, into_functions=True) - early
    if "*" in late or late & local:  # there is no telling what these import
        late |= packages - early
    return late.isdisjoint(packages if early & packages else loaded)
