"""Turns values into results: one JSON value for each MIME type."""

from __future__ import annotations

import binascii
import io
import os
import sys
from itertools import islice

import sable_report as report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, Callable

MAX_TEXT = report.MAX_REPORT - 1000  # characters of a repr; the rest of a report is for the mark of a cut
MAX_CELLS = 100_000  # of a table that is also given by column
FIGURE_PIXELS = 4096  # the most for the longer side of a figure
THUMBNAIL_PIXELS = 1024  # the longer side of an image that was too large to send
_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
_PLOTS = (
    ("plotly.basedatatypes", "BaseFigure"),
    ("altair", "TopLevelMixin"),
    ("bokeh.models", "LayoutDOM"),
    ("bokeh.models", "UIElement"),
)
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}
_SMALL = {int, float, bool, type(None)}
_RUN = 1000  # items of a list or a tuple that are formatted together if all are small

last_figure: Any = None  # the last that was shown and closed


def _pieces(value: Any, parents: tuple[int, ...] = ()) -> Iterator[str]:
    """Yield repr(value) bit by bit, so that a huge container costs no more than the part that is shown."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        yield repr(value[: MAX_TEXT + 1])
    elif kind not in _BRACKETS or not value:
        yield repr(value)
    elif (
        kind in (list, tuple)
        and len(value) > _RUN
        and _SMALL.issuperset(map(type, islice(value, MAX_TEXT // 3)))
    ):
        for start in range(0, len(value), _RUN):
            yield (", " if start else _BRACKETS[kind][0]) + ", ".join(map(repr, value[start : start + _RUN]))
        yield _BRACKETS[kind][1]
    elif id(value) in parents:
        yield "...".join(_BRACKETS[kind])
    else:
        parents += (id(value),)
        yield _BRACKETS[kind][0]
        for index, item in enumerate(value.items() if kind is dict else value):
            if index:
                yield ", "
            if kind is dict:
                yield from _pieces(item[0], parents)
                yield ": "
                item = item[1]
            yield from _pieces(item, parents)
        yield ",)" if kind is tuple and len(value) == 1 else _BRACKETS[kind][1]


def _text(value: object) -> str:
    pieces: list[str] = []
    room, joined = MAX_TEXT, 0
    try:
        for piece in _pieces(value):
            if len(piece) > room:
                report.truncated()
                pieces += piece[:room], f" [... the rest of this {type(value).__name__} is cut]"
                break
            room -= len(piece)
            pieces.append(piece)
            if len(pieces) - joined > _RUN:  # each small string costs far more than its characters
                pieces[joined:] = ["".join(pieces[joined:])]
                joined += 1
    except (Exception, SystemExit) as error:
        reason = report.load("sable_error").describe(error)
        return f"<{type(value).__name__} object; repr() raised {type(error).__name__}: {reason}>"
    return "".join(pieces)


def _attempt(formatter: Callable[..., Any], *args: object) -> Any:
    try:
        return formatter(*args)
    except (Exception, SystemExit):
        return None


def _format(formatter: Callable[..., Any], *args: object) -> Any:
    """Return one format of a value. If that fails, report that something was left out, and return None."""
    try:
        return formatter(*args)
    except NotImplementedError:  # how a formatter declines
        return None
    except (Exception, SystemExit):
        report.truncated()
        return None


def _call(value: object, method: str) -> Any:
    # Asking the type skips classes themselves, and proxies that claim every attribute.
    if not hasattr(type(value), method):
        return None
    options = {"include": None, "exclude": None} if method == "_repr_mimebundle_" else {}
    try:
        data = getattr(value, method)(**options)
    except TypeError:
        if not options:
            raise
        data = getattr(value, method)()
    return data[0] if isinstance(data, tuple) else data  # (data, metadata)


def _is(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _draw(formatter: Callable[[Any], Any], figure: object) -> Any:
    try:
        return formatter(figure)
    except Exception as error:
        print(f"The figure could not be drawn: {type(error).__name__}: {error}", file=sys.stderr)
        return None


def _figure_png(figure: Any) -> bytes:
    png = io.BytesIO()
    dpi = min(figure.dpi, FIGURE_PIXELS / max(figure.get_size_inches()))
    if dpi < figure.dpi:
        report.truncated()
    figure.savefig(png, format="png", bbox_inches="tight", dpi=dpi)
    return png.getvalue()


def _image_png(image: Any) -> bytes:
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGB")
    png = io.BytesIO()
    image.save(png, "PNG")
    if png.tell() > report.MAX_REPORT * 2 // 3:
        report.truncated()
        image, png = image.copy(), io.BytesIO()
        image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        image.save(png, "PNG")
    return png.getvalue()


def _columns(table: Any) -> dict[str, object] | None:
    if table.size > MAX_CELLS:
        report.truncated()
        return None
    loads = report.load("json").loads
    options = {"orient": "values", "date_format": "iso", "double_precision": 15, "default_handler": str}
    return {str(name): loads(column.to_json(**options)) for name, column in table.items()}


def _plain_data(value: object, text: str) -> dict[str, object]:
    """Return the formats that only E2B's clients expect."""
    if _is(value, "pandas", "DataFrame"):
        return {"e2b/data": _attempt(_columns, value)}
    if _is(value, "matplotlib.figure", "Figure"):
        unknown: dict[str, object] = {"type": "unknown", "title": None, "elements": []}
        return {"e2b/chart": _attempt(lambda: report.load("sable_chart").describe(value)) or unknown}
    if type(value) in (dict, list) and len(text) <= MAX_TEXT:
        return {"application/json": value}
    return {}


