"""What a user's type checker sees."""

import subprocess
import sys

PROGRAM = """
from typing_extensions import assert_type
import sable

box = sable.Sandbox(memory="256m", allow_host=["pypi.org"])
assert_type(box.run_code("1", timeout=5, on_stdout=print), sable.Result)
assert_type(box.files.read("a", user="root"), str)
assert_type(box.exec("id", user=0), sable.Result)
assert_type(box.start(["cat"]).poll(), sable.ProcessInfo)
assert_type(box.files.walk(depth=2), list[sable.Entry])
assert_type(box.usage(), sable.SandboxUsage)
with box.files.watch(recursive=True) as changes:
    assert_type(next(changes), sable.Change)
assert_type(box.call_tool("a", {}).is_error, bool)
assert_type(sable.run("1", cpus=2, writable_root=True), sable.Result)

async def main() -> None:
    async with sable.AsyncSandbox() as box:
        assert_type(await box.files.list(), list[sable.Entry])
        assert_type(await box.pause(), sable.SandboxInfo)
        async with box.files.watch() as stream:
            async for change in stream:
                assert_type(change, sable.Change)
        assert_type(await box.start("cat"), sable.AsyncProcess)
    assert_type(await sable.AsyncSandbox(), sable.AsyncSandbox)
    assert_type(await sable.run_async("1"), sable.Result)

# Strict mode reports each of these comments that hides no error.
sable.Sandbox(memroy="1g")  # type: ignore[call-arg]
sable.run("1", language="cobol")  # type: ignore[arg-type]
box.exec("ls", memory="1g")  # type: ignore[call-arg]
box.files.write("a", 1)  # type: ignore[arg-type]
"""


def test_types(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
