"""Builds a layer, inside the installer's sandbox: install.py FOLDER PATH_IN_LATER_SANDBOXES

The working directory has variables.json, settings.json, requirements.txt, constraints.txt, hook.py,
unhide.py and cutoff.py.
"""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import py_compile
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from datetime import datetime, timedelta, timezone
from importlib.machinery import PathFinder
from typing import Any, NoReturn

# The first release of pip that has each setting. An earlier one would ignore it.
SINCE = {
    "check-build-dependencies": (22, 1),
    "build-constraint": (25, 3),
    "only-final": (26, 0),
    "all-releases": (26, 0),
    "uploaded-prior-to": (22, 3),  # with cutoff.py
}
ADD_PIP = (
    "Add pip to the image, as with `apt-get install python3-pip`, `dnf install python3-pip` or "
    "`apk add py3-pip`"
)


def refuse(message: str, status: int = 78) -> NoReturn:
    """78 tells Sable that the message has the remedy, and 79 that pip is too old."""
    print(message, file=sys.stderr)
    sys.exit(status)


def find_pip(settings: list[tuple[str, str]]) -> str:
    """Return the folder that holds the interpreter's pip, or else a wheel of one."""
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin:
        return os.path.dirname(os.path.dirname(spec.origin))
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR")):
        for wheel in glob.glob(os.path.join(folder, "pip-*.whl")) if folder else []:
            return str(wheel)
    for name, _ in settings:
        if name in ("uploaded-prior-to", "require-hashes"):
            refuse(f"{sys.executable} has no pip, and to fetch one would break your {name}. {ADD_PIP}")
    print("this Python has no pip, so one is fetched from the index")
    why = "no index is configured"
    for index in (os.getenv("PIP_INDEX_URL", "") + " " + os.getenv("PIP_EXTRA_INDEX_URL", "")).split():
        try:
            return fetch_pip(index)
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
    refuse(f"{sys.executable} has no pip, and none could be fetched from the index ({why}). {ADD_PIP}")


def fetch_pip(index: str) -> str:
    """Download the newest release that supports this Python, and return its path."""
    import base64
    import hashlib
    import html
    import ssl
    from urllib import parse, request

    parts = parse.urlsplit(index.rstrip("/") + "/pip/")
    login, _, host = parts.netloc.rpartition("@")

    def get(url: str) -> tuple[str, bytes]:
        asked = request.Request(url, headers={"Accept": "text/html, */*;q=0.1"})
        if login and parse.urlsplit(url).netloc == host:
            token = base64.b64encode(parse.unquote_to_bytes(login)).decode()
            asked.add_unredirected_header("Authorization", "Basic " + token)
        context = ssl.create_default_context(cafile=os.getenv("PIP_CERT") or None)
        with request.urlopen(asked, timeout=60, context=context) as reply:
            return reply.url, reply.read()

    def numbers(text: str) -> tuple[int, ...]:
        return tuple(map(int, text.split(".")))

    base, page = get(parts._replace(netloc=host).geturl())
    releases = []
    for tag in re.findall(r"""<a\s(?:"[^"]*"|'[^']*'|[^>])*>""", page.decode()):
        link = re.search(r"""href=["']([^"']*\b(pip-([\d.]+)-[\w.]+-none-any\.whl)[^"']*)""", tag)
        oldest = re.search(r"requires-python=[^>]*>=\s*(\d+(?:\.\d+)*)", html.unescape(tag))
        if link and "data-yanked" not in tag and (not oldest or numbers(oldest[1]) <= sys.version_info[:3]):
            releases.append((numbers(link[3]), link[2], parse.urljoin(base, html.unescape(link[1]))))
    if not releases:
        raise LookupError("it lists no release for this Python")
    _, name, url = max(releases)
    url, _, promised = url.partition("#sha256=")
    _, data = get(url)
    if promised and hashlib.sha256(data).hexdigest() != promised:
        raise ValueError(f"{name} does not have the hash that the index gives")
    with open(name, "wb") as wheel:
        wheel.write(data)
    return os.path.abspath(name)


def pip_version(pip: str) -> tuple[int, ...]:
    spec: Any = PathFinder.find_spec("pip", [pip])
    found = re.search(r"""__version__ = ["'](\d+)\.(\d+)""", spec.loader.get_source("pip"))
    return tuple(map(int, found.groups())) if found else (0, 0)


