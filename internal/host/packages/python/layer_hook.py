# A layer's sitecustomize.py, which Python runs as it starts, since its folder is on PYTHONPATH.
# The packages beside it are not put there themselves:
# they would hide the standard library, and their .pth files would not be read.
import os
import site
import sys


def add(packages: str) -> None:
    """Put them after what the code installs for itself, and before the image's."""
    system = site.getsitepackages()
    sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in system), len(sys.path)), packages)
    site.addsitedir(packages)
    # A .pth file of the image's may have set up a namespace package already, as Matplotlib's does.
    for name, module in list(sys.modules.items()):
        known = getattr(module, "__dict__", {})
        path = list(known.get("__path__", ()))
        if path and path[0].startswith(tuple(system)):
            portion = os.path.join(packages, *name.split("."))
            if os.path.isdir(portion) and not os.path.exists(os.path.join(portion, "__init__.py")):
                known["__path__"] = [portion, *(entry for entry in path if entry != portion)]


def start(prefix: str, tag: str) -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if (sys.prefix, sys.implementation.cache_tag) == (prefix, tag):  # not another Python, nor a new venv
        add(os.path.join(here, "site-packages"))
