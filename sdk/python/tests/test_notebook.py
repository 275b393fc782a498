"""What IPython makes of results."""

import base64

import pytest
from conftest import need

import sable

PLOTS = """
import matplotlib.pyplot as plt
print("<script>\\x1b[2J")
for n in (1, 2):
    plt.figure().gca().plot([0, n])
plt.show()
"""


@pytest.fixture
def shown():
    from IPython.core.formatters import DisplayFormatter

    return lambda value: DisplayFormatter().format(value)[0]


def test_figures_show(shown):
    with sable.Sandbox(timeout="2m") as box:
        need(box.run_code("import matplotlib").ok, "Matplotlib in the system's Python")
        result = box.run_code(PLOTS)
        output = box.call_tool("execute_python", {"code": PLOTS})
    first, second = (figure.png for figure in result.results)
    assert first.startswith(b"\x89PNG") and first != second
    assert base64.b64decode(shown(result.results[1])["image/png"]) == second

    page = shown(result)["text/html"]
    assert page.count('<img src="data:image/png;base64,') == 2 and "&lt;script&gt;\\x1b[2J" in page
    assert "image/png" in shown(output)
    assert [block["type"] for block in output.anthropic("t")["content"]] == ["text", "image", "image"]


def test_a_sandbox_cannot_put_markup_in_the_notebook(shown):
    with sable.Sandbox() as box:
        result = box.run_code("""
class Page:
    def _repr_html_(self): return "<script>alert(1)</script>"
    def __repr__(self): return "a page"
Page()
""")
        assert "ZeroDivisionError" in shown(box.run_code("1/0"))["text/plain"]
    assert "<script>" in result.results[0].data["text/html"]
    assert shown(result) == shown(result.results[0]) == {"text/plain": "a page"}