def upload_cutoff(value: str) -> str:
    if value.startswith("P"):  # a number of days, which only the latest releases of pip take
        return (datetime.now(timezone.utc) - timedelta(days=int(value[1:-1]))).isoformat()
    return value


def pip_command(pip: str, settings: list[tuple[str, str]]) -> list[str]:
    """Return the arguments that start `pip install` under the user's settings, and set the variables for it.

    Variables also reach the pip that installs what a build needs, as they would on the user's machine.
    """
    version = pip_version(pip)
    runner = [os.path.join(pip, "pip")] if os.path.isfile(pip) else ["-m", "pip"]
    options = []
    for name, value in settings:
        variable = "PIP_" + name.upper().replace("-", "_")
        if version < SINCE.get(name, (0, 0)):
            has, needs = ("{}.{}".format(*each) for each in (version, SINCE[name]))
            refuse(f"pip {has} is too old for {name} (new in {needs}), which your pip configuration sets", 79)
        if name in ("only-binary", "no-binary", "only-final", "all-releases"):  # these add up, in order
            options.append(f"--{name}={value}")
        elif name in ("constraint", "build-constraint"):
            os.environ[variable] = os.path.abspath(name + ".configured")
            with open(os.environ[variable], "a") as out:
                print(value, file=out)
        elif name != "uploaded-prior-to":
            os.environ[variable] = value
        elif version >= (26, 0):
            os.environ[variable] = upload_cutoff(value)
        else:
            os.environ.update(SABLE_PIP=pip, SABLE_CUTOFF=upload_cutoff(value))
            runner = ["cutoff.py"]
    return [sys.executable, *runner, "install", *options]


def write_hook(folder: str) -> None:
    hook = os.path.join(folder, "sitecustomize.py")
    with open("hook.py") as source, open("unhide.py") as unhide, open(hook, "w") as out:
        out.write(
            f"{source.read()}\n\nstart({sys.prefix!r}, {sys.implementation.cache_tag!r})\n{unhide.read()}"
        )
    py_compile.compile(hook)


def write_launchers(folder: str, final: str) -> None:
    """Keep the layer in sight of a command such as `PYTHONPATH=src python3 -m pytest`."""
    programs = os.path.join(folder, "site-packages", "bin")
    os.makedirs(programs, exist_ok=True)
    if not os.path.exists("/bin/sh"):
        return
    ours = os.fsencode(f"#!{sys.executable}\n")
    for name in os.listdir(programs):
        path = os.path.join(programs, name)
        if os.path.isfile(path):
            with open(path, "r+b") as script:
                if script.readline(len(ours)) == ours:
                    rest = script.read()
                    script.seek(0)
                    script.write(f"#!{final}/site-packages/bin/python3\n".encode() + rest)
                    script.truncate()
    launcher = (
        "#!/bin/sh\n"
        f"hooks=${{SABLE_PYTHONPATH:-{final}}}\n"
        'case :$PYTHONPATH: in *:"$hooks":*) ;;\n'
        '*) export PYTHONPATH="$hooks${PYTHONPATH:+:$PYTHONPATH}" ;; esac\n'
        f'exec {shlex.quote(sys.executable)} "$@"\n'
    )
    for name in ("python3", "python"):
        found = shutil.which(name)
        if name == "python3" or found and os.path.samefile(found, sys.executable):
            with open(os.path.join(programs, name), "w") as out:
                out.write(launcher)
            os.chmod(out.name, 0o755)


def main(folder: str, final: str) -> None:
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]  # the image's, and those meant for installs by the code
    os.environ.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_NO_INPUT="1")
    os.environ.update(PIP_NO_CACHE_DIR="1", PIP_PROGRESS_BAR="off", PIP_RETRIES="2")
    with open("variables.json") as file:
        os.environ.update(json.load(file))
    with open("settings.json") as file:
        settings = [tuple(setting.split("=", 1)) for setting in json.load(file)]
    arguments = ["--target", os.path.join(folder, "site-packages"), "--no-warn-conflicts"]
    files = ["--requirement", "requirements.txt", "--constraint", "constraints.txt"]
    status = subprocess.call([*pip_command(find_pip(settings), settings), *arguments, *files])
    if status:
        sys.exit(status if status > 0 else 128 - status)
    write_hook(folder)
    write_launchers(folder, final)


main(*sys.argv[1:])
