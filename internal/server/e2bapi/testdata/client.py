"""Drives a server with E2B's Python SDKs. Each case is written once, and runs on the sync or the async one.

usage: client.py sync|async [CASE...]
"""

import asyncio
import base64
import contextlib
import datetime
import inspect
import io
import json
import os
import sys
import time
import traceback
import uuid

import e2b
import e2b_code_interpreter
import httpx

ASYNC = sys.argv[1] == "async"
BY_NAME = "E2B_API_URL" not in os.environ
Sandbox = e2b.AsyncSandbox if ASYNC else e2b.Sandbox
Interpreter = e2b_code_interpreter.AsyncSandbox if ASYNC else e2b_code_interpreter.Sandbox


async def do(value):
    return await value if inspect.isawaitable(value) else value


def same(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), f"{error!r} lacks {words!r}"
    else:
        raise AssertionError(f"no {kind.__name__}")


async def until(what, holds):
    deadline = time.monotonic() + 60
    while not await do(holds()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def made(kind=Sandbox, **options):
    box = await do(kind.create(**options))
    try:
        yield box
    finally:
        await do(box.kill())


async def shell(box, line, **options):
    return (await do(box.commands.run(line, **options))).stdout


async def seconds_left(box):
    return ((await do(box.get_info())).end_at - datetime.datetime.now(datetime.timezone.utc)).total_seconds()


async def case_lifecycle():
    metadata = {"a b": "c&d=%2B+é", "run": uuid.uuid4().hex}
    async with made(metadata=metadata, envs={"WHO": "me"}, timeout=1000) as box:
        info = await do(box.get_info())
        same((info.sandbox_id, info.template_id, info.metadata), (box.sandbox_id, "base", metadata))
        same((info.state, info.memory_mb, info.cpu_count), ("running", 512, 1))
        assert 900 < await seconds_left(box) <= 1000
        await do(box.set_timeout(500))
        again = await do(Sandbox.connect(box.sandbox_id, timeout=100))
        assert 400 < await seconds_left(box) <= 500, "connecting only extends"
        same(
            await shell(again, "echo $WHO $E2B_SANDBOX_ID $USER; pwd"),
            f"me {box.sandbox_id} user\n/home/user\n",
        )

        await do(box.files.write("big", b"x" * (3 << 20)))
        last = (await do(box.get_metrics()))[-1]
        same((last.mem_total, last.disk_total), (512 << 20, 256 << 20))
        assert 3 << 20 <= last.disk_used < 16 << 20 and last.mem_used > 0 and 0 <= last.cpu_used_pct <= 100, (
            last
        )
        same(await do(box.get_metrics(end=info.started_at - datetime.timedelta(minutes=1))), [])

        async with made(metadata=metadata) as second:
            pages, ids = Sandbox.list(query=e2b.SandboxQuery(metadata=metadata), limit=1), []
            while pages.has_next:
                ids.append([found.sandbox_id for found in await do(pages.next_items())])
            same(ids, [[second.sandbox_id], [box.sandbox_id]])

        job = await do(box.commands.run("sleep 600", background=True))
        same((await do(box.is_running()), await do(box.kill())), (True, True))
        with raises(e2b.SandboxNotRunningException):
            await do(job.wait())
        same((await do(box.is_running()), await do(box.kill())), (False, False))
        with raises(e2b.SandboxNotRunningException):
            await shell(box, "true")
        with raises(e2b.SandboxNotFoundException):
            await do(Sandbox.connect(box.sandbox_id))


async def case_pause():
    metadata = {"run": uuid.uuid4().hex}
    async with made(Interpreter, metadata=metadata) as box:
        await do(box.run_code("kept = 41"))
        job = await do(box.commands.run("cat", background=True, stdin=True, timeout=0))
        same((await do(box.pause()), await do(box.pause())), (True, False))
        same(((await do(box.get_info())).state, await do(box.is_running())), ("paused", False))
        for state, count in (e2b.SandboxState.PAUSED, 1), (e2b.SandboxState.RUNNING, 0):
            query = e2b.SandboxQuery(metadata=metadata, state=[state])
            same(len(await do(Sandbox.list(query=query).next_items())), count)
        with raises(e2b.SandboxNotRunningException):
            await do(box.files.read("/etc/hostname"))
        await do(box.connect())
        same((await do(box.run_code("kept + 1"))).text, "42")
        await do(box.commands.send_stdin(job.pid, "still here"))
        await do(box.commands.close_stdin(job.pid))
        same((await do(job.wait())).stdout, "still here")


async def case_commands():
    async with made() as box:
        out, err = [], []
        line = "echo é$X; pwd; echo oops >&2; cat"
        await shell(box, line, envs={"X": "1"}, cwd="/tmp", on_stdout=out.append, on_stderr=err.append)
        same(("".join(out), "".join(err)), ("é1\n/tmp\n", "oops\n"))
        same(await shell(box, "head -c 3000000 /dev/zero | tr '\\0' x"), "x" * 3_000_000)
        with raises(e2b.CommandExitException, "code 3"):
            await shell(box, "exit 3")
        with raises(e2b.InvalidArgumentException, "working directory"):
            await shell(box, "true", cwd="/missing")
        with raises(e2b.TimeoutException):
            await shell(box, "sleep 600", timeout=0.2)

        async def none_runs():
            return not await do(box.commands.list())

        await until("the timeout to end the command", none_runs)

        job = await do(box.commands.run("echo $$ >pid; sort", background=True, stdin=True))
        same([p.args[-1] for p in await do(box.commands.list()) if p.pid == job.pid], ["echo $$ >pid; sort"])
        await do(job.disconnect())
        job = await do(box.commands.connect(job.pid))
        await do(box.commands.send_stdin(job.pid, "c\n"))
        if ASYNC:
            feed = box.commands.stream_input(job.pid)
            await feed.send("b\n")
            await feed.send(b"a\n")
            await feed.close()
        else:
            box.commands.stream_input(job.pid, ["b\n", b"a\n"])
        await do(box.commands.close_stdin(job.pid))
        same((await do(job.wait())).stdout, "a\nb\nc\n")
        same(await do(box.files.read("pid")), f"{job.pid}\n")

        job = await do(box.commands.run("sleep 600", background=True))
        with raises(e2b.InvalidArgumentException, "stdin is closed"):
            await do(box.commands.send_stdin(job.pid, "x"))
        same((await do(job.kill()), await do(job.kill())), (True, False))
        with raises(e2b.CommandExitException, "code -1"):
            await do(job.wait())


async def case_terminal():
    async with made() as box:
        seen = []
        callback = {"on_data": seen.append} if ASYNC else {}
        first = await do(box.pty.create(e2b.PtySize(rows=24, cols=80), envs={"X": "marked"}, **callback))
        await do(first.disconnect())
        terminal = await do(box.pty.connect(first.pid, **callback))
        # As it prompts, readline sets the size that it has just read, which could undo a resize.
        line = b"touch begun; until [ -e sized ]; do sleep .01; done; echo $X $(stty size); exit\n"
        await do(box.pty.send_stdin(terminal.pid, line))
        await do(box.commands.run("until [ -e begun ]; do sleep .01; done"))
        await do(box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=111)))
        await do(box.files.write("sized", ""))
        await (terminal.wait() if ASYNC else do(terminal.wait(on_pty=seen.append)))
        assert b"marked 30 111\r\n" in b"".join(seen), seen
        other = await do(box.pty.create(e2b.PtySize(rows=24, cols=80), **callback))
        same((await do(box.pty.kill(other.pid)), await do(box.pty.kill(other.pid))), (True, False))


