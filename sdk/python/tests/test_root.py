"""A writable root, and the user of a sandbox and of a call."""

from pathlib import Path

import anyio
import pytest

import sable


def test_each_call_may_name_its_user(mode: str, tmp_path: Path) -> None:
    with sable.Sandbox(template="machine") if mode == "shared" else sable.Sandbox(writable_root=True) as box:
        info = box.info()
        assert (info.writable_root, info.user, info.workdir) == (True, "user", "/workspace")
        assert box.exec("echo $USER").stdout == "user\n"
        assert box.start("echo $USER", user=0).wait().stdout == "root\n"
        assert box.run_code("import os; os.environ['HOME']", user="root").text == "'/root'"

        box.files.mkdir("/root/a", user="root")
        box.files.write("/root/a/b", "text", user="root")
        box.files.move("/root/a/b", "/root/c", user="root")
        box.files.download("/root/c", tmp_path, user="root")
        box.files.upload(tmp_path / "c", "/root/a/d", user="root")
        box.files.remove("/root/c", user="root")
        assert [entry.name for entry in box.files.walk("/root/a", user="root")] == ["d"]
        assert box.files.stat("/root/a/d", user="root").owner == "root"
        assert box.files.read("/root/a/d", user="root") == "text"


def test_a_user_implies_a_writable_root_on_a_private_server() -> None:
    assert sable.run("mkdir /new && echo $USER", language="bash", user="root").stdout == "root\n"

    async def main() -> None:
        async with sable.AsyncSandbox(user="root") as box:
            assert (await box.info()).writable_root
            assert (await box.exec("echo $USER", user="user")).stdout == "user\n"

    anyio.run(main)
    with pytest.raises(sable.InvalidRequestError, match="`writable_root`"):
        sable.Sandbox(user="root", writable_root=False)


@pytest.mark.usefixtures("remote")
def test_a_shared_server_gives_no_root_that_its_template_lacks() -> None:
    with pytest.raises(sable.SableError, match="`writable_root`"):
        sable.Sandbox(user="root")
    with sable.Sandbox(template="machine", writable_root=False) as box:
        assert not box.info().writable_root
