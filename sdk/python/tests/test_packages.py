"""Packages through the private server, from an index that the test serves."""

import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from conftest import python

USES = """
import sable
with sable.Sandbox(pip=["tiny"]) as box:
    print(box.run_code("import tiny; print(tiny.word)").stdout, end="")
print(sable.run("import tiny; print(tiny.word)", requirements="requirements.txt").stdout, end="")
script = "# /// script\\n# dependencies = ['tiny']\\n# ///\\nimport tiny; print(tiny.word)"
print(sable.run(script, script_deps=True).stdout, end="")
"""


def test_each_keyword_finds_one_layer(tmp_path):
    (tmp_path / "requirements.txt").write_text("tiny")
    (tmp_path / "tiny").mkdir()
    with zipfile.ZipFile(tmp_path / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "word = 'cached'")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as index:
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SABLE_HOME") if name in os.environ}
        env.update(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=f"http://127.0.0.1:{index.server_port}/")
        ran = python(USES, env=env, cwd=tmp_path)
        index.shutdown()
    assert ran.stdout == "cached\n" * 3, ran.stderr
    assert ran.stderr.count("sable: installing tiny") == 1
