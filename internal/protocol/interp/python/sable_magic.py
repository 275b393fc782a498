"""The notebook magics that models write."""

from __future__ import annotations

import os
import re
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, SimpleNamespace
from typing import Any, Callable

import sable_imports
import sable_notebook as notebook
import sable_shell
from sable_report import load


class UsageError(Exception):
    """A magic that does not exist here, or that failed."""

    __module__ = "builtins"


class Lines(list[str]):
    """The output of `x = !command`. As in IPython, s joins it with spaces and n with newlines."""

    s = property(" ".join)
    n = property("\n".join)


def _expand(text: str, frame: FrameType) -> str:
    """Fill in {expression} and $name where they start with a Python variable. The rest is for the shell."""
    names = {**frame.f_globals, **frame.f_locals}

    def fill(match: re.Match[str]) -> str:
        if match["doubled"]:
            return match[0][1:-1]
        if match["name"] in names and text.count("'", 0, match.start()) % 2 == 0:
            return str(names[match["name"]])
        if match["root"] in names:
            try:
                return str(eval(match["expression"], names))
            except Exception:
                pass
        return match[0]

    pattern = r"(?P<doubled>\{\{[^{}]*\}\})|\$(?P<name>\w+)|(?<!\$)\{(?P<expression>(?P<root>\w+)[^{}]*)\}"
    return re.sub(pattern, fill, text)


def _shell(command: str, output: int | None = None) -> int:
    # The pip on PATH may be missing, or belong to another Python.
    command = re.sub(r"^pip3?(?=\s|$)", lambda _: f"{shlex.quote(sys.executable)} -m pip", command)
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    status = os.waitstatus_to_exitcode(sable_shell.run([shell, "-c", command], output))
    vars(sys.modules["__main__"])["_exit_code"] = status
    sable_imports.refresh()
    return status


def _bang(command: str) -> None:
    _shell(command)


def _sx(command: str) -> Lines:
    with load("tempfile").TemporaryFile("w+", errors="replace") as output:
        _shell(command, output.fileno())
        output.seek(0)
        return Lines(output.read().splitlines())


def _pip(rest: str) -> None:
    # In `pip install numpy>=2` the shell would see a redirection.
    if status := _shell("pip " + re.sub(r"(?<!\S)[A-Za-z][\w.,\[\]-]*[<>][\w.,*<>=!]+", r"'\g<0>'", rest)):
        raise UsageError(f"pip exited with status {status}; its output says why")


def _cd(rest: str) -> None:
    os.chdir(os.path.expanduser(" ".join(shlex.split(rest)) or "~"))
    print(os.getcwd())


def _env(rest: str) -> object:
    if not rest:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
    if not value:
        return os.environ.get(name)
    os.environ[name] = value[0]
    return None


def _variables() -> list[str]:
    return sorted(name for name in vars(sys.modules["__main__"]) if not name.startswith("_"))


def _reset(rest: str) -> None:
    for name in _variables():
        delattr(sys.modules["__main__"], name)


def _run(rest: str) -> None:
    if not rest:
        raise UsageError("%run needs the name of a file")
    argv, sys.argv = sys.argv, shlex.split(rest)
    try:
        with open(sys.argv[0], "rb") as file:
            scope: dict[str, Any] = {"__name__": "__main__", "__file__": sys.argv[0]}
            exec(compile(file.read(), sys.argv[0], "exec", dont_inherit=True), scope)
    finally:
        sys.argv = argv
    vars(sys.modules["__main__"]).update({name: scope[name] for name in scope if not name.startswith("__")})


def _load_ext(rest: str) -> None:
    if rest != "autoreload":
        raise UsageError(f"IPython extensions such as {rest} are not available; import the library instead")


def _autoreload(rest: str) -> None:
    print("%autoreload has no effect here; use importlib.reload(module)", file=sys.stderr)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e9:.1f} ns"


@contextmanager
def _timed(rest: str = "") -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"CPU time: {_duration(cpu)}\nWall time: {_duration(wall)}")


def _time(code: str, frame: FrameType) -> object:
    body, last = notebook.split(code, "<timed>")
    with _timed():
        exec(body, frame.f_globals, frame.f_locals)
        return last and eval(last, frame.f_globals, frame.f_locals)


