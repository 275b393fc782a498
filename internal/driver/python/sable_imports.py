"""Lets a running interpreter import what was written or installed after it started."""

from __future__ import annotations

import os
import site
import sys
from importlib import machinery

from sable_report import DIR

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
    """Forget folder listings, as cells can come faster than timestamps tick, and read new .pth files."""
    global _changed
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            sys.path_importer_cache.pop(entry, None)
        elif isinstance(finder, machinery.FileFinder):
            finder.invalidate_caches()
    try:
        changed = os.stat(_user_site).st_mtime_ns
    except OSError:
        return
    if changed != _changed:
        _changed = changed
        site.addsitedir(_user_site)
