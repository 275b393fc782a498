"""A stand-in for IPython.display, where IPython is not installed. The real one borrows a few functions."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

from sable_notebook import display as display
from sable_report import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class DisplayObject:
    mime = ""

    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **_: object) -> None:
        if isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
            if self.mime.startswith("text/") or self.mime.endswith(("xml", "script")):
                data = data.decode(errors="replace")
        self.data, self.url, self.filename = data, url, filename

    def __repr__(self) -> str:
        return f"<IPython.display.{type(self).__name__} object>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {self.mime: self.data} if self.mime else {}


class HTML(DisplayObject):
    mime = "text/html"


class Markdown(DisplayObject):
    mime = "text/markdown"


class Latex(DisplayObject):
    mime = "text/latex"


class Math(DisplayObject):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {"text/latex": f"$\\displaystyle {self.data.strip('$')}$"}


class Pretty(DisplayObject):
    mime = "text/plain"

    def __str__(self) -> str:
        return str(self.data)


class Code(Pretty):
    pass


class Javascript(DisplayObject):
    mime = "application/javascript"


class SVG(DisplayObject):
    mime = "image/svg+xml"


class JSON(DisplayObject):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        encoded = isinstance(self.data, (str, bytes))
        return {"application/json": load("json").loads(self.data) if encoded else self.data}


class Image(DisplayObject):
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


def _tag(name: str, content: str = "", **attributes: object) -> dict[str, object]:
    escape = load("html").escape
    listed = "".join(f' {key}="{escape(str(value))}"' for key, value in attributes.items())
    return {"text/html": f"<{name}{listed}>{escape(content)}</{name}>"}


class IFrame(DisplayObject):
    def __init__(self, src: str, width: object = 400, height: object = 300, **_: object) -> None:
        self.src, self.width, self.height = src, width, height

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return _tag("iframe", src=self.src, width=self.width, height=self.height)


class YouTubeVideo(IFrame):
    def __init__(self, id: str, width: object = 400, height: object = 300, **_: object) -> None:
        super().__init__(f"https://www.youtube.com/embed/{id}", width, height)


class FileLink(DisplayObject):
    def __init__(self, path: Any, **_: object) -> None:
        self.path = os.fspath(path)

    def __repr__(self) -> str:
        return str(os.path.abspath(self.path))

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return _tag("a", self.path, href=self.path)


class Video(DisplayObject):
    tag, usual_type = "video", "video/mp4"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        source = self.url or self.data
        if isinstance(source, bytes):
            kind = load("mimetypes").guess_type(str(self.filename))[0] or self.usual_type
            source = f"data:{kind};base64,{load('base64').b64encode(source).decode()}"
        return _tag(self.tag, src=source, controls="")


class Audio(Video):
    tag, usual_type = "audio", "audio/wav"

    def __init__(self, data: Any = None, filename: Any = None, url: Any = None, **options: Any) -> None:
        if data is not None and not isinstance(data, (str, bytes, os.PathLike)):
            data = _wav(data, options.get("rate"), options.get("normalize", True))
        super().__init__(data, url, filename)


def _wav(samples: Any, rate: int | None, normalize: bool) -> bytes:
    """samples are numbers, or a row of them for each channel."""
    if rate is None:
        raise ValueError("samples need a rate, as in Audio(samples, rate=44100)")
    channels = list(samples) if len(samples) and hasattr(samples[0], "__len__") else [samples]
    values = [float(channel[i]) for i in range(len(channels[0])) for channel in channels]
    peak = max(map(abs, values), default=0)
    scale = 32767 / ((peak or 1) if normalize else max(peak, 1))
    file = load("io").BytesIO()
    with load("wave").open(file, "wb") as wav:
        wav.setparams((len(channels), 2, rate, 0, "NONE", ""))
        wav.writeframes(load("array").array("h", (int(value * scale) for value in values)).tobytes())
    return bytes(file.getvalue())


class DisplayHandle:
    """What was sent cannot be changed, so an update is one more result."""

    def __init__(self, display_id: object = None) -> None:
        self.display_id = display_id if isinstance(display_id, str) else os.urandom(16).hex()

    def display(self, obj: object, **options: Any) -> None:
        display(obj, **options)

    update = display


def update_display(obj: object, *, display_id: object, **options: Any) -> None:
    display(obj, **options)


def publish_display_data(data: dict[str, object], *args: object, **options: object) -> None:
    display(data, raw=True)


def _display_as(mime: str) -> Callable[..., None]:
    def display_as(*values: object, raw: bool = False, **_: object) -> None:
        display(*({mime: value} if raw else value for value in values), raw=raw)

    return display_as


display_pretty, display_html = _display_as("text/plain"), _display_as("text/html")
display_markdown, display_latex = _display_as("text/markdown"), _display_as("text/latex")
display_png, display_jpeg = _display_as("image/png"), _display_as("image/jpeg")
display_svg, display_pdf = _display_as("image/svg+xml"), _display_as("application/pdf")
display_json, display_javascript = _display_as("application/json"), _display_as("application/javascript")


def clear_output(wait: bool = False) -> None:
    """Do nothing: what was sent cannot be taken back."""


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, package: Any) -> None:
        # Libraries ask these of any IPython that they find loaded.
        package.version_info, package.__version__ = (8, 24, 0, ""), "8.24.0"
        for name in ("IPython.core", "IPython.core.getipython"):
            sys.modules[name] = type(sys)(name)
        core = package.core = sys.modules["IPython.core"]
        getter = vars(core)["getipython"] = sys.modules["IPython.core.getipython"]
        package.get_ipython = vars(getter)["get_ipython"] = lambda: None
        for name in ("IPython.display", "IPython.core.display"):
            sys.modules[name] = package.display = package.core.display = sys.modules[__name__]


def spec() -> ModuleSpec:
    loader: Any = _Loader()
    return ModuleSpec("IPython", loader, is_package=True)