async def case_files():
    async with made() as box:
        files, every_byte = box.files, bytes(range(256)) * 4096
        written = await do(files.write("a/b/é.txt", "text"))
        same((written.name, written.path), ("é.txt", "/home/user/a/b/é.txt"))
        same(await do(files.read("~/a/b/é.txt")), "text")
        for options in {}, {"gzip": True}, {"use_octet_stream": True}:
            await do(files.write("/tmp/bytes", io.BytesIO(every_byte), **options))
            assert await do(files.read("/tmp/bytes", format="bytes")) == every_byte, options
            await do(files.remove("/tmp/bytes"))
        await do(
            files.write_files([{"path": "a/one", "data": "1"}, {"path": "/home/user/a/two", "data": b""}])
        )
        chunks = await do(files.read("a/one", format="stream"))
        same(b"".join([chunk async for chunk in chunks] if ASYNC else chunks), b"1")
        same((await do(files.make_dir("a/c/d")), await do(files.make_dir("a/c/d"))), (True, False))
        same((await do(files.rename("a/one", "a/e/moved"))).path, "/home/user/a/e/moved")
        same([e.name for e in await do(files.list("a"))], ["b", "c", "e", "two"])
        same(
            [e.name for e in await do(files.list("a", depth=2))],
            ["b", "é.txt", "c", "d", "e", "moved", "two"],
        )
        info = await do(files.get_info("a/b/é.txt"))
        same((info.size, info.mode, info.permissions, info.owner), (4, 0o644, "-rw-r--r--", "user"))
        same(info.type, e2b.FileType.FILE)
        await shell(box, "ln -s b a/link")
        link = await do(files.get_info("a/link"))
        same((link.type, link.symlink_target), (e2b.FileType.SYMLINK, "/home/user/a/b"))
        same(await do(files.exists("a")), True)
        await do(files.remove("a"))
        await do(files.remove("a"))
        same(await do(files.exists("a")), False)
        for call in files.read, files.list, files.get_info:
            with raises(e2b.FileNotFoundException):
                await do(call("a"))
        with raises(e2b.InvalidArgumentException, "directory"):
            await do(files.read("/tmp"))

        with httpx.Client() as http:
            reply = http.post(
                box.upload_url("up load", use_signature_expiration=600), files={"file": b"signed"}
            )
            same(reply.json()[0]["path"], "/home/user/up load")
            same(http.get(box.download_url("up load")).text, "signed")
            same(http.get(box.download_url("up load", use_signature_expiration=-60)).status_code, 401)