def plot_library(value: object) -> str | None:
    """Return the name in sable_plots of the library whose figure this is."""
    return next((module.partition(".")[0] for module, name in _PLOTS if _is(value, module, name)), None)


def _formats(value: object) -> dict[str, object]:
    """Return the formats that a value offers. Its repr is not among them."""
    formats: dict[str, object]
    if _is(value, "matplotlib.figure", "Figure"):
        formats = {"image/png": _draw(_figure_png, value)}
    elif library := plot_library(value):
        formats = _draw(getattr(report.load("sable_plots"), library), value) or {}
    elif _is(value, "PIL.Image", "Image"):
        formats = {"image/png": _format(_image_png, value)}
    else:
        bundle = _format(_call, value, "_repr_mimebundle_")
        formats = dict(bundle) if isinstance(bundle, dict) else {}
        for mime, method in _METHODS.items():
            if mime not in formats:
                formats[mime] = _format(_call, value, method)
    return {mime: data for mime, data in formats.items() if data is not None}


def _encode(mime: str, data: object) -> str | None:
    """Return one member of a result's data, or None if it is far too large."""
    if isinstance(data, (str, bytes, bytearray)) and len(data) > report.MAX_REPORT:
        report.truncated()
        return None
    if isinstance(data, (bytes, bytearray)):
        textual = mime.startswith("text/") or mime.endswith("xml")
        data = data.decode() if textual else binascii.b2a_base64(data, newline=False).decode()
    if isinstance(data, str):
        return f"{report.quote(mime)}:{report.quote(data)}"
    if mime.startswith(("text/", "image/")):
        raise TypeError(f"it must be str or bytes, not {type(data).__name__}")
    return f"{report.quote(mime)}:{report.load('json').dumps(data, allow_nan=False)}"


def _send(members: list[str | None], text: str | None, main: bool) -> None:
    """Report a value. Each member is whole or left out, and the text is cut to the room that they leave."""
    kept, room = [], report.MAX_REPORT
    reserved = 0 if text is None else report.RESERVED
    for member in filter(None, members):
        encoded = member.encode("utf-8", "replace")
        size = len(encoded) + 1
        if size > room - reserved:
            report.truncated()
        else:
            room -= size
            kept.append(encoded)
    if text is not None:
        quoted, cut = report.fit(text, room)
        if cut:
            report.truncated()
        kept.append(b'"text/plain":' + quoted)
    report.send(b'{"type":"result","main":%b,"data":{%b}}' % (b"true" if main else b"false", b",".join(kept)))


def show(value: Any, main: bool = False, raw: bool = False, printed: bool = False) -> None:
    """Report a value. With printed, print its text, and report it only if it has more than that."""
    if printed and not raw and not plot_library(value):
        print(value)
    elif printed and raw and "text/plain" in value:
        print(value["text/plain"])
    if report.descriptor() is None:
        if not (main or printed):
            print(_text(value), "(only the code's own process can display it)", file=sys.stderr)
        return
    formats = (
        {mime: data for mime, data in dict(value).items() if data is not None} if raw else _formats(value)
    )
    offered = formats.pop("text/plain", None)
    if not (formats or raw or plot_library(value)) and hasattr(type(value), "_ipython_display_"):
        try:
            value._ipython_display_()  # it shows itself, by calling display()
            return
        except Exception:  # it needs IPython's shell, so its text must do
            pass
    if printed and not formats:
        return
    if isinstance(offered, (bytes, bytearray)):
        offered = offered.decode(errors="replace")
    text = offered if isinstance(offered, str) else None if raw else _text(value)
    members = [_format(_encode, mime, data) for mime, data in formats.items()]
    if not raw and "E2B_SANDBOX" in os.environ:
        # These are Sable's offer, so a value that does not suit one, such as a list of objects, has no fault.
        extras = _plain_data(value, text or "")
        members += [_attempt(_encode, mime, data) for mime, data in extras.items() if data is not None]
    _send(members, text, main)


def close(value: object) -> None:
    """Close a figure that was shown, or it would be shown again as left open."""
    global last_figure
    if _is(value, "matplotlib.figure", "Figure") and "matplotlib.pyplot" in sys.modules:
        last_figure = value
        _attempt(sys.modules["matplotlib.pyplot"].close, value)


def open_figures() -> list[Any]:
    """Return pyplot's figures that hold more than their background, oldest first."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    figures = [manager.canvas.figure for manager in sorted(managers, key=lambda manager: manager.num)]
    return [figure for figure in figures if len(figure.get_children()) > 1]


def show_figures(keep_open: bool = False) -> None:
    """Show every open pyplot figure, and close them all unless keep_open."""
    global last_figure
    try:
        for figure in open_figures():
            show(figure)
            last_figure = figure
    finally:
        if not keep_open:
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_all()
