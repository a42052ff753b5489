"""`ortbuild build --all`, and patterns of variants."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import click

from ortbuild.archive.read import read_record
from ortbuild.cli.options import print_json
from ortbuild.cli.progress import clock
from ortbuild.cli.tables import printable, text_table
from ortbuild.pipeline.build import BuildResult
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.variants import in_sharing_order, matching
from ortbuild.util.errors import MissingTool, OrtbuildError, from_os_error
from ortbuild.util.reporter import Reporter
from ortbuild.util.units import format_size


def build_many(
    selection: Selection,
    host: BuildHost,
    make: Callable[[Selection, Plan], BuildResult],
    reporter: Reporter,
    *,
    as_json: bool,
) -> None:
    recipe = load_recipe(selection.recipe)
    selections = {
        name: replace(selection, variant=name) for name in matching(recipe, [selection.variant or "*"])
    }
    plans, seconds = {}, dict.fromkeys(selections, 0.0)
    outcomes: dict[str, BuildResult | OrtbuildError] = {}

    def fail(name: str, error: OrtbuildError) -> None:
        outcomes[name] = error
        reporter.note(f"{name} failed: {printable(str(error).splitlines()[0])}")

    for name, each in selections.items():
        try:
            plans[name] = resolve_recipe(recipe, each, host)
        except OrtbuildError as error:
            fail(name, error)
    for place, name in enumerate(in_sharing_order(plans), 1):
        reporter.note(f"Variant {place} of {len(plans)}: {name}")
        started = time.monotonic()
        try:
            outcomes[name] = make(selections[name], plans[name])
        except OSError as error:
            fail(name, from_os_error(error))
        except OrtbuildError as error:
            fail(name, error)
        seconds[name] = round(time.monotonic() - started, 2)

    rows = [{"name": name, "seconds": seconds[name]} | _facts(outcome) for name, outcome in outcomes.items()]
    if not as_json:
        click.echo(
            text_table(
                [("Variant", "Result", "Time", "Libraries", "Archive", "Unverified"), *map(_cells, rows)]
            )
        )
    if failures := {name: each for name, each in outcomes.items() if isinstance(each, OrtbuildError)}:
        # A missing SDK must not hide a variant that is broken.
        worst = max(
            failures.values(), key=lambda error: (not isinstance(error, MissingTool), error.exit_code)
        )
        failure = type(worst).of(
            replace(problem, message=f"{name}: {problem.message}")
            for name, error in failures.items()
            for problem in error.problems
        )
        failure.document = {"builds": rows}
        raise failure
    if as_json:
        print_json({"builds": rows})


def _facts(outcome: BuildResult | OrtbuildError) -> dict[str, Any]:
    if isinstance(outcome, OrtbuildError):
        status = "unavailable" if isinstance(outcome, MissingTool) else "failed"
        return outcome.document | {"status": status, "errors": list(map(asdict, outcome.problems))}
    record = read_record(outcome.archive)
    return {
        "status": "cached" if outcome.cached else "built",
        "bytes": sum(record.files[name].size for name in record.binaries),
        "archive_bytes": outcome.archive.stat().st_size,
        **json.loads(json.dumps(asdict(outcome), default=str)),
    }


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    sizes = (format_size(row[key]) if "errors" not in row else "" for key in ("bytes", "archive_bytes"))
    unverified = sum(check["status"] == "unverified" for check in row.get("checks", ()))
    return row["name"], row["status"], clock(row["seconds"]), *sizes, str(unverified or "")