def _timeit(rest: str, frame: FrameType, body: str = "") -> None:
    options = {"n": 0, "r": 3}
    while option := re.match(r"-([nr])\s*(\d+)\s*", rest):
        options[option[1]], rest = int(option[2]), rest[option.end() :]
    code, setup = (body, rest) if body else (rest, "")
    timer = load("timeit").Timer(code, setup, globals={**frame.f_globals, **frame.f_locals})
    loops = options["n"] or timer.autorange()[0]
    best = min(timer.repeat(options["r"], loops)) / loops
    print(f"{_duration(best)} per loop (best of {options['r']} runs, {loops} loops each)")


@contextmanager
def _captured(rest: str) -> Iterator[None]:
    """Hide the cell's stdout and stderr, and keep them in the variable that rest names, if any."""
    files = {fd: load("tempfile").TemporaryFile("w+", errors="replace") for fd in (1, 2)}
    saved = {fd: os.dup(fd) for fd in files}
    try:
        for fd, file in files.items():
            os.dup2(file.fileno(), fd)
        yield
    finally:
        texts = []
        for fd, file in files.items():
            os.dup2(saved[fd], fd)
            os.close(saved[fd])
            with file:
                file.seek(0)
                texts.append(file.read())
        if rest.isidentifier():
            setattr(sys.modules["__main__"], rest, SimpleNamespace(stdout=texts[0], stderr=texts[1]))


def _script(shell: str, rest: str, body: str) -> None:
    with load("tempfile").NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(body)
        file.flush()
        if status := _shell(f"{shell} {shlex.quote(file.name)} {rest}"):
            raise UsageError(f"the {shell} script exited with status {status}")


def _writefile(rest: str, body: str) -> None:
    words = shlex.split(rest)
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError("%%writefile needs one file name, after -a to append")
    with open(os.path.expanduser(names[0]), "w" if names == words else "a", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")
    print(f"Writing {names[0]}")


_LINE: dict[str, Callable[[str], object]] = {
    "!": _bang,
    "sx": _sx,
    "pip": _pip,
    "cd": _cd,
    "pwd": lambda _: os.getcwd(),
    "env": _env,
    "set_env": _env,
    "who": lambda _: print(*_variables()),
    "reset": _reset,
    "run": _run,
    "load_ext": _load_ext,
    "reload_ext": _load_ext,
    "autoreload": _autoreload,
    "matplotlib": lambda _: None,  # figures are always inline
    "config": lambda _: None,
}
_COMMANDS = ("ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
_CELL: dict[str, Callable[[str, str], None]] = {
    "bash": lambda rest, body: _script("bash", rest, body),
    "sh": lambda rest, body: _script("sh", rest, body),
    "writefile": _writefile,
    "html": lambda _, body: notebook.display({"text/html": body}, raw=True),
    "markdown": lambda _, body: notebook.display({"text/markdown": body}, raw=True),
}
WRAPPERS = {"time": _timed, "capture": _captured}


def line(name: str, rest: str) -> object:
    frame = sys._getframe(1)
    if name in ("time", "timeit"):
        return (_time if name == "time" else _timeit)(rest, frame)
    if name in _COMMANDS:
        name, rest = "!", f"{name} {rest}"
    if name.startswith("%"):
        raise UsageError(f"%{name} must be the first line of its cell")
    if name not in _LINE:
        known = ", %".join(sorted({*_LINE, *_COMMANDS, "time", "timeit"} - {"!"}))
        raise UsageError(f"%{name} is not available; use Python, !command, or one of %{known}")
    return _LINE[name](_expand(rest, frame))


def cell(name: str, rest: str, body: str) -> None:
    frame = sys._getframe(1)
    if name == "timeit":
        return _timeit(rest, frame, body)
    if name not in _CELL:
        known = ", %%".join(sorted({*_CELL, *WRAPPERS, "timeit"}))
        raise UsageError(f"%%{name} is not available; use Python, !command, or one of %%{known}")
    return _CELL[name](_expand(rest, frame), body)
