"""The build back end of the repository's root, which builds the package in the folder above this one."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from hatchling import build

PACKAGE = Path(__file__).resolve().parent.parent


def _in_package(hook: Callable[[str], str]) -> Callable[..., str]:
    def moved(output: str, *_: object, **__: object) -> str:
        output = os.path.abspath(output)
        os.chdir(PACKAGE)  # each hook runs in a process of its own
        return hook(output)

    return moved


build_wheel = _in_package(build.build_wheel)
build_sdist = _in_package(build.build_sdist)
