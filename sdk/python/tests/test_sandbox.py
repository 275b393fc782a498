"""The same code, on a private server and on a shared one."""

import json
import os
import pickle
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import httpx
import pytest
from conftest import until

import sable
from sable import Sandbox


def test_the_example(mode):
    with Sandbox(memory="256m") as box:
        box.files.write("data.txt", "hello")
        assert box.run_code("print(open('data.txt').read())").stdout == "hello\n"
        assert box.info().limits["memory"] == "256m"
        assert [info.id for info in Sandbox.list()] == [box.id]
    assert Sandbox.list() == []
    box.close()
    with pytest.raises(sable.SandboxLostError, match="closed"):
        box.run_code("1")


def test_one_shot(mode):
    code = "import os, sys; os.system('cp in out'); print(sys.argv[1], input(), os.environ['A'])"
    result = sable.run(
        code, args=["a b"], stdin="line", env={"A": "€"}, files={"in": b"\xff\0"}, collect="out"
    )
    assert (result.ok, result.stdout) == (True, "a b line €\n")
    assert [(f.path, f.change, f.content) for f in result.files] == [("/workspace/out", "created", b"\xff\0")]
    assert result.usage.wall_ms > 0 and result.isolation.level == "container"
    assert pickle.loads(pickle.dumps(result)) == result
    assert sable.run("exit 3", language="bash").exit_code == 3


def test_cells_keep_state_and_failures_are_results(box):
    failed = box.run_code("x = 41; print('step'); 1/0")
    assert (failed.ok, failed.stdout, failed.error.name) == (False, "step\n", "ZeroDivisionError")
    late = box.run_code("while True: pass", timeout=timedelta(milliseconds=300))
    assert (late.status, late.exit_code, late.limits_hit) == ("timeout", 124, ["timeout"])
    assert box.run_code("x + 1").text == "42"
    assert Sandbox.connect(box.id).run_code("x").text == "41"
    for elsewhere in ({"interpreter": "other"}, {"script": True}, {"stdin": ""}):
        assert box.run_code("x", **elsewhere).error.name == "NameError"


def test_memory_limit(mode):
    assert sable.run("x = [0] * 10**8; import time; time.sleep(9)", memory=64 << 20).status == "out_of_memory"


def test_exec(box):
    assert box.exec(["printf", "[%s]", "a b", "$HOME", ""]).stdout == "[a b][$HOME][]"
    assert box.exec("echo $A; pwd", env={"A": "1"}, workdir="/tmp").stdout == "1\n/tmp\n"
    result = box.exec("cat", stdin=b"a\xff")
    assert (result.stdout, result.stdout_raw) == ("a\ufffd", b"a\xff")
    assert box.exec(["missing"]).exit_code == 127


def test_output_comes_while_the_code_runs(box):
    out, err = [], []

    def answer(text):
        out.append(text)
        box.files.write("go", "")

    code = """
import os, sys, time
print("first", flush=True)
while not os.path.exists("go"): time.sleep(0.01)
print("a" + "€\\u2028" * 50000, file=sys.stderr)
"""
    result = box.run_code(code, on_stdout=answer, on_stderr=err.append)
    assert result.ok and "".join(out) == result.stdout == "first\n"
    assert "".join(err) == "a" + "€\u2028" * 50000 + "\n"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), httpx.ConnectError("the callback's own")])
def test_an_exception_in_a_callback_interrupts_the_cell(box, failure):
    def stop(_):
        raise failure

    with pytest.raises(type(failure)):
        box.run_code("x = 1\nprint(x, flush=True)\nwhile True: pass", on_stdout=stop, timeout="5m")
    assert box.run_code("x").text == "1"


def test_threads_get_their_own_answers(box):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: box.exec(f"echo {n}").stdout, range(32)))
    assert answers == [f"{n}\n" for n in range(32)]


def test_files(box, tmp_path):
    name = "a b/ü&?#%+.txt"
    box.files.write(name, "€")
    assert (box.files.read(name), box.files.read_bytes(name)) == ("€", "€".encode())
    [entry] = box.files.list("a b")
    assert (entry.name, entry.type, entry.size, entry.mode) == ("ü&?#%+.txt", "file", 3, "0644")
    assert abs(datetime.now(timezone.utc) - entry.modified_at) < timedelta(minutes=5)
    box.files.remove("a b")
    assert box.files.list() == []

    source, data = tmp_path / "blob", b"\xff" + os.urandom(3 << 20)
    source.write_bytes(data)
    source.chmod(0o750)
    box.files.upload(source)
    assert box.files.list()[0].mode == "0750"
    with pytest.raises(sable.InvalidRequestError, match="read_bytes"):
        box.files.read("blob")
    source.write_text("old")
    with pytest.raises(FileNotFoundError) as missing:
        box.files.download("missing", source)
    assert isinstance(missing.value, sable.NotFoundError) and missing.value.code == "file_not_found"
    assert source.read_text() == "old"
    box.files.download("blob", tmp_path)
    assert source.read_bytes() == data and os.listdir(tmp_path) == ["blob"]
    with pytest.raises(sable.SableError, match="/usr/x"):
        box.files.write("/usr/x", data)


