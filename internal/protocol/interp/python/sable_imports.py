"""Lets a running interpreter import what was written or installed after it started."""

from __future__ import annotations

import os
import site
import sys
from importlib import machinery

from sable_report import DIR, load

_user_site = ""
_changed = 0


def install() -> None:
    global _user_site
    sys.path[:] = ["", *(entry for entry in sys.path if entry not in ("", DIR))]
    if not site.ENABLE_USER_SITE:
        return
    _user_site = site.getusersitepackages()
    if _user_site not in sys.path:
        system = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), _user_site)
    # Python would remember a missing folder as missing. A finder made by hand notices when it appears.
    sys.path_importer_cache[_user_site] = machinery.FileFinder(
        _user_site,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def refresh() -> None:
    """Forget folder listings, as cells can come faster than timestamps tick, and follow what pip has done."""
    global _changed
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            sys.path_importer_cache.pop(entry, None)
        elif isinstance(finder, machinery.FileFinder):
            finder.invalidate_caches()
    if not _user_site:
        return
    if os.path.isdir(site.getuserbase() + "/share/sable/views"):
        load("sable_views").use()
    try:
        changed = os.stat(_user_site).st_mtime_ns
    except OSError:
        return
    if changed != _changed:
        _changed = changed
        _read_pth_files()
        _renew_namespaces()


def _read_pth_files() -> None:
    """Put the folders that they name where a new interpreter has them: ahead of the system's packages."""
    count = len(sys.path)
    site.addsitedir(_user_site)
    if _user_site in sys.path[:count]:
        after = sys.path.index(_user_site) + 1
        sys.path[after:] = sys.path[count:] + sys.path[after:count]


def _renew_namespaces() -> None:
    """Have the namespace packages that are loaded look for new portions."""
    for module in list(sys.modules.values()):
        path = vars(module).get("__path__") if type(module) is type(sys) else None
        if path is not None and type(path).__name__ == "_NamespacePath":
            path._last_parent_path = None  # importlib.invalidate_caches() does this only since Python 3.11
