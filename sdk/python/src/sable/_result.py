"""What a call did. The shape is that of `sable run --json`.

The annotations are read when JSON is decoded, so they are spelled as Python 3.9 can evaluate them.
"""

import base64
from dataclasses import dataclass, field
from typing import Any, Optional, Union

from ._decode import named
from ._notebook import bundle


@dataclass(frozen=True)
class UncaughtError:
    """The error that ended Python or JavaScript code."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True, repr=False)
class Display:
    """A value that the code showed, as a notebook would."""

    main: bool
    """Whether it is the value of the last expression."""
    data: dict[str, Any]
    """A JSON value for each MIME type. An image is a base64 string."""

    @property
    def text(self) -> Optional[str]:
        text = self.data.get("text/plain")
        return text if isinstance(text, str) else None

    @property
    def png(self) -> Optional[bytes]:
        return self._image("image/png")

    @property
    def jpeg(self) -> Optional[bytes]:
        return self._image("image/jpeg")

    def _image(self, kind: str) -> Optional[bytes]:
        try:
            return base64.b64decode(self.data[kind])
        except (KeyError, TypeError, ValueError):  # the code chooses what is there
            return None

    def _shown(self) -> Union[str, tuple[str, bytes]]:
        for kind in ("image/png", "image/jpeg"):
            if image := self._image(kind):
                return kind, image
        return self.text or repr(self)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return bundle([self._shown()])

    def __repr__(self) -> str:
        return f"Display(main={self.main}, text={self.text!r}, types={list(self.data)})"


@dataclass(frozen=True)
class Earlier:
    """What background jobs, threads and callbacks wrote outside any call, since the previous result."""

    stdout: str
    stderr: str
    stdout_bytes: int = field(repr=False)
    stderr_bytes: int = field(repr=False)
    results: list[Display]

    def _shown(self) -> list[Union[str, tuple[str, bytes]]]:
        shown = (value._shown() for value in self.results)
        return ["[earlier output]", self.stdout, self.stderr, *shown, "[end of earlier output]"]


@dataclass(frozen=True)
class FileChange:
    """A file or link that a call changed."""

    path: str
    change: str
    """created, modified or deleted."""
    size: int
    sha256: Optional[str] = None
    link: Optional[str] = None
    """A symbolic link's target."""
    flag: Optional[str] = None
    """held or git for a change that waits in `sable changes`, private for one that stays in the sandbox,
    outward_link for a link that points out of its mount, and conflict or
    not_copied for a change that did not reach the host's folder as it was made."""
    content: Optional[bytes] = named("content_base64", default=None, repr=False)
    """The bytes, if `collect` matched the file."""


@dataclass(frozen=True)
class FolderCounts:
    """Numbers of changed files at any depth beneath a folder."""

    folder: str
    created: int
    modified: int
    deleted: int


@dataclass(frozen=True)
class FileSummary:
    """The true counts of a call's changes to files."""

    created: int
    modified: int
    deleted: int
    unlisted: list[FolderCounts] = field(default_factory=list)
    """The changes that `files` has no room for."""
    incomplete: bool = False
    """Some folders were too deep, too full or unreadable, so there may be more."""


@dataclass(frozen=True)
class Connection:
    """A decision on the code's wish to reach a host."""

    host: str
    port: Optional[int]
    """None when only the name was looked up."""
    allowed: bool
    reason: str


@dataclass(frozen=True)
class Usage:
    """What a call took. A figure that could not be measured is None."""

    wall_ms: float
    cpu_ms: Optional[float]
    peak_memory_bytes: Optional[int]


@dataclass(frozen=True)
class Weakness:
    """A guard that is held by a weaker means than the kernel's, or not at all."""

    guard: str
    held_by: str
    detail: str


@dataclass(frozen=True)
class Isolation:
    """The isolation that a sandbox really has."""

    backend: str
    level: str
    image: str
    weakened: list[Weakness]


@dataclass(frozen=True)
class Result:
    """What one call did. A program that fails or hits a limit is a result, not an exception."""

    id: str = field(repr=False)
    sandbox_id: str = field(repr=False)
    status: str
    """ok, error, timeout, cpu_time, out_of_memory or killed. More may come."""
    exit_code: int
    stdout: str
    """Past the output limit, the head and the tail. Invalid UTF-8 becomes U+FFFD."""
    stderr: str
    stdout_bytes: int = field(repr=False)
    """How many bytes the program wrote, kept or not."""
    stderr_bytes: int = field(repr=False)
    limits_hit: list[str]
    results: list[Display]
    state_lost: bool = field(repr=False)
    """The interpreter's variables are gone."""
    sandbox_lost: bool = field(repr=False)
    truncated: list[str]
    """The name of each field that was cut."""
    files: list[FileChange]
    network: list[Connection] = field(repr=False)
    usage: Usage = field(repr=False)
    isolation: Isolation = field(repr=False)
    signal: Optional[str] = field(default=None, repr=False)
    error: Optional[UncaughtError] = None
    earlier: Optional[Earlier] = None
    hint: Optional[str] = None
    """One sentence that tells a model what stopped it and what to try."""
    _stdout_raw: Optional[bytes] = named("stdout_base64", default=None, repr=False)
    _stderr_raw: Optional[bytes] = named("stderr_base64", default=None, repr=False)
    file_summary: Optional[FileSummary] = None
    """None if no file changed. `files` has at most 1,000 entries."""
    cause: Optional[str] = field(default=None, repr=False)
    """A stable code for why the call failed, such as "not_executed", where the status cannot say."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> Optional[str]:
        """The value of a cell's last expression, as a notebook would print it."""
        return next((shown.text for shown in self.results if shown.main), None)

    @property
    def stdout_raw(self) -> bytes:
        """The true bytes of `stdout`."""
        return self._stdout_raw or self.stdout.encode()

    @property
    def stderr_raw(self) -> bytes:
        """The true bytes of `stderr`."""
        return self._stderr_raw or self.stderr.encode()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        traceback = self.error.traceback if self.error and self.error.traceback not in self.stderr else ""
        ending = "" if self.ok else f"[{self.status}, exit code {self.exit_code}] {self.hint or ''}".strip()
        parts = [self.stdout, self.stderr, *(shown._shown() for shown in self.results), traceback, ending]
        if self.truncated:
            parts.append(f"[cut: {', '.join(self.truncated)}]")
        earlier = self.earlier._shown() if self.earlier else []
        return bundle([*earlier, *(parts if any(parts) else ["[ok]"])])
