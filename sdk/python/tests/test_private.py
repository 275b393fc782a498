"""The private server: the operator's keywords, and its life."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import python, until

import sable
from sable import Sandbox
from sable._options import SandboxOptions

SERVER_PID = "sable._server._servers[''].private._process.pid"


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_every_sandbox_flag_is_a_keyword():
    usage = subprocess.run(["sable", "mcp", "--help"], capture_output=True, text=True, check=True).stdout
    flags = {name.replace("-", "_") for name in re.findall(r"(?m)^ +(?:-\w, )?--([\w-]+)", usage)}
    assert len(flags) > 20
    assert flags - {"help"} - SandboxOptions.__annotations__.keys() == set(), (
        "run go generate ./internal/config"
    )


def test_host_paths_are_relative_to_the_present_folder(tmp_path, monkeypatch):
    assert sable.run("").ok  # the server starts in another folder
    for name in ("work/.env", "work/secret.pem", "data/in"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    with Sandbox(
        workspace=Path("work"), volumes=["data:/data"], hide="*.pem", no_audit=True, collect="*"
    ) as box:
        assert box.exec("cat .env secret.pem /data/in > out").files[0].content == b"data/in"
    assert (tmp_path / "work/out").read_text() == "data/in"
    assert sable.run("cat .env", language="bash", workspace="work", no_hide=True).stdout == "work/.env"
    with pytest.raises(sable.InvalidRequestError, match="empty"):
        Sandbox(workspace="")


def test_review_leaves_the_folder_to_the_command_line(tmp_path):
    (tmp_path / "old").write_text("old")
    with Sandbox(workspace=tmp_path, review=True) as box:
        assert box.exec("mv old new").ok
    assert os.listdir(tmp_path) == ["old"]
    subprocess.run(["sable", "changes", "apply", box.id], check=True)
    assert os.listdir(tmp_path) == ["new"]


def test_limits_can_be_raised():
    with Sandbox(
        memory="2g", timeout="1h", cpus=0.5, pids_limit=500, ulimit="nofile=99", backend="native"
    ) as box:
        assert box.info().limits["memory"] == "2g"
        assert box.exec("ulimit -n").stdout == "99\n"
    with pytest.raises(sable.InvalidRequestError, match="not a back end"):
        Sandbox(backend="nonsense")


def test_script_deps_needs_its_script():
    assert sable.run("", script_deps=True).ok
    with pytest.raises(sable.InvalidRequestError, match="needs the script"):
        Sandbox(script_deps=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"script_deps": True}, "`script_deps` needs .* with `pip`"),
        ({"no_audit": True, "audit_files": True}, "`no_audit` records nothing, so `audit_files`"),
        ({"backend": "native", "runtime": "runsc"}, "`runtime` is for the docker"),
        ({"unsafe_emulation": True}, "`unsafe_emulation` is for .* set `backend` to qemu"),
    ],
)
def test_options_that_clash_are_named_as_keywords(options, message):
    with pytest.raises(sable.InvalidRequestError, match=message):
        Sandbox(**options)


def test_a_template_from_a_config_file(tmp_path):
    (tmp_path / "sable.yaml").write_text("templates: {small: {limits: {memory: 64m}}}")
    with Sandbox(config=tmp_path / "sable.yaml", template="small") as box:
        assert box.info().limits["memory"] == "64m"


def test_a_secret_is_read_when_the_sandbox_is_made(monkeypatch):
    options = {"secret": "LATE_TOKEN@api.example", "allow_host": "api.example"}
    with pytest.raises(sable.InvalidRequestError, match="LATE_TOKEN"):
        Sandbox(**options)
    monkeypatch.setenv("LATE_TOKEN", "the-true-value")
    seen = sable.run("import os; print(os.environ['LATE_TOKEN'])", **options)
    assert seen.ok and seen.stdout.strip() and "the-true-value" not in seen.stdout


def test_a_failure_to_start_has_its_reason(tmp_path):
    (tmp_path / "file").touch()
    ran = python("import sable; sable.run('')", env={**os.environ, "SABLE_HOME": str(tmp_path / "file/home")})
    assert re.search(r"UnavailableError: .*file", ran.stderr.splitlines()[-1]), ran.stderr


def test_proxy_variables_are_ignored():
    env = {
        **os.environ,
        "http_proxy": "http://127.0.0.1:1",
        "all_proxy": "socks5://127.0.0.1:1",
        "no_proxy": "",
    }
    ran = python("import sable; print(sable.run('print(4)').stdout, end='')", env=env)
    assert (ran.stdout, ran.stderr) == ("4\n", "")


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_server_ends_with_python_though_a_fork_lives_on(ending):
    code = f"""
import os, sable, sys
box = sable.Sandbox()
ready, done = os.pipe()
if os.fork() == 0:
    os.write(done, box.exec("echo inherited").stdout.encode() + sable.run("print('own')").stdout.encode())
    sys.stdin.read()
    sys.exit()
print({SERVER_PID}, os.read(ready, 99).split(), box.exec("true").ok, flush=True)
{"os.kill(os.getpid(), 9)" if ending == "kill" else ""}
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        pid, rest = owner.stdout.readline().decode().split(" ", 1)
        assert rest == "[b'inherited', b'own'] True\n"
        assert owner.wait(60) == (-signal.SIGKILL if ending == "kill" else 0)
        until(lambda: not alive(pid), seconds=60 if ending == "kill" else 0)


def test_a_server_that_died_is_replaced():
    ran = python(f"""
import os, sable
box = sable.Sandbox()
os.kill({SERVER_PID}, 9)
os.waitid(os.P_PID, {SERVER_PID}, os.WEXITED | os.WNOWAIT)
try:
    box.exec("true")
except sable.SandboxLostError:
    box.close()
    print(sable.run("print('again')").stdout, end="")
""")
    assert ran.stdout == "again\n", ran.stderr


def test_calls_are_in_the_audit_log():
    result = sable.run("print('audited')")
    shown = subprocess.run(["sable", "audit", "show", result.id], capture_output=True, text=True, check=True)
    assert "print('audited')" in shown.stdout


def test_a_result_has_every_field_of_the_cli():
    code = "import os; os.write(1, b'\\xff'); os.write(2, b'\\xff'); open('f', 'w'); raise OSError"
    printed = subprocess.run(["sable", "run", "--json", "-c", code], capture_output=True, check=False).stdout
    result = sable.run(code)
    for field in json.loads(printed):
        assert getattr(result, field.replace("_base64", "_raw")) is not None
