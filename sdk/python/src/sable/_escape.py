"""Makes text from a sandbox safe to show on a terminal."""

from __future__ import annotations

import re

# Control characters but for newline and tab, direction overrides, and line and paragraph separators.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def escape(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0]).strip("'"), text)
