"""What the server tells of sandboxes, processes and files.

The annotations are read when JSON is decoded, so they are spelled as Python 3.9 can evaluate them.
"""

from dataclasses import dataclass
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
