"""Translates a notebook's `!command` and `%magic` lines into calls of sable_magic, keeping line numbers."""

from __future__ import annotations

import re
import textwrap
from contextlib import ExitStack

import sable_magic

_CELL_MAGIC = re.compile(r"((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(\w+)(.*)\n?")
_LINE_MAGIC = re.compile(
    r"""(?P<before>[ \t]*(?:[\w.]+(?:[ \t]*,[ \t]*[\w.]+)*[ \t]*=[ \t]*(?=[!%]))?)
        (?:(?P<bang>!!?)|%(?P<name>%?\w+)|(?P<bare>pip)3?(?=[ ]+(?:install|uninstall|list|show|freeze)\b))
        (?P<rest>(?:\\\n|.)*)""",
    re.VERBOSE,
)
_TOKEN = re.compile(
    r"""\#[^\n]*
      | ('{3}|"{3})(?:\\.|[^\\])*?(?:\1|\\?\Z)
      | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*"
      | \\\n | [][(){}\n]""",
    re.VERBOSE | re.DOTALL,
)
_CALL = "__import__('sable_magic')"


def _end_of_statement(source: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0] == "\n" and depth <= 0:
            return token.end()
    return len(source)


def _call(magic: re.Match[str]) -> str:
    name = (
        magic["name"] or magic["bare"] or ("sx" if magic["bang"] == "!!" or "=" in magic["before"] else "!")
    )
    rest = magic["rest"].replace("\\\n", " ").strip()
    return f"{magic['before']}{_CALL}.line({name!r}, {rest!r})" + "\n" * magic["rest"].count("\n")


def translate(source: str, cleanup: ExitStack) -> str:
    """Return source as Python. A cell magic that wraps Python, such as %%time, is entered on cleanup."""
    while header := _CELL_MAGIC.match(source):
        blank, name, rest, body = (
            "\n" * header[1].count("\n"),
            header[2],
            header[3].strip(),
            source[header.end() :],
        )
        if name not in sable_magic.WRAPPERS:
            return f"{blank}{_CALL}.cell({name!r}, {rest!r}, {body!r})"
        cleanup.enter_context(sable_magic.WRAPPERS[name](rest))
        source = f"{blank}\n{body}"
    if source.lstrip("\n").startswith((" ", "\t")):
        source = textwrap.dedent(source)
    pieces, start = [], 0
    while start < len(source):
        magic = _LINE_MAGIC.match(source, start)
        end = magic.end() if magic else _end_of_statement(source, start)
        pieces.append(_call(magic) if magic else source[start:end])
        start = end
    return "".join(pieces)
