"""`ortbuild size`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.archive.read import is_archive, read_record, without_symbols
from ortbuild.cli.options import FILE, against_option, budget_option, finish_with_json, json_option
from ortbuild.cli.size_tables import blocks, comparison, next_steps
from ortbuild.cli.tables import format_blocks
from ortbuild.recipe.budget import Budget
from ortbuild.size.budget import check_budget, over_budget, validate_budgets
from ortbuild.size.compress import BEST_LEVELS, LEVELS
from ortbuild.size.inputs import require_measurable
from ortbuild.size.names import demangled
from ortbuild.size.page import render_page
from ortbuild.size.report import Part, SizeChange, SizeReport, compare, measure
from ortbuild.size.suggestions import suggestions
from ortbuild.util.errors import CheckFailed, InputError


@click.command("size")
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@against_option
@budget_option
@click.option("--recipe", metavar="NAME|FILE", help="Check an archive against this recipe's budgets too.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "markdown", "html"], case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option("--top", type=click.IntRange(1), default=15, show_default=True, help="Rows to show in a table.")
@click.option("--best", is_flag=True, help="Compress at the highest levels, which takes up to a minute.")
@click.option("--receipt", is_flag=True, help="Add the budgets' results to the archive's receipt.")
@json_option
def command(
    files: tuple[Path, ...],
    against: Path | None,
    budgets: tuple[Budget, ...],
    recipe: str | None,
    style: str,
    top: int,
    best: bool,
    receipt: bool,
    as_json: bool,
) -> None:
    """Show where the bytes are in an archive or a library. Further files are compared with the first.

    \f
    Names come from an archive's symbols archive, or from the `.debug`, `.dSYM`, `.pdb` or symbol map beside a
    library. Compressed sizes are for zstd 9, gzip 6 and Brotli 6, or with `--best` 19, 9 and 11.

    A symbol's name gives its component, and what has no name counts with the first code that refers to it. An
    operator has the bytes that only its kernels reach, which is about what a reduced build without it saves.
    These are estimates: inlined code counts for its caller, less is attributed on 32-bit Arm, and
    WebAssembly's operators come out too small. A static library's savings are unknown, so measure the shared
    build.

    JSON:

    - `file`, `variant`, `libraries`, `symbols_file`, `archive_bytes`, and the libraries' `bytes`. By codec,
      `compressed` and `levels`.
    - `sections` and `components`, which add up to `bytes`, and `operators` and `symbols`: lists of `{name,
      bytes}`.
    - `checks`, named `budget:TEXT`, and `suggestions` as `{name, action, cost, estimated_saving}`.
    - `against` and `others`: the other files' reports. `change`: the growth in each key, with a part's size
      now as `remaining`.
    """
    validate_budgets(budgets, read_record(files[0]).own_rows if budgets and is_archive(files[0]) else {})
    if not against and any(budget.growth for budget in budgets):
        raise click.UsageError("A budget for growth needs --against.")
    if receipt and not is_archive(files[0]):
        raise click.UsageError("--receipt needs an archive.")
    for file in without_symbols(files):
        require_measurable(file)
    levels = BEST_LEVELS if best else LEVELS
    report, *others = (measure(file, levels) for file in without_symbols(files))
    earlier = measure(against, levels) if against else None
    change = compare(report, earlier) if earlier else None
    checks = [check_budget(each, report, earlier, change) for each in (*_of_recipe(recipe, report), *budgets)]
    if receipt:
        from ortbuild.pipeline.budgets import record_budgets

        record_budgets(files[0], checks)
    problems = over_budget(checks)
    if as_json or style == "json":
        document = _document(report, top) | {"checks": list(map(asdict, checks))}
        document["suggestions"] = list(map(asdict, suggestions(report)))
        document["others"] = [_document(other, top) for other in others]
        if earlier and change:
            document |= {"against": _document(earlier, top), "change": _change(change, report, top)}
        finish_with_json(document, problems, as_json=as_json)
    elif style == "html":
        click.echo(render_page([report, *others], earlier, checks).encode())
    else:
        beside = [comparison([report, *others])] if others else []
        shown = [*blocks(report, earlier, change, checks, top), *beside, *next_steps(report)]
        click.echo(format_blocks(shown, style))
    if problems:
        raise CheckFailed.of(problems)


def _of_recipe(name: str | None, report: SizeReport) -> Sequence[Budget]:
    if name is None:
        return ()
    from ortbuild.recipe.load import load_recipe

    if not (record := report.record):
        message = f"{report.file} does not say which variant it is, so no recipe's budget applies."
        raise InputError("usage", message, "Name an archive, or pass --budget.")
    budgets = load_recipe(name).budgets_for(record.target)
    validate_budgets(budgets, record.own_rows)
    return budgets


def _symbols(parts: Sequence[Part], top: int) -> list[dict[str, object]]:
    return [{"name": demangled(part.name), "bytes": part.bytes} for part in parts[:top]]


def _document(report: SizeReport, top: int) -> dict[str, object]:
    return {
        "file": report.file,
        "variant": report.record and report.record.variant,
        "libraries": report.record and report.record.binaries,
        "archive_bytes": report.archive_bytes,
        "bytes": report.bytes,
        "compressed": report.compressed,
        "levels": report.levels,
        "sections": list(map(asdict, report.sections)),
        "components": list(map(asdict, report.parts("component"))),
        "operators": list(map(asdict, report.parts("operator"))),
        "symbols": _symbols(report.parts("symbol"), top),
        "symbols_file": report.symbols_file,
    }


def _change(change: SizeChange, report: SizeReport, top: int) -> dict[str, object]:
    symbols = change.symbols and change.symbols[:top]
    return {
        "bytes": change.bytes,
        "compressed": change.compressed,
        "sections": _growth(change.sections, report.sections),
        "components": _growth(change.components, report.parts("component")),
        "operators": _growth(change.operators, report.parts("operator")),
        "symbols": _growth(symbols, report.parts("symbol"), demangled),
    }


def _growth(
    changes: Sequence[Part] | None, parts: Sequence[Part], label: Callable[[str], str] = str
) -> list[dict[str, object]] | None:
    if changes is None:
        return None
    sizes = {part.name: part.bytes for part in parts}
    return [
        {"name": label(each.name), "bytes": each.bytes, "remaining": sizes.get(each.name, 0)}
        for each in changes
    ]
