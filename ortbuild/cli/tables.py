"""Tables for a terminal or Markdown: a heading row, a column of names, then columns of numbers."""

import re
from collections.abc import Iterable, Sequence

from ortbuild.util.urls import redact

Rows = Sequence[Sequence[str]]


def printable(text: str, keep: str = "") -> str:
    """Names come from other people's files, and must not steer the terminal. URLs lose their credentials."""
    text = redact(text)
    return "".join(character if character.isprintable() or character in keep else "?" for character in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&!#@$]", r"\\\g<0>", printable(text))


def text_table(rows: Rows) -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    )


def markdown_table(rows: Rows) -> str:
    heading, *body = ([markdown_text(cell) for cell in row] for row in rows)
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body))


def format_blocks(blocks: Iterable[str | Rows], style: str) -> str:
    """Paragraphs and tables, as `text` or `markdown`."""
    line, table = (markdown_text, markdown_table) if style == "markdown" else (printable, text_table)
    return "\n\n".join(line(block) if isinstance(block, str) else table(block) for block in blocks)
