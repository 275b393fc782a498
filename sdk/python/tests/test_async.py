import asyncio
import inspect

import pytest

import sable
from sable import AsyncSandbox


@pytest.mark.parametrize("name", ["Sandbox", "Files", "Process"])
def test_each_method_has_an_async_twin(name):
    blocking, twin = getattr(sable, name), getattr(sable, "Async" + name)
    methods = [n for n in dir(blocking) if n[0] != "_" and callable(getattr(blocking, n))]
    assert len(methods) > 3
    for method in methods:
        ours, theirs = getattr(blocking, method), getattr(twin, method)
        assert inspect.iscoroutinefunction(theirs) == (method != "watch")  # which is for `async with`
        assert inspect.signature(ours) == inspect.signature(theirs)


def test_calls_files_and_processes(mode, tmp_path):
    seen = []

    async def note(text):
        await asyncio.sleep(0)
        seen.append(text)

    async def main():
        async with AsyncSandbox(memory="256m") as box:
            (tmp_path / "in").write_text("hello")
            await box.files.upload(tmp_path / "in")
            await box.run_code("print(open('in').read())", on_stdout=note)
            await box.files.download("in", tmp_path / "out")
            assert "".join(seen) == "hello\n" and (tmp_path / "out").read_text() == "hello"
            results = await asyncio.gather(*(box.exec(f"echo {n}") for n in range(8)))
            assert [r.stdout for r in results] == [f"{n}\n" for n in range(8)]
            process = await box.start("cat", stdin="fed")
            assert (await process.wait()).stdout == "fed"
            with pytest.raises(FileNotFoundError):
                await box.files.read("missing")
        assert await AsyncSandbox.list() == []
        assert (await sable.run_async("print(2 + 2)")).stdout == "4\n"

    asyncio.run(main())
    with pytest.raises(TypeError, match="run_async"):
        sable.run("print(1)", on_stdout=note)


def test_a_cancel_interrupts_the_cell_and_leaves_no_sandbox(mode):
    async def spin(box):
        started = asyncio.Event()
        code = "x = 1\nprint(x, flush=True)\nwhile True: pass"
        task = asyncio.ensure_future(box.run_code(code, timeout="5m", on_stdout=lambda _: started.set()))
        await started.wait()
        return task

    async def main():
        async with AsyncSandbox() as box:
            (await spin(box)).cancel()
            assert (await box.run_code("x")).text == "1"
            asyncio.current_task().cancel()
            await box.exec("sleep 20")

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert sable.Sandbox.list() == []


def test_a_refusal_of_a_large_body_keeps_its_cause(mode, tmp_path):
    large = b"x" * (17 << 20)
    (tmp_path / "large").write_bytes(large)
    calls = [
        ("too_large", lambda box: box.exec("cat", stdin=large)),
        ("too_large", lambda box: box.run_code("1", files={"a": large})),
        ("permission_denied", lambda box: box.files.write("/usr/large", large)),
        ("permission_denied", lambda box: box.files.upload(tmp_path / "large", "/usr" + "/name" * 242)),
    ]

    async def main():
        async with AsyncSandbox() as box:
            blocking = sable.Sandbox.connect(box.id)
            for code, call in calls:
                with pytest.raises(sable.SableError) as awaited:
                    await call(box)
                with pytest.raises(sable.SableError) as blocked:
                    call(blocking)
                assert (awaited.value.code, blocked.value.code) == (code, code), awaited.value
            assert (await box.exec("true")).ok

    asyncio.run(main())


def test_a_sandbox_outlives_an_event_loop(mode):
    async def make():
        return await AsyncSandbox()

    with pytest.raises(AttributeError, match="async with"):
        asyncio.run(AsyncSandbox().exec("true"))
    box = asyncio.run(make())
    assert asyncio.run(box.exec("true")).ok
    asyncio.run(asyncio.run(AsyncSandbox.connect(box.id)).close())
    asyncio.run(box.close())
    assert sable.Sandbox.list() == []
