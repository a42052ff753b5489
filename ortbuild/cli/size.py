"""`ortbuild size`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.binary.size import LEVELS, Change, Part, SizeReport, compare, measure
from ortbuild.cli.options import json_option, print_json
from ortbuild.cli.tables import Rows, markdown_table, markdown_text, printable, text_table
from ortbuild.errors import CheckFailed
from ortbuild.units import format_size, parse_size

_ROWS_SHOWN = 16
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("size")
@click.argument("file", type=_FILE)
@click.option("--against", type=_FILE, metavar="FILE", help="Show what has changed since this one.")
@click.option("--budget", metavar="SIZE", help="Fail if the library is larger, such as 12MB.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "markdown"], case_sensitive=False),
    default="text",
    show_default=True,
)
@json_option
def command(file: Path, against: Path | None, budget: str | None, style: str, as_json: bool) -> None:
    """Show where the bytes are in an archive's library, an ELF library or a static library."""
    limit = None if budget is None else parse_size(budget)
    report = measure(file)
    document: dict[str, object] = asdict(report) | {"levels": LEVELS, "budget": limit}
    change = None
    if against:
        earlier = measure(against)
        change = compare(report, earlier)
        document |= {"against": asdict(earlier), "change": asdict(change)}
    failure = None if limit is None or report.bytes <= limit else _over_budget(report, change, limit)
    if failure and as_json:
        failure.document = document
    elif as_json or style == "json":
        print_json(document | ({"errors": [asdict(each) for each in failure.problems]} if failure else {}))
    else:
        line, table = (markdown_text, markdown_table) if style == "markdown" else (printable, text_table)
        blocks = _blocks(report, change, against, limit)
        click.echo("\n\n".join(line(block) if isinstance(block, str) else table(block) for block in blocks))
    if failure:
        raise failure


def _over_budget(report: SizeReport, change: Change | None, limit: int) -> CheckFailed:
    message = f"{report.library or report.file} has {report.bytes:,} bytes, {_budget(report, limit)}."
    parts = (change.components or change.sections) if change else ()
    if grown := [f"{printable(part.name)} {part.bytes:+,}" for part in parts if part.bytes > 0]:
        message += f" What grew most: {', '.join(grown[:3])}."
    return CheckFailed("over-budget", message, "Leave out a provider or feature, or raise --budget.")


def _budget(report: SizeReport, limit: int) -> str:
    side = "over" if report.bytes > limit else "under"
    return f"{abs(report.bytes - limit):,} {side} the budget of {limit:,}"


def _blocks(
    report: SizeReport, change: Change | None, against: Path | None, limit: int | None
) -> list[str | Rows]:
    title = f"{report.library} in {report.file}" if report.library else report.file
    title += f": {format_size(report.bytes)}" + (f", against {against}" if against else "")

    def totals(sizes: SizeReport | Change) -> list[Part]:
        packed = (Part(f"{codec} -{LEVELS[codec]}", size) for codec, size in sizes.compressed.items())
        return [Part("uncompressed", sizes.bytes), *packed]

    whole = totals(report) + ([Part("whole archive", report.archive_bytes)] if report.archive_bytes else [])
    blocks: list[str | Rows] = [title, _rows("Form", whole, report.bytes)]
    if change:
        blocks[1] = _rows("Form", totals(report), report.bytes, totals(change))
    if limit is not None:
        blocks.append(f"That is {_budget(report, limit)} bytes.")
    if not report.symbols:
        blocks.append("No components: it is stripped, and no symbols archive lies beside it.")
    else:
        blocks.append(
            _rows("Component", report.components, report.bytes, change.components if change else None)
        )
        if change and change.components is None:
            blocks.append(f"Components cannot be compared, as {against} has no symbols.")
    return [*blocks, _rows("Section", report.sections, report.bytes, change.sections if change else None)]


def _rows(heading: str, parts: Sequence[Part], total: int, changes: Sequence[Part] | None = None) -> Rows:
    sizes = {part.name: part.bytes for part in parts}
    growth = {part.name: part.bytes for part in changes or ()}
    names = list(growth | sizes)
    groups = [(name, [name]) for name in names[:_ROWS_SHOWN]]
    if rest := names[_ROWS_SHOWN:]:
        groups.append((f"{len(rest)} more" if len(rest) > 1 else rest[0], rest))
    rows = [[heading, "Bytes", "Share", "Change"]]
    for label, members in groups:
        size, grown = (sum(column.get(name, 0) for name in members) for column in (sizes, growth))
        rows.append([label, f"{size:,}", f"{size / total:.1%}", f"{grown:+,}" if grown else "0"])
    return [row[:3] for row in rows] if changes is None else rows
