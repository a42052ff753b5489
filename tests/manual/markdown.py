"""The pieces that generated blocks are made of."""

import ast
import inspect
import itertools
import re
import textwrap

BLOCK = re.compile(r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)")


def one_line(text):
    return " ".join((text or "").split())


def names(items):
    return ", ".join(f"`{item}`" for item in items)


def table(heading, rows):
    lines = (heading, ["---"] * len(heading), *rows)
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in lines)


def _cell(text):
    """Outside code, `<` would start a tag."""
    escaped = re.sub(r"(`[^`]*`)|<(?=[A-Za-z])", lambda found: found[1] or r"\<", one_line(text))
    return escaped.replace("|", r"\|")


def paragraphs(text):
    """Prose that was wrapped for the source, with one line for each paragraph or item."""
    return re.sub(r"(?<=\S)\n *(?=[^\s-]|--)", " ", textwrap.dedent(text).strip())


def summary(thing):
    return one_line(inspect.getdoc(thing).split("\n\n")[0])


def attribute_docstrings(kind):
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: one_line(after.value.value)
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
