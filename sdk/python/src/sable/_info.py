"""What the server tells of sandboxes, processes and files.

The annotations are read when JSON is decoded, so they are spelled as Python 3.9 can evaluate them.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Optional

from ._result import Isolation, Result


@dataclass(frozen=True)
class SandboxInfo:
    """A sandbox that is alive."""

    id: str
    tenant: str
    template: str
    created_at: datetime
    used_at: datetime
    expires_at: Optional[datetime]
    limits: dict[str, str]
    """The limits in force, spelled as their keywords take them."""
    isolation: Isolation
    labels: dict[str, str]
    state: str = "running"
    """running or paused."""
    allow_hosts: list[str] = field(default_factory=list)
    """The network's rules, with presets spelled out."""
    writable_root: bool = False
    user: str = "user"
    """Who runs the calls that name nobody."""
    workdir: str = "/workspace"
    """Where calls start, and relative paths lie."""


@dataclass(frozen=True)
class SandboxUsage:
    """What all the code in a sandbox uses."""

    cpu_ms: float
    """Since the sandbox was made."""
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True)
class ProcessInfo:
    """A background command."""

    id: str
    command: str
    started_at: datetime
    running: bool
    stdout: str
    """The latest output, up to the output limit."""
    stderr: str
    result: Optional[Result] = None
    """None while it runs."""
    truncated: list[str] = field(default_factory=list)
    """Those of stdout and stderr whose start is no longer kept."""


@dataclass(frozen=True)
class Entry:
    """An entry of a folder. A link is not followed."""

    name: str
    type: str
    """file, directory, link or other."""
    size: int
    mode: str
    """The permissions in octal, such as "0644"."""
    modified_at: datetime
    link: Optional[str] = None
    owner: Optional[str] = None
    """None in the answer of `list`, as is `group`."""
    group: Optional[str] = None


@dataclass(frozen=True)
class Change:
    """One change in a watched folder."""

    path: str
    """Relative to that folder."""
    change: str
    """created, modified, deleted, renamed (the old name; the new one is created) or touched."""
    entry: Optional[Entry] = None
    """None if it is gone."""