def test_a_download_keeps_the_mode(box, tmp_path):
    box.exec("touch 755 600 777 old; chmod 755 755; chmod 600 600; chmod 777 777 old; ln -s 755 link")
    (tmp_path / "old").touch(0o600)
    umask = os.umask(0o022)
    try:
        for name in ("755", "600", "777", "old", "link"):
            box.files.download(name, tmp_path)
    finally:
        os.umask(umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"755": 0o755, "600": 0o600, "777": 0o755, "old": 0o600, "link": 0o644}


def test_a_full_disk_leaves_the_old_file(mode):
    with Sandbox(disk="1m", files={"f": "old"}) as box:
        with pytest.raises(sable.InvalidRequestError) as full:
            box.files.write("f", bytes(32 << 20))
        assert (full.value.code, box.files.read("f")) == ("disk_full", "old")


def test_background_commands(box):
    cat = box.start(["cat"])
    cat.write("one ")
    until(lambda: cat.poll().stdout == "one ")
    assert cat.poll(wait=0.05).running
    cat.write(b"two", close=True)
    seen = []
    assert cat.wait(on_stdout=seen.append).ok and "".join(seen) == "one two"
    assert cat.poll().result.ok

    sleeper = box.start(["sleep", "600"])
    sleeper.kill(signal.SIGTERM)
    assert sleeper.wait().signal == "SIGTERM"


def test_ports(box):
    box.files.write("page.txt", "served")
    box.start("python3 -m http.server --bind 127.0.0.1 8123")
    url = box.expose(8123, by_path=True) + "page.txt"
    named = httpx.URL(box.expose(8123))
    assert named.host.endswith(".localhost") and named.path == "/"
    assert box.call_tool("expose_port", {"port": 8123}).url == str(named)
    with httpx.Client(trust_env=False) as web:
        until(lambda: web.get(url).text == "served")
        direct = named.copy_with(host="127.0.0.1", path="/page.txt")
        assert web.get(direct, headers={"Host": named.host}).text == "served"
        box.unexpose(8123)
        assert web.get(url).status_code == 404


def test_lifetime(mode):
    with Sandbox(lifetime="10m", labels={"job": "7"}) as box:
        assert box.info().labels == {"job": "7"}
        assert box.info().expires_at < box.extend("20m").expires_at
    with Sandbox(lifetime=0.3) as box:
        until(lambda: not Sandbox.list())
        with pytest.raises(sable.SandboxLostError):
            box.exec("true")


def test_tools(box):
    openai, anthropic = box.tools(), box.tools("anthropic")
    assert [t["function"]["name"] for t in openai] == [t["name"] for t in anthropic]
    assert openai[0]["function"]["parameters"] == anthropic[0]["input_schema"]

    assert not box.call_tool("execute_python", '{"code": "x = 6"}').is_error
    output = box.call_tool("execute_python", {"code": "x * 7"})
    assert "42" in output and output.result.text == "42" and json.loads(json.dumps(output)) == output
    assert output.openai("c1") == {"role": "tool", "tool_call_id": "c1", "content": output.text}
    for name, arguments in [("execute_python", '{"code": '), ("execute_python", None), ("invented", {})]:
        assert box.call_tool(name, arguments).anthropic("t1")["is_error"] is True


def test_an_exported_file_outlives_its_sandbox(mode):
    with Sandbox() as box:
        box.files.write("report.bin", b"\x00\xff")
        output = box.call_tool("export_file", {"path": "report.bin"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(output.url) as copy:
        assert copy.read() == b"\x00\xff"


def test_bad_input(mode):
    with pytest.raises(TypeError, match="did you mean 'memory'"):
        Sandbox(memroy="1g")
    with pytest.raises(TypeError, match="did you mean 'memory'"):
        Sandbox(mem_limit="1g")
    with pytest.raises(TypeError, match="allow_hosts cannot be a dict"):
        Sandbox(allow_hosts={"db.test": 5432})
    with pytest.raises(TypeError, match="labels must be a dict"):
        Sandbox(labels=["job"])
    for bad in ({"memory": "lots"}, {"memory": 0}, {"timeout": ""}, {"timeout": -1}, {"language": "cobol"}):
        with pytest.raises(sable.InvalidRequestError):
            sable.run("1", **bad)
    with pytest.raises(sable.NotFoundError) as missing:
        Sandbox.connect("../audit")
    assert pickle.loads(pickle.dumps(missing.value)).status == 404
