"""The formats of the figures that a browser draws: those of Plotly, Altair and Bokeh.

Each has a web page, and a PNG if its library can make one here. If not, its text says what is missing.
"""

from __future__ import annotations

import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec

from sable_error import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

BROWSER_SECONDS = 20  # for one picture
# Left to itself, Chrome asks its makers for updates, which the result would list as denied connections.
_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
_too_slow = False  # whether a browser has run out of time, so that each later figure does not wait as long


class _NoPicture(Exception):
    pass


def _reason(error: BaseException) -> str:
    said = " ".join(describe(error).split())[:200]
    return said if isinstance(error, _NoPicture) else f"{type(error).__name__}: {said}"


def _draw_and_exit(draw: Callable[[], bytes], pipe: int, folder: str) -> None:
    try:
        os.setsid()
        start: Any = subprocess.Popen.__init__

        def start_in_group(*args: Any, **options: Any) -> None:
            start(*args, **{**options, "start_new_session": False})

        subprocess.Popen.__init__ = start_in_group  # type: ignore[method-assign]
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        for fd in 0, 1, 2:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # at the memory limit, the browser is killed before the code
        try:
            answer = draw()
        except Exception as error:
            answer = _reason(error).encode(errors="replace")
        with open(pipe, "wb") as stream:
            stream.write(answer)
    finally:
        os._exit(0)


def _in_child(draw: Callable[[], bytes]) -> bytes:
    """Draw in a process that can be killed, since a browser that meets one of the sandbox's limits hangs."""
    global _too_slow
    slow = _NoPicture(f"the browser did not finish in {BROWSER_SECONDS} s; it may need higher limits")
    if _too_slow:
        raise slow
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as answers, open(writing, "wb", 0) as theirs:
        folder = tempfile.mkdtemp()
        if not (child := os.fork()):
            _draw_and_exit(draw, writing, folder)
        try:
            theirs.close()
            poll = select.poll()
            poll.register(answers, select.POLLIN)
            _too_slow = not poll.poll(BROWSER_SECONDS * 1000)
            if _too_slow:
                raise slow
            answer = answers.readall()
        finally:
            for kill in os.kill, os.killpg:
                with suppress(OSError):
                    kill(child, signal.SIGKILL)
            with suppress(OSError):
                os.waitpid(child, 0)
            shutil.rmtree(folder, ignore_errors=True)
    if not answer.startswith(b"\x89PNG"):
        raise _NoPicture(answer.decode() or "the browser was killed; it may need higher limits")
    return answer


def _picture(library: str, draw: Callable[[], bytes], module: str, needs: str) -> dict[str, object]:
    """Return the PNG and the text. draw imports module, and needs is all that must be installed for it."""
    why = ""
    if find_spec(module):
        try:
            return {"image/png": draw(), "text/plain": f"<{library} figure>"}
        except Exception as error:
            why = f", and making one failed: {_reason(error)}"
    return {"text/plain": f"<{library} figure; a PNG of it needs {needs}{why}>"}


def _plotly_downloads(figure: dict[str, Any]) -> bool:
    """Whether it has a map, a formula or a linked image."""
    text = json.dumps([figure["data"], {**figure["layout"], "template": None}])
    kinds = " ".join(trace.get("type", "") for trace in figure["data"])
    is_map = any(word in kinds for word in ("scattergeo", "scattermap", "densitymap", "choropleth"))
    return is_map or "$" in text or "://" in text


def plotly(figure: Any) -> dict[str, object]:
    import plotly.io as pio

    data = json.loads(pio.to_json(figure, validate=False))

    def draw() -> bytes:
        if not _plotly_downloads(data):
            with suppress(ImportError, AttributeError):  # another release starts its browser in another way
                from choreographer.browsers import Chromium

                command = Chromium.get_cli
                Chromium.get_cli = lambda browser: [*command(browser), *_OFFLINE]
        return bytes(pio.to_image(figure, "png", validate=False))

    return {
        "application/vnd.plotly.v1+json": data,
        "text/html": pio.to_html(figure, include_plotlyjs="cdn", validate=False),
        **_picture("Plotly", lambda: _in_child(draw), "kaleido", "the pip package kaleido and Chrome"),
    }


def altair(chart: Any) -> dict[str, object]:
    def draw() -> bytes:
        png = io.BytesIO()
        chart.save(png, format="png")
        return png.getvalue()

    library = sys.modules["altair"]
    formats = {"text/html": chart.to_html()}
    if library.data_transformers.active != "vegafusion":  # which leaves no Vega-Lite to give
        major = library.SCHEMA_VERSION.partition(".")[0]
        formats[f"application/vnd.vegalite.{major}+json"] = json.loads(chart.to_json(validate=False))
    return {**formats, **_picture("Altair", draw, "vl_convert", "the pip package vl-convert-python")}


def bokeh(layout: Any) -> dict[str, object]:
    from bokeh import embed, resources

    def draw() -> bytes:
        from bokeh.io import export, webdriver

        downloads = any(hasattr(model, "url") for model in layout.references())  # a map's tiles, or images
        # Chrome's own sandbox cannot start within another.
        browser = webdriver.create_chromium_webdriver(["--no-sandbox", *([] if downloads else _OFFLINE)])
        png = io.BytesIO()
        export.get_screenshot_as_png(layout, driver=browser).save(png, "PNG")
        return png.getvalue()

    needs = "the pip package selenium, Chrome and chromedriver"
    return {
        "text/html": embed.file_html(layout, resources.CDN, "Bokeh figure"),
        **_picture("Bokeh", lambda: _in_child(draw), "selenium", needs),
    }
