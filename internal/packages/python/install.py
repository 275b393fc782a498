"""Builds a layer, inside the installer's sandbox: install.py FOLDER PATH_IN_LATER_SANDBOXES

The working directory has settings.json, requirements.txt, constraints.txt and hook.py.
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


def find_pip() -> list[str]:
    """Return the arguments that run the interpreter's pip, or else one that needs no installing."""
    if importlib.util.find_spec("pip"):
        return ["-m", "pip"]
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR")):
        for wheel in glob.glob(os.path.join(folder, "pip-*.whl")) if folder else []:
            return [os.path.join(wheel, "pip")]
    print("this Python has no pip, so one is fetched from the index")
    why = "no index is configured"
    for index in (os.getenv("PIP_INDEX_URL", "") + " " + os.getenv("PIP_EXTRA_INDEX_URL", "")).split():
        try:
            return [os.path.join(fetch_pip(index), "pip")]
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
    sys.exit(
        f"{sys.executable} has no pip, and none could be fetched from the index ({why}). Add pip to the "
        "image, as with `apt-get install python3-pip`, `dnf install python3-pip` or `apk add py3-pip`"
    )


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


def write_hook(folder: str) -> None:
    hook = os.path.join(folder, "sitecustomize.py")
    with open("hook.py") as source, open(hook, "w") as out:
        out.write(f"{source.read()}\n\nstart({sys.prefix!r}, {sys.implementation.cache_tag!r})\n")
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
        f"case :$PYTHONPATH: in *:{final}:*) ;;\n"
        f'*) export PYTHONPATH="{final}${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac\n'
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
    with open("settings.json") as settings:
        os.environ.update(json.load(settings))
    arguments = ["install", "--target", os.path.join(folder, "site-packages"), "--no-warn-conflicts"]
    files = ["--requirement", "requirements.txt", "--constraint", "constraints.txt"]
    status = subprocess.call([sys.executable, *find_pip(), *arguments, *files])
    if status:
        sys.exit(status if status > 0 else 128 - status)
    write_hook(folder)
    write_launchers(folder, final)


main(*sys.argv[1:])