async def case_users():
    async with made() as box:
        who = "echo $(id -un) $USER $LOGNAME $PWD"
        same(await shell(box, who, user="root"), "root root root /root\n")
        with raises(e2b.AuthenticationException, "no user"):
            await shell(box, who, user="ann")
        account = "echo ann:x:1234:1234::/srv/ann:/bin/sh >>/etc/passwd; echo staff2:x:1234: >>/etc/group"
        await shell(box, f"sudo sh -c '{account}'")
        same((await do(box.files.write("notes/a", "", user="ann"))).path, "/srv/ann/notes/a")
        same(await shell(box, who, user="ann"), "ann ann ann /srv/ann\n")
        await do(box.files.write("/opt/made/file", "text"))
        await do(box.files.write("closed", "root's", user="root"))
        same(await do(box.files.read("/root/closed")), "root's")
        entries = [await do(box.files.get_info(p)) for p in ("/opt/made", "/root/closed", "/srv/ann/notes/a")]
        same([f"{e.owner}:{e.group}" for e in entries], ["user:user", "root:root", "ann:staff2"])
        same((await do(box.files.rename("/opt/made/file", "/tmp/file"))).owner, "user")
        with raises(e2b.CommandExitException, "denied"):
            await shell(box, "cat /root/closed")


async def build():
    """It needs the image e2bdev/base, so it runs only when it is named."""
    Template, lines = e2b.AsyncTemplate if ASYNC else e2b.Template, []
    context = os.path.join(os.path.dirname(__file__), "context")
    recipe = Template(file_context_path=context).from_dockerfile(os.path.join(context, "Dockerfile"))
    serve = "perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => 8123, Listen => 1); sleep'"
    recipe = recipe.set_start_cmd(f"echo $WORD $PWD >/tmp/started; {serve}", e2b.wait_for_port(8123))
    same(await do(Template.exists("site")), False)
    first = await do(Template.build(recipe, "site", memory_mb=256, on_build_logs=lines.append))
    assert any("Adding system user" in line.message for line in lines), lines
    same((await do(Template.exists("site")), await do(Template.exists("base"))), (True, True))
    async with made(template="site") as box:
        same(
            await shell(box, "whoami; pwd; cat /etc/made /tmp/started copy; ls; echo $WORD"),
            "dev\n/srv/site\nbuilt by root in / with /opt/own\nbuilt /srv/site\nhello\ncopy\ndeep\n\n",
        )
        await shell(box, "test -e /etc/by-sudo && : </dev/tcp/127.0.0.1/8123")
        same(await shell(box, "touch /usr/local/bin/own /code/own; pwd", user="user"), "/srv/site\n")
        entry, info = await do(box.files.get_info("/etc/greeting")), await do(box.get_info())
        same((entry.owner, entry.mode), ("service", 0o600))
        same((info.template_id, info.memory_mb), (first.template_id, 256))

    same((await do(Template.assign_tags("site", ["v1", "old"]))).build_id, first.build_id)
    second = await do(Template.build(Template().from_template("site:v1").run_cmd("echo $WORD >more"), "site"))
    await do(Template.remove_tags("site", "old"))
    tags = {tag.tag: tag.build_id for tag in await do(Template.get_tags("site"))}
    same(tags, {"default": second.build_id, "v1": first.build_id})
    async with made(template="sync/site") as box:
        same(await shell(box, "cat more /tmp/started"), "built\nbuilt /srv/site\n")
    pages, builds = Template.list_builds("site", limit=1), []
    while pages.has_next:
        builds += [(b.build_id, b.tags) for b in await do(pages.next_items())]
    same(builds, [(second.build_id, ["default"]), (first.build_id, ["v1"])])
    (listed,) = await do(Template.list().next_items())
    same((listed.names, listed.spawn_count, listed.build_count), (["sync/site"], 2, 2))
    same((await do(Template.get_info(first.template_id))).default_build.build_id, second.build_id)
    same((await do(Template.delete("site")), await do(Template.delete("site"))), (True, False))
    with raises(e2b.TemplateNotFoundException):
        await do(Template.get_info("site"))


