"""Shows results in a notebook.

A sandbox's HTML, SVG, Markdown and JavaScript would act with the notebook's rights, so only its
pictures and its plain text are passed on.
"""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence

from ._escape import escape


def bundle(parts: Sequence[str | tuple[str, bytes]]) -> dict[str, str]:
    """Returns a MIME bundle of texts and of images, each of which is a MIME type and its bytes."""
    forms: dict[str, str] = {}
    plain, page, images = [], [], 0
    for part in parts:
        if isinstance(part, tuple):
            kind, encoded = part[0], base64.b64encode(part[1]).decode()
            forms.setdefault(kind, encoded)
            images += 1
            plain.append(f"<{kind}>")
            page.append(f'<img src="data:{kind};base64,{encoded}">')
        elif part:
            plain.append(escape(part).rstrip("\n"))
            page.append(f"<pre>{html.escape(plain[-1])}</pre>")
    forms["text/plain"] = "\n".join(plain)
    if images and len(page) > 1:  # a bundle has room for only one image
        forms["text/html"] = "".join(page)
    return forms
