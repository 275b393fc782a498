"""Each test that takes `mode` runs against a private server and against a shared one, both real."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

import sable

# Not strict, so that the tests also run where no cgroup is delegated.
CONFIG = """
templates:
  default: {strict: false}
  small: {strict: false, limits: {memory: 64m}}
  machine: {strict: false, writable_root: true}
tenants:
  main: {templates: [default, small, machine]}
  single: {templates: [default], max_sandboxes: 1}
"""


def need(ok, what):
    if not ok:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options
    )


class Shared:
    def __init__(self, folder, *arguments):
        self.env = {**os.environ, "SABLE_HOME": str(folder / "home")}
        self.env.pop("SABLE_URL", None)
        (folder / "sable.yaml").write_text(CONFIG)
        self.log = folder / "log"
        with self.log.open("w") as log:
            command = ["sable", "serve", "--config", folder / "sable.yaml", *arguments]
            self.process = subprocess.Popen(command, env=self.env, stderr=log)
        self.url = until(self._address)

    def _address(self):
        log = self.log.read_text()
        assert self.process.poll() is None, log
        found = re.search(r'listening.*?((?:https?|unix):[^\s"]+)', log)
        return found and found[1]

    def key(self, tenant):
        command = ["sable", "key", "create", "--tenant", tenant]
        return subprocess.run(
            command, env=self.env, check=True, capture_output=True, text=True
        ).stdout.strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    need(shutil.which("sable"), "sable on the PATH; install the package, or add bin after `make build`")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SABLE_URL", "SABLE_API_KEY", "SABLE_CONFIG", "SABLE_GUEST"):
            patch.delenv(name, raising=False)
        patch.setenv("SABLE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def server(environment, tmp_path_factory):
    with Shared(tmp_path_factory.mktemp("server"), "--listen", "127.0.0.1:0") as shared:
        shared.main_key = shared.key("main")
        yield shared


@pytest.fixture
def remote(server, monkeypatch):
    monkeypatch.setenv("SABLE_URL", server.url)
    monkeypatch.setenv("SABLE_API_KEY", server.main_key)
    return server


@pytest.fixture(params=["private", "shared"])
def mode(request):
    if request.param == "shared":
        request.getfixturevalue("remote")
    return request.param


@pytest.fixture
def box(mode):
    with sable.Sandbox() as sandbox:
        yield sandbox