async def case_metadata():
    async with made() as box:
        same((await do(box.files.write("file", "", metadata={"by": "me"}))).metadata, {"by": "me"})
        same([entry.metadata for entry in await do(box.files.list("."))], [{"by": "me"}])


async def case_watch():
    async with made() as box:
        await do(box.files.make_dir("w"))
        events = []
        callback = {"on_event": events.append} if ASYNC else {}
        watch = await do(box.files.watch_dir("w", recursive=True, include_entry=True, **callback))

        async def expect(name, kind):
            def found():
                events.extend([] if ASYNC else watch.get_new_events())
                return next((e for e in events if (e.name, e.type.value) == (name, kind)), None)

            if ASYNC:  # its events come on a stream, which a task of the SDK's reads
                await until(f"{kind} of {name}", found)
            event = found()
            assert event, f"no {kind} of {name} in {events}"
            return event

        await do(box.files.write("w/deep/file", "12345"))
        same((await expect("deep/file", "write")).entry.size, 5)
        await shell(box, "cd w/deep; chmod 600 file; mv file other; rm other")
        for name, kind in ("file", "chmod"), ("file", "rename"), ("other", "create"), ("other", "remove"):
            await expect("deep/" + name, kind)
        same({e.name for e in events}, {"deep", "deep/file", "deep/other"})
        await do(watch.stop())
        with raises(e2b.FileNotFoundException):
            await do(box.files.watch_dir("missing", **callback))


async def case_code():
    async with made(Interpreter, envs={"A": "sandbox"}) as box:

        async def run(code, **options):
            return await do(box.run_code(code, **options))

        out = []
        first = await run(
            "import os, sys; x = 20; print('é', '\\x85😀'); print(2, file=sys.stderr)", on_stdout=out.append
        )
        same(("".join(first.logs.stdout), "".join(first.logs.stderr)), ("é \x85😀\n", "2\n"))
        same("".join(message.line for message in out), "é \x85😀\n")
        second = await run("os.getcwd()")
        same((second.text, first.execution_count, second.execution_count), ("/home/user", 1, 2))
        same((await run("os.environ['A']", envs={"A": "cell"})).text, "cell")
        same((await run("os.environ['A']")).text, "sandbox")
        error = (await run("1 / 0")).error
        same(
            (error.name, error.value, "1 / 0" in error.traceback),
            ("ZeroDivisionError", "division by zero", True),
        )
        with raises(e2b.TimeoutException):
            await run("while True: pass", timeout=0.3)
        same((await run("{'x': x}")).results[0].json, {"x": 20})
        same((await run("echo $A", language="bash", envs={"A": "b"})).logs.stdout, ["b\n"])
        same((await run("exit 3", language="bash")).error.value, "exit status 3")

        context = await do(box.create_code_context(cwd="/tmp"))
        same((await run("x", context=context)).error.name, "NameError")
        same((await run("import os; y = 1; os.getcwd()", context=context)).text, "/tmp")
        await do(box.restart_code_context(context))
        same((await run("y", context=context)).error.name, "NameError")
        listed = await do(box.list_code_contexts())
        same(
            ([c.language for c in listed], listed[-1].id),
            (["python", "javascript", "bash", "python"], context.id),
        )
        await do(box.remove_code_context(context))
        with raises(e2b.NotFoundException):
            await run("1", context=context)
        same((await run("os._exit(9)")).error.value, "exit status 9")
        same((await run("x")).error.name, "NameError")


