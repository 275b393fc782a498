# Lets pip change a Python environment that is read-only: what it installs goes in the user's site-packages,
# which come first, and what it uninstalls is left out of a view (sable_views.py).
# Python runs this as it starts, where Sable has put this folder on PYTHONPATH. It is compiled at every start,
# so keep it small, and import only what a bare start has loaded.
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)


def load(name: str) -> "Any":
    sys.path.insert(0, HERE)
    try:
        return __import__(name)
    finally:
        del sys.path[0]


def is_sandboxes_own() -> bool:
    """Whether this is the interpreter that the wrappers run."""
    try:
        return os.path.dirname(os.readlink(HERE + "/../python")) == os.path.dirname(sys.executable)
    except OSError:
        return False


def installs_globally() -> bool:
    """Whether pip may write to the environment itself. Landlock refuses writes that access() would allow."""
    return os.access(sys.prefix, os.W_OK) and not is_sandboxes_own()


def add_user_site() -> None:
    """Put it, and what its .pth files name, ahead of every other site-packages."""
    user = site.getusersitepackages()
    site.ENABLE_USER_SITE = True
    if not os.path.isdir(user):
        return
    before = [entry for entry in sys.path if entry != user]
    if user not in sys.path:
        site.addsitedir(user)
    added = [user, *(entry for entry in sys.path if entry != user and entry not in before)]
    library = os.path.dirname(os.__file__)
    start = before.index(library) if library in before else 0
    first = next((i for i in range(start, len(before)) if before[i].endswith("-packages")), len(before))
    sys.path[:] = before[:first] + added + before[first:]


class PipFinder:
    """Loads sable_pip.py only in a process that imports pip."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name == "pip" or name.startswith("pip._internal"):
            return load("sable_pip").find_spec(name, path, is_sandboxes_own(), installs_globally())
        return None


def start() -> None:
    # A venv that the code has made needs no help, and root needs it only with a package layer.
    has_layer = sys.prefix == sys.base_prefix and ":" in os.getenv("SABLE_PYTHONPATH", "")
    if sys.flags.no_user_site or installs_globally() and not has_layer:
        return
    if os.path.isdir(site.getuserbase() + "/share/sable/views"):
        load("sable_views").start()
    add_user_site()
    sys.meta_path.insert(0, PipFinder)
    arguments = getattr(sys, "argv", [""])
    develops = os.path.basename(arguments[0]) in ("-c", "setup.py") and "develop" in arguments[1:]
    if develops and not installs_globally():
        load("sable_pip").move_prefix()  # older releases of pip leave an editable install to setuptools


sys.path[:] = [entry for entry in sys.path if entry != HERE]
start()
