"""Views of read-only site-packages folders, from which pip can uninstall.

A view is a folder in the sandbox's home with a link to each entry of the original. Once it exists, it takes
the original's place on sys.path. Links to folders become folders of links where pip has files to remove.
"""

from __future__ import annotations

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# sitecustomize.py and sable_imports.py look for this folder too.
VIEWS = site.getuserbase() + "/share/sable/views"
# The view of a venv's commands, which its wrappers consult. A RECORD calls it ../../../bin.
COMMANDS = VIEWS + "/bin"
# What hides a layer's commands. The host puts this folder before the layer's own on PATH.
LAYER_COMMANDS = VIEWS + "/layer-bin"
_HIDING = """#!/bin/sh
[ -e {record} ] && exec {folder}/{name} "$@"
next=$(PATH=${{PATH##*{folder}:}}; command -v {name}) && [ "$next" != "$0" ] && exec "$next" "$@"
echo {name}: command not found >&2
exit 127
"""


def view_of(folder: str) -> str:
    # By inode, since a venv in the workspace has two paths.
    return f"{VIEWS}/{os.stat(folder).st_ino}/lib/site-packages"


def make(folder: str) -> str:
    view = view_of(folder)
    if not os.path.isdir(view):
        os.makedirs(os.path.dirname(view), exist_ok=True)
        draft = _folder_of_links(folder, view)
        open(draft + "/.sable-view", "w").close()  # pip removes a folder that it has emptied
        os.rename(draft, view)
    return view


def make_commands(folder: str) -> None:
    if not os.path.isdir(COMMANDS):
        os.rename(_folder_of_links(folder, COMMANDS), COMMANDS)


def hide_command(folder: str, name: str, record: str) -> None:
    """Have a layer's command give way to the next on PATH, for as long as its package's RECORD is gone."""
    from shlex import quote

    os.makedirs(LAYER_COMMANDS, exist_ok=True)
    with open(os.path.join(LAYER_COMMANDS, name), "w") as script:
        script.write(_HIDING.format(folder=quote(folder), name=quote(name), record=quote(record)))
    os.chmod(script.name, 0o755)


def _folder_of_links(source: str, beside: str) -> str:
    draft = f"{beside}.{os.getpid()}"
    os.mkdir(draft)
    for name in os.listdir(source):
        os.symlink(os.path.join(source, name), os.path.join(draft, name))
    return draft


def expand_links(view: str, file: str) -> None:
    """Make each folder above file the view's own, so that the file's link can be removed."""
    folder = view
    for name in os.path.normpath(file).split("/")[:-1]:
        folder = os.path.join(folder, name)
        if name in ("", "..") or not os.path.isdir(folder):
            return
        if os.path.islink(folder):
            draft = _folder_of_links(os.path.realpath(folder), folder)
            os.unlink(folder)
            os.rename(draft, folder)


def use() -> dict[str, str]:
    """Put the views on sys.path, and return them by the folders that they replace."""
    views = {
        entry: view_of(entry)
        for entry in sys.path
        if entry.endswith("-packages") and os.path.isdir(entry) and os.path.isdir(view_of(entry))
    }
    sys.path[:] = [views.get(entry, entry) for entry in sys.path]
    return views


def _use_commands() -> None:
    """A package such as ruff runs the program that it finds among sysconfig's scripts."""
    import sysconfig

    get_paths, commands = sysconfig.get_paths, sys.prefix + "/bin"

    def get_viewed_paths(*args: Any, **options: Any) -> dict[str, str]:
        paths = get_paths(*args, **options)
        return {**paths, "scripts": COMMANDS} if paths.get("scripts") == commands else paths

    sysconfig.get_paths = get_viewed_paths


def start() -> None:
    """Use the views, and undo what the .pth files of uninstalled packages did as Python started."""
    if sys.prefix != sys.base_prefix and os.path.isdir(COMMANDS):
        _use_commands()
    for folder, view in use().items():
        for name in set(os.listdir(folder)) - set(os.listdir(view)):
            stem, suffix = os.path.splitext(name)
            if suffix == ".pth":
                with open(os.path.join(folder, name), errors="replace") as lines:
                    named = {os.path.normpath(os.path.join(folder, line.rstrip())) for line in lines}
                sys.path[:] = [entry for entry in sys.path if entry not in named]
            elif str(getattr(sys.modules.get(stem), "__file__", "")).startswith(folder + "/"):
                del sys.modules[stem]
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__ != stem]
