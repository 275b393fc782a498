"""Has pip treat the user's folder, ~/.local, as the venv that it runs in.

That much needs only sys.prefix. The rest adjusts pip's own modules as they load. A release that lacks one of
the names still installs, but leaves the read-only environment's packages in place, and says so.
"""

from __future__ import annotations

import csv
import glob
import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable

import sable_views

_PREFIX = sys.prefix
_IS_VENV = sys.prefix != sys.base_prefix
_WRAPPERS = os.path.normpath(os.path.dirname(__file__) + "/../bin")


def find_spec(name: str, path: Any, has_wrapper: bool, is_global: bool) -> ModuleSpec | None:
    if name == "pip":
        return PathFinder.find_spec(name) or PathFinder.find_spec(name, _spare_pips())
    if name == "pip._internal" and not is_global:
        move_prefix()
    adjust: Callable[[Any], None] | None = {
        "pip._internal.utils.virtualenv": _allow_user_option,
        "pip._internal.configuration": _read_own_configuration,
        "pip._internal.req.req_uninstall": _uninstall_from_views,
        "pip._internal.operations.install.wheel": lambda module: _use_wrapper(module, has_wrapper),
    }.get(name)
    spec = PathFinder.find_spec(name, path) if adjust else None
    if spec and adjust:
        spec.loader = _Adjusting(spec.loader, adjust)  # type: ignore[assignment]
    return spec


def _spare_pips() -> list[str]:
    """Where the installation may have a pip for a venv that has none."""
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folders = [bundled, sysconfig.get_config_var("WHEEL_PKG_DIR")]
    wheels = [wheel for folder in filter(None, folders) for wheel in glob.glob(folder + "/pip-*.whl")]
    return site.getsitepackages([sys.base_prefix]) + wheels  # a wheel is slower, as it has no byte code


def move_prefix() -> None:
    home = site.getuserbase()
    os.makedirs(site.getusersitepackages(), exist_ok=True)
    sys.prefix = sys.exec_prefix = home
    sysconfig.get_config_vars().update(base=home, platbase=home, prefix=home, exec_prefix=home)


class _Adjusting:
    """A loader that adjusts its module once that has run."""

    def __init__(self, loader: Any, adjust: Callable[[Any], None]) -> None:
        self._loader, self._adjust = loader, adjust

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        exec(self._loader.get_code(module.__name__), vars(module))
        self._adjust(module)


def _allow_user_option(module: Any) -> None:
    module.virtualenv_no_global = lambda: False


def _read_own_configuration(module: Any) -> None:
    """Keep the environment's pip.conf, which pip would look for beneath the new prefix."""
    files = module.get_configuration_files
    module.get_configuration_files = lambda: {**files(), "site": [_PREFIX + "/pip.conf", *files()["site"]]}


def _use_wrapper(module: Any, has_wrapper: bool) -> None:
    """Have a package's commands find it even under a PYTHONPATH of the caller's."""
    layers = [entry + "/site-packages/bin" for entry in os.getenv("PYTHONPATH", "").split(":")]
    folders = [_WRAPPERS] if has_wrapper else [] if _IS_VENV else layers
    for folder in folders:
        if os.access(folder + "/python3", os.X_OK) and hasattr(module, "ScriptMaker"):
            module.ScriptMaker.executable = folder + "/python3"
            return


def _uninstall_from_views(module: Any) -> None:
    if not hasattr(module, "BaseDistribution"):  # before pip 22
        return
    from_dist = module.UninstallPathSet.from_dist

    def from_any_dist(cls: Any, dist: Any) -> Any:
        folder, info = os.path.split(dist.info_location or "")
        in_view = folder.startswith(sable_views.VIEWS + "/")
        installed = os.path.realpath(dist.installed_location or folder)  # an .egg-link's, if it has one
        if not in_view and installed.startswith(os.path.realpath(sys.prefix) + "/"):
            return from_dist(dist)
        record = os.path.join(folder, info, "RECORD")
        if not folder.endswith("-packages") or not os.path.exists(record):
            return cls(dist)  # with no list of its files, it can only be hidden by another version
        view = folder if in_view else sable_views.make(folder)
        if _IS_VENV and folder.startswith(_PREFIX + "/"):
            sable_views.make_commands(_PREFIX + "/bin")
        with open(record, encoding="utf-8", newline="") as rows:
            files = [os.path.split(row[0]) for row in csv.reader(rows) if row]
        commands = os.path.realpath(folder + "/bin")
        for parent, name in files:
            if parent == "../../bin" and os.path.exists(f"{commands}/{name}"):  # as a layer has them
                sable_views.hide_command(commands, name, os.path.join(view, info, "RECORD"))
        for name in {parent for parent, _ in files} | {info}:
            sable_views.expand_links(view, os.path.join(name, "__pycache__", "file"))
        packages = sys.modules["pip._internal.metadata"].get_environment([view])
        return from_dist(packages.get_distribution(dist.canonical_name))

    module.UninstallPathSet.from_dist = classmethod(from_any_dist)
    _remove_only_links(module)
    _count_as_local(module.BaseDistribution)


def _remove_only_links(module: Any) -> None:
    # pip would judge a link by the file that it leads to, though it removes only the link.
    permitted, views = module.UninstallPathSet._permitted, os.path.realpath(sable_views.VIEWS) + "/"
    module.UninstallPathSet._permitted = lambda self, path: path.startswith(views) or permitted(self, path)
    # It would also remove a whole folder in which it sees no other file, and it overlooks links to folders.
    compress = module.compress_for_rename
    module.compress_for_rename = lambda paths: (
        set(paths) if any(path.startswith(views) for path in paths) else compress(paths)
    )


def _count_as_local(distribution: Any) -> None:
    """Keep the read-only environment's packages in `pip freeze --local`."""
    is_local = distribution.local.fget
    distribution.local = property(
        lambda dist: is_local(dist) or not _IS_VENV or (dist.location or "").startswith(_PREFIX + "/")
    )
