"""Compiles Sable's programs into the wheel, and puts their sources into the sdist.

GOOS and GOARCH choose the wheel's platform, as they do for go build.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The programs are static, so one Linux wheel suits glibc and musl alike.
PLATFORMS = {
    ("linux", "amd64"): "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    ("linux", "arm64"): "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    ("darwin", "amd64"): "macosx_12_0_x86_64",
    ("darwin", "arm64"): "macosx_12_0_arm64",
    ("windows", "amd64"): "win_amd64",
    ("windows", "arm64"): "win_arm64",
}
SOURCES_IN_SDIST = "go"


class Programs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        self.module = root / SOURCES_IN_SDIST if (root / "PKG-INFO").exists() else root.parent.parent
        self.output = tempfile.TemporaryDirectory(prefix="sable-wheel-")
        if not (self.module / "go.mod").exists():
            raise SystemExit(f"Sable's Go sources are not in {self.module}; build from a whole checkout")
        if self.target_name == "sdist":
            for source in self.sources():
                name = source.relative_to(self.module).as_posix()
                build_data["force_include"][str(source)] = f"{SOURCES_IN_SDIST}/{name}"
            return

        system, arch = self.go("env", "GOOS", "GOARCH").split()
        if (system, arch) not in PLATFORMS:
            known = ", ".join("/".join(platform) for platform in PLATFORMS)
            raise SystemExit(f"Sable does not run on {system}/{arch}; set GOOS and GOARCH to one of {known}")
        build = ("build", "-buildvcs=false", "-ldflags=-s", "-o", self.output.name + os.sep)
        self.go(*build, "./cmd/sable", "./cmd/sable-full")
        self.go(*build, "./cmd/sable-guest", GOOS="linux")
        # A remote daemon, a cluster or a hosted sandbox may have the other architecture.
        other = "arm64" if arch == "amd64" else "amd64"
        output = f"{build[-1]}sable-guest-{other}"
        self.go(*build[:-1], output, "./cmd/sable-guest", GOOS="linux", GOARCH=other)
        # As scripts they are installed on the PATH as they are, so no Python starts before each `sable`.
        for program in Path(self.output.name).iterdir():
            build_data["shared_scripts"][str(program)] = program.name
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{PLATFORMS[system, arch]}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.output.cleanup()

    def sources(self) -> list[Path]:
        """Lists what go build reads, for every platform."""
        each = "".join(
            f"{{{{range .{kind}}}}}{{{{$.Dir}}}}/{{{{println .}}}}{{{{end}}}}"
            for kind in ("GoFiles", "IgnoredGoFiles", "SFiles", "IgnoredOtherFiles", "EmbedFiles")
        )
        listed = self.go("list", "-buildvcs=false", "-f", each, "./...", GOOS="linux").splitlines()
        files = [Path(line).resolve() for line in listed if line and not line.endswith("_test.go")]
        return [self.module / "go.mod", self.module / "go.sum", *files]

    def go(self, *arguments: str, **variables: str) -> str:
        program = shutil.which("go")
        if program is None:
            raise SystemExit(
                "Building Sable needs Go, which is not on the PATH; get it from https://go.dev/dl"
            )
        env = {**os.environ, "CGO_ENABLED": "0", "GOWORK": "off", **variables}
        done = subprocess.run([program, *arguments], cwd=self.module, env=env, stdout=subprocess.PIPE)
        if done.returncode != 0:
            raise SystemExit(f"`go {' '.join(arguments)}` failed; its output is above")
        return os.fsdecode(done.stdout)
