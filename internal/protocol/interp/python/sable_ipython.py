"""A stand-in for IPython.display, where IPython is not installed."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

from sable_notebook import display as display
from sable_report import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Shown:
    mime = ""

    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **_: object) -> None:
        if isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        self.data, self.url = data, url

    def __repr__(self) -> str:
        return f"<IPython.display.{type(self).__name__} object>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {self.mime: self.data}


class HTML(_Shown):
    mime = "text/html"


class Markdown(_Shown):
    mime = "text/markdown"


class Latex(_Shown):
    mime = "text/latex"


class Math(_Shown):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {"text/latex": f"$\\displaystyle {self.data.strip('$')}$"}


class SVG(_Shown):
    mime = "image/svg+xml"


class JSON(_Shown):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        encoded = isinstance(self.data, (str, bytes))
        return {"application/json": load("json").loads(self.data) if encoded else self.data}


class Image(_Shown):
    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **_: object) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://", "data:")):
            data, url = None, data
        elif isinstance(data, (str, os.PathLike)):
            data, filename = None, data
        super().__init__(data, url, filename)

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        if self.data is None:
            return {"text/html": f'<img src="{load("html").escape(self.url)}"/>'}
        kind = {b"\xff\xd8": "jpeg", b"GI": "gif", b"RI": "webp"}.get(bytes(self.data[:2]), "png")
        return {f"image/{kind}": self.data}


def clear_output(wait: bool = False) -> None:
    """Do nothing: what was sent cannot be taken back."""


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, package: Any) -> None:
        # matplotlib and pandas ask these of any IPython that they find loaded.
        package.get_ipython, package.version_info, package.__version__ = (
            lambda: None,
            (8, 24, 0, ""),
            "8.24.0",
        )
        package.core = sys.modules["IPython.core"] = type(sys)("IPython.core")
        for name in ("IPython.display", "IPython.core.display"):
            sys.modules[name] = package.display = package.core.display = sys.modules[__name__]


def spec() -> ModuleSpec:
    loader: Any = _Loader()
    return ModuleSpec("IPython", loader, is_package=True)
