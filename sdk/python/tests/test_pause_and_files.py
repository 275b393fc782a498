import asyncio

import pytest

import sable


def test_pause_resume_and_usage(box):
    box.run_code("kept = b'x' * (48 << 20)")
    before = box.info()
    paused = box.pause()
    assert (before.state, paused.state, paused.expires_at) == ("running", "paused", before.expires_at)
    with pytest.raises(sable.InvalidRequestError, match="resume") as refused:
        box.exec("true")
    assert (refused.value.code, refused.value.status) == ("sandbox_paused", 400)
    usage = box.usage()
    assert usage.memory_bytes >= 48 << 20 and usage.cpu_ms > 0
    assert box.resume().state == "running"
    assert box.run_code("len(kept) >> 20").text == "48"


def test_set_network():
    with sable.Sandbox(allow_hosts=["*.a.test", "b.test"]) as box:
        assert box.set_network(allow_hosts="c.a.test").allow_hosts == ["c.a.test"]
        with pytest.raises(sable.SableError, match="c.test") as refused:
            box.set_network(allow_hosts=["c.test"])
        assert refused.value.code == "exceeds_template"
        box.set_network(allow_hosts=[])
        assert box.info().allow_hosts == []


def test_stat_mkdir_move_and_walk(box):
    box.files.mkdir("a/b")
    box.files.mkdir("a/b", exist_ok=True)
    with pytest.raises(sable.SableError) as refused:
        box.files.mkdir("a/b")
    assert refused.value.status == 409
    box.files.write("f", "hello", mode=0o600)
    box.files.move("f", "a/b/c/g")
    entry = box.files.stat("a/b/c/g")
    assert (entry.name, entry.type, entry.size, entry.mode, entry.owner) == ("g", "file", 5, "0600", "user")
    assert [e.name for e in box.files.walk()] == ["a", "a/b", "a/b/c", "a/b/c/g"]
    assert [e.name for e in box.files.walk("a", depth=2)] == ["b", "b/c"]
    with pytest.raises(FileNotFoundError):
        box.files.stat("f")
    with pytest.raises(sable.InvalidRequestError, match="depth"):
        box.files.walk(depth=0)


def test_errors_have_codes_and_name_keywords(box):
    box.files.write("full/f", "")
    box.files.mkdir("empty")
    with pytest.raises(IsADirectoryError):
        box.files.read("full")
    with pytest.raises(NotADirectoryError):
        box.files.write("full/f/g", "")
    with pytest.raises(sable.InvalidRequestError) as refused:
        box.files.move("empty", "full")
    assert refused.value.code == "directory_not_empty"
    assert box.exec(["./empty"]).cause == "not_executed"
    with pytest.raises(sable.InvalidRequestError, match="give `memory` 16m") as refused:
        sable.run("1", memory="1m")
    assert refused.value.option == "limits.memory"


def test_watch(box):
    with pytest.raises(FileNotFoundError), box.files.watch("missing"):
        pytest.fail("a missing folder is watched")
    box.files.mkdir("d")
    with box.files.watch(recursive=True) as changes:
        box.files.write("d/f", "hello")
        change = next(changes)
        assert (change.path, change.change, change.entry.size) == ("d/f", "created", 5)
        box.close()
        with pytest.raises(sable.SandboxLostError):
            list(changes)


def test_the_same_calls_async(mode):
    async def main():
        async with sable.AsyncSandbox() as box:
            async with box.files.watch() as changes:
                await box.files.mkdir("d")
                await box.files.move("d", "e")
                seen = []
                async for change in changes:
                    seen.append((change.change, change.path))
                    if change.path == "e":
                        break
            assert seen == [("created", "d"), ("renamed", "d"), ("created", "e")]
            assert (await box.pause()).state == "paused"
            assert await box.files.walk() == [await box.files.stat("e")]
            assert (await box.usage()).disk_bytes >= 0
            assert (await box.resume()).state == "running"

    asyncio.run(main())
