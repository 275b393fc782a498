"""Runs a pip from 22.3 to 25.3 as if it had --uploaded-prior-to, which came with pip 26.

SABLE_PIP is the folder or wheel that holds pip, and SABLE_CUTOFF is the time.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import runpy
import sys
from collections.abc import Iterator
from datetime import datetime
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any
from urllib.parse import urlsplit

spec = PathFinder.find_spec("pip", [os.environ["SABLE_PIP"]])
assert spec
sys.modules["pip"] = module_from_spec(spec)
exec(spec.loader.get_code("pip"), vars(sys.modules["pip"]))  # type: ignore[union-attr]
importlib.import_module("pip._internal.cli.main")  # pip's modules import each other, so the order matters
finder: Any = importlib.import_module("pip._internal.index.package_finder")
build_env: Any = importlib.import_module("pip._internal.build_env")
parse_links = finder.parse_links
cutoff = datetime.fromisoformat(os.environ["SABLE_CUTOFF"])


def parse_time(text: str) -> datetime:
    # Before Python 3.11, fromisoformat takes neither Z nor most fractions of a second.
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00")).astimezone()


def parse_old_links(page: Any) -> Iterator[Any]:
    is_json = page.content_type.lower().startswith("application/vnd.pypi.simple.v1+json")
    files = json.loads(page.content).get("files", []) if is_json else []
    # pip makes one link of each file that has a URL, in order.
    times = iter([file.get("upload-time") for file in files if file.get("url") is not None])
    for link in parse_links(page):
        uploaded = next(times, None)
        if not uploaded:
            host = urlsplit(page.url).hostname
            sys.exit(f"ERROR: {host} does not provide upload-time metadata, which uploaded-prior-to needs")
        if parse_time(uploaded) < cutoff:
            yield link


finder.parse_links = parse_old_links
runner = os.path.abspath(__file__)
build_env.get_runnable_pip = lambda: runner  # for the pip that installs what a build needs
runpy.run_module("pip", run_name="__main__", alter_sys=True)
