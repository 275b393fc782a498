"""Turns values into results: one JSON value for each MIME type."""

from __future__ import annotations

import binascii
import io
import os
import sys

import sable_report as report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, Callable

MAX_TEXT = 50_000  # characters of text/plain, which is cut; another format is whole or left out
MAX_RESULT = 11 << 20  # bytes of all formats together, below the host's limit for a line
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
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}


def _pieces(value: Any, parents: tuple[int, ...] = ()) -> Iterator[str]:
    """Yield repr(value) bit by bit, so that a huge container costs no more than the part that is shown."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        yield repr(value[: MAX_TEXT + 1])
    elif kind not in _BRACKETS or not value:
        yield repr(value)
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
    pieces, room = [], MAX_TEXT
    try:
        for piece in _pieces(value):
            pieces.append(piece[:room])
            room -= len(piece)
            if room < 0:
                report.truncated()
                pieces.append(f" [... the rest of this {type(value).__name__} is cut]")
                break
    except (Exception, SystemExit) as error:
        reason = report.load("sable_error").describe(error)[:200]
        return f"<{type(value).__name__} object; repr() raised {type(error).__name__}: {reason}>"
    return "".join(pieces)


def _attempt(formatter: Callable[..., Any], *args: object) -> Any:
    try:
        return formatter(*args)
    except (Exception, SystemExit):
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


def _figure_png(figure: Any) -> bytes | None:
    png = io.BytesIO()
    try:
        dpi = min(figure.dpi, FIGURE_PIXELS / max(figure.get_size_inches()))
        figure.savefig(png, format="png", bbox_inches="tight", dpi=dpi)
    except Exception as error:
        print(f"The figure could not be drawn: {type(error).__name__}: {error}", file=sys.stderr)
        return None
    return png.getvalue()


def _image_png(image: Any) -> bytes:
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGB")
    png = io.BytesIO()
    image.save(png, "PNG")
    if png.tell() > MAX_RESULT * 2 // 3:
        report.truncated()
        image, png = image.copy(), io.BytesIO()
        image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        image.save(png, "PNG")
    return png.getvalue()


def _columns(table: Any) -> dict[str, object] | None:
    if table.size > MAX_CELLS:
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


def _formats(value: object) -> dict[str, object]:
    if _is(value, "matplotlib.figure", "Figure"):
        return {"text/plain": _text(value), "image/png": _figure_png(value)}
    if _is(value, "PIL.Image", "Image"):
        return {"text/plain": _text(value), "image/png": _attempt(_image_png, value)}
    bundle = _attempt(_call, value, "_repr_mimebundle_")
    formats = dict(bundle) if isinstance(bundle, dict) else {}
    if not isinstance(formats.get("text/plain"), str):
        formats["text/plain"] = _text(value)
    else:
        formats["text/plain"] = report.cut(formats["text/plain"], MAX_TEXT)
    for mime, method in _METHODS.items():
        if mime not in formats:
            formats[mime] = _attempt(_call, value, method)
    return formats


def _encode(mime: str, data: object) -> str | None:
    """Return one member of a result's data, or None if data does not suit its type."""
    if isinstance(data, (str, bytes, bytearray)) and len(data) > MAX_RESULT:
        report.truncated()
        return None
    if isinstance(data, (bytes, bytearray)):
        textual = mime.startswith("text/") or mime.endswith("xml")
        data = data.decode() if textual else binascii.b2a_base64(data, newline=False).decode()
    if isinstance(data, str):
        return f"{report.quote(mime)}:{report.quote(data)}"
    if data is None or mime.startswith(("text/", "image/")):
        return None
    return f"{report.quote(mime)}:{report.load('json').dumps(data, allow_nan=False)}"


def show(value: Any, main: bool = False, raw: bool = False) -> None:
    if report.descriptor() is None:
        return
    members, room = [], MAX_RESULT
    formats = dict(value) if raw else _formats(value)
    if not raw and "E2B_SANDBOX" in os.environ:
        formats.update(_plain_data(value, str(formats["text/plain"])))
    for mime in sorted(formats, key=lambda mime: mime != "text/plain"):
        member = _attempt(_encode, mime, formats[mime])
        if member:
            size = len(member.encode("utf-8", "replace"))
            if size > room:
                report.truncated()
            else:
                room -= size
                members.append(member)
    report.send(f'{{"type":"result","main":{str(main).lower()},"data":{{{",".join(members)}}}}}')
    if _is(value, "matplotlib.figure", "Figure") and "matplotlib.pyplot" in sys.modules:
        _attempt(sys.modules["matplotlib.pyplot"].close, value)  # or it would be shown again as left open


def show_figures() -> None:
    """Show and close every open pyplot figure."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    if helpers is None or report.descriptor() is None:
        return
    managers = sorted(helpers.Gcf.get_all_fig_managers(), key=lambda manager: manager.num)
    try:
        for figure in [manager.canvas.figure for manager in managers]:
            if len(figure.get_children()) > 1:  # more than its background
                show(figure)
    finally:
        helpers.Gcf.destroy_all()