async def case_rich_results():
    async with made(Interpreter) as box:
        code = """
import matplotlib.pyplot as plt, pandas
from IPython.display import Markdown
plt.plot([1, 2]); plt.show()
display(Markdown("*hi*"))
pandas.DataFrame({"n": [1.5, None], "s": ["a", "b"]})"""
        shown = []
        figure, note, table = (await do(box.run_code(code, on_result=shown.append))).results
        same((base64.b64decode(figure.png)[:4], note.markdown), (b"\x89PNG", "*hi*"))
        same(("<table" in table.html, table.data), (True, {"n": [1.5, None], "s": ["a", "b"]}))
        same([result.is_main_result for result in shown], [False, False, True])
        same((figure.chart.type, figure.chart.elements[0].points), ("line", [(0, 1), (1, 2)]))
        if ASYNC:  # both read a chart alike
            return

        code = """
import datetime
figure, (a, b, c, d, e) = plt.subplots(5); figure.suptitle("all")
a.plot([datetime.date(2020, 1, day) for day in (1, 2, 3)], [1, float("nan"), 3], label="sales")
a.set(title="days", ylabel="Mass (kg)")
b.scatter(["p", "q"], [3, 4])
pandas.DataFrame({"old": [1, 2], "new": [3, 4]}, index=["x", "y"]).plot.barh(ax=c)
d.pie([1, 3], labels=["few", "many"])
e.boxplot([1, 2, 3]);"""
        whole = (await do(box.run_code(code))).results[0].chart
        line, dots, bars, pie, boxes = whole.elements
        same((whole.title, line.title, line.y_unit, line.x_scale), ("all", "days", "kg", "datetime"))
        same(line.elements[0].label, "sales")
        same([(x[:10], y) for x, y in line.elements[0].points], [("2020-01-01", 1), ("2020-01-03", 3)])
        same((dots.type, dots.elements[0].points), ("scatter", [("p", 3), ("q", 4)]))
        same(dots.x_tick_labels, ["p", "q"])
        same([f"{b.group} {b.label} {b.value:g}" for b in bars.elements][1:3], ["old y 2", "new x 3"])
        same([(part.label, part.angle) for part in pie.elements], [("few", 90), ("many", 270)])
        same((boxes.type, boxes.elements), ("unknown", []))


async def case_ports():
    async with made() as box:
        await do(box.files.write("page", "served"))
        host, headers = box.get_host(8123), {}
        if BY_NAME:
            url, headers["E2B-Traffic-Access-Token"] = f"https://{host}/page", box.traffic_access_token
        else:  # as a client that resolves the names beneath localhost would
            url, headers["Host"] = "http://127.0.0.1:" + host.split(":")[1] + "/page", host
        with httpx.Client(headers=headers) as http:
            assert "port is not open" in json.loads(http.get(url).text)["message"]
            await do(box.commands.run("python3 -m http.server 8123 --bind 127.0.0.1", background=True))
            await until("the page", lambda: http.get(url).text == "served")


async def case_refusals():
    with raises(e2b.AuthenticationException):
        await do(Sandbox.create(api_key="e2b_" + "0" * 60))
    with raises(e2b.SandboxException, "no such template"):
        await do(Sandbox.create("missing"))
    with raises(e2b.SandboxException, "volumeMounts"):
        await do(Sandbox.create(volume_mounts={"/data": "volume"}))
    with raises(Exception, "does not support volumes"):
        await do((e2b.AsyncVolume if ASYNC else e2b.Volume).create("volume"))
    async with made(Interpreter) as box:
        for words, call in {
            "snapshots": box.create_snapshot,
            "snapshots or forks": box.fork,
            "that language": lambda: box.run_code("1", language="r"),
        }.items():
            with raises(e2b.SandboxException, "Sable does not support " + words):
                await do(call())


async def case_network():
    """It only reads the rules back, since a connection under this template would leave the machine."""
    box = await do(Sandbox.create("open", allow_internet_access=False))

    async def rules():
        info = await do(box.get_info())
        return info.allow_internet_access, info.network["allow_out"], info.network["deny_out"]

    try:
        same(await rules(), (False, [], [e2b.ALL_TRAFFIC]))
        some = ["*.allowed.test", "192.0.2.1"]
        for update, want in [
            ({}, (True, [], [])),
            ({"allow_out": some, "deny_out": [e2b.ALL_TRAFFIC]}, (False, some, [e2b.ALL_TRAFFIC])),
            ({"deny_out": ["192.0.2.0/24"]}, (True, [], ["192.0.2.0/24"])),
            ({"allow_internet_access": False}, (False, [], [e2b.ALL_TRAFFIC])),
            ({"allow_out": [e2b.ALL_TRAFFIC]}, (True, [], [])),
        ]:
            await do(box.update_network(update))
            same(await rules(), want)
        with raises(e2b.SandboxException, "more than the template allows"):
            await do(box.update_network({"allow_out": ["10.0.0.0/8"]}))
    finally:
        await do(box.kill())


async def main():
    failed = False
    for name in sys.argv[2:] or [name[5:] for name in globals() if name.startswith("case_")]:
        try:
            await (build if name == "build" else globals()["case_" + name])()
            print("ok", name, flush=True)
        except Exception:
            failed = True
            print("FAILED", name, traceback.format_exc(), flush=True)
    sys.exit("failed" if failed else print("done"))


asyncio.run(main())
