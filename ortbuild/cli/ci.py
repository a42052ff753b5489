"""`ortbuild ci`: the job list, and the steps that Taskcluster and GitHub Actions both run."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ortbuild.cli.build_output import print_build
from ortbuild.cli.checks import report_checks
from ortbuild.cli.manifest import print_addition
from ortbuild.cli.options import (
    FILE,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    finish_with_json,
    json_option,
    list_option,
    print_json,
    print_result,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.publish import print_published
from ortbuild.cli.tables import Rows, format_blocks, text_table
from ortbuild.pipeline.ci import steps
from ortbuild.pipeline.ci.artifacts import Artifacts
from ortbuild.pipeline.ci.event import Event
from ortbuild.pipeline.ci.forecast import release_blockers
from ortbuild.pipeline.ci.jobs import github_workers, jobs_of, runner_of
from ortbuild.pipeline.ci.release import release_step, renew_step
from ortbuild.pipeline.ci.sizes import measure_all, released_manifest
from ortbuild.recipe.load import Recipe, load_recipe
from ortbuild.recipe.project import PROJECT_RECIPE
from ortbuild.size.budget import over_budget
from ortbuild.sources.releases import newer_releases
from ortbuild.util.errors import CheckFailed, Problem, summarize
from ortbuild.util.files import write_text
from ortbuild.util.outputs import OutputKind

_NAMED_CHANGES = 3
_SIZE_REPORT = OutputKind.matching("a size report", rb"\| *Variant *\| *Bytes *\| *Since the last release")

_recipe = click.option(
    "--recipe",
    metavar="NAME|FILE",
    callback=lambda _context, _option, name: load_recipe(name),
    help=f"Default: the project's {PROJECT_RECIPE}.",
)
_artifacts = click.option(
    "--artifacts",
    type=OUTPUT_FOLDER,
    default="artifacts",
    show_default=True,
    callback=lambda _context, _option, folder: Artifacts(folder),
    help="The folder that the steps share.",
)
_zip = click.option(
    "--zip", "zipped", type=OUTPUT_FILE, help="Also pack what this step wrote into this file."
)
_secret = click.option("--secret", metavar="NAME", help="Take variables from this secret of Taskcluster's.")
_git_secret = click.option(
    "--git-secret", metavar="NAME", help="Taskcluster's secret with ORTBUILD_GIT_TOKEN."
)
_out = click.option(
    "--out", default="published", show_default=True, help="Where to publish if the recipe does not say."
)
_expires = click.option("--expires", metavar="90d|DATE|never", help="The expiry, if the recipe does not say.")


@click.group("ci")
def command() -> None:
    """Spread a recipe's variants over a CI system.

    \f
    The steps hand files to each other in `--artifacts`: `builds/NAME/`, `checks/NAME/KIND/` and `release/`.
    One that runs again replaces only what it wrote before. The recipe must have a commit, as jobs might
    otherwise get different ones.
    """


@command.command()
@_recipe
@click.option("--fail", is_flag=True, help="Exit 1 if there is.")
@json_option
def outdated(recipe: Recipe, fail: bool, as_json: bool) -> None:
    """Say whether there is a newer release than the pinned one.

    \f
    JSON: `version`, and `newer`, a list of `{version, commit}`.
    """
    newer = newer_releases(recipe)
    document: dict[str, object] = {
        "version": recipe.version,
        "newer": [{"version": version, "commit": commit} for version, commit in newer.items()],
    }
    text = f"No release is newer than {recipe.version}."
    if newer:
        message = f"The recipe pins {recipe.version}. Newer releases: {summarize(newer)}."
        next = "`ortbuild recipe update --to latest` moves it to the newest."
        if fail:
            raise CheckFailed.of([Problem("newer-release", message, next)], document)
        text = f"{message} {next}"
    print_result(document, text, as_json=as_json)


@command.command()
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1)
@_recipe
@click.option(
    "--release", is_flag=True, help="Exit 1 if a release would be refused. A release's workflow implies it."
)
@json_option
def matrix(patterns: tuple[str, ...], recipe: Recipe, release: bool, as_json: bool) -> None:
    """List the variants as jobs, with their runners.

    \f
    A digest covers a variant's Plan, patches, models, custom operators and pinned tools, and ortbuild's own
    code. A release is a pre-release if it is marked so, or if its tag is like `1.2.0-x` or `141.0b3`, or has
    a word such as `rc`, `beta` or `nightly`.

    JSON: `include`, with each build's `name`, `variant`, `platform`, `arch`, `worker`, `runner`, `digest`,
    `pinned` and `arguments`; `verify`, with each check's `name`, `worker` and `runner`; `publishes`; and the
    `blockers` of a release.
    """
    jobs, event = jobs_of(recipe, patterns), Event.current()
    workers = {job.name: github_workers(recipe, job, hosted_only=event.is_from_fork) for job in jobs}
    blockers = [each for job in jobs for each in release_blockers(recipe, job, github_workers(recipe, job))]
    if blockers and (release or event.publishes):
        raise CheckFailed.of(blockers)
    reporter = make_reporter()
    if event.is_prerelease:
        reporter.note(f"{event.tag} is a pre-release, so it will not be published")
    for each in blockers:
        reporter.note(f"{each.message} {each.next}")
    if not as_json:
        rows = [
            (
                job.name,
                job.worker,
                " ".join(workers[job.name]),
                job.digest[:12] if job.pinned else "not pinned",
            )
            for job in jobs
        ]
        click.echo(text_table([("Variant", "Built on", "Verified on", "Digest"), *rows]))
        return

    def on(worker: str) -> dict[str, object]:
        return {"worker": worker, "runner": runner_of(recipe, worker, hosted_only=event.is_from_fork)}

    builds = [
        {"name": job.name, "variant": job.plan.variant, "platform": job.plan.platform, "arch": job.plan.arch}
        | on(job.worker)
        | {"digest": job.digest, "pinned": job.pinned, "arguments": job.arguments}
        for job in jobs
    ]
    print_json(
        {
            "include": builds,
            "verify": [{"name": name} | on(kind) for name, kinds in workers.items() for kind in kinds],
            "publishes": event.publishes,
            "blockers": list(map(asdict, blockers)),
        }
    )


@command.command()
@click.argument("name")
@_recipe
@click.option("--bundle", type=OUTPUT_FILE, required=True, help="As for `fetch`.")
@_git_secret
@json_option
def fetch(name: str, recipe: Recipe, bundle: Path, git_secret: str | None, as_json: bool) -> None:
    """Write one variant's sources into a bundle."""
    steps.fetch_step(recipe, name, bundle, git_secret, make_reporter())
    print_result({"bundle": bundle}, f"Wrote {bundle}", as_json=as_json)


@command.command()
@click.argument("name")
@_recipe
@_artifacts
@click.option("--digest", metavar="HEX", help="Refuse to build if the inputs here have another.")
@click.option("--bundle", type=FILE, help="As for `build`.")
@click.option("--trusted", is_flag=True, help="Write to the shared cache, and sign libraries.")
@_secret
@_git_secret
@_zip
@click.option("--firefox", type=OUTPUT_FOLDER, help="Also `export firefox` to here.")
@json_option
def build(name: str, recipe: Recipe, artifacts: Artifacts, as_json: bool, **flags: Any) -> None:
    """Build one variant, with its sources and toolchain pinned."""
    started = time.monotonic()
    result = steps.build_step(recipe, name, artifacts, make_reporter(), **flags)
    print_build(result, started, None, as_json=as_json)


@command.command()
@click.argument("name")
@click.option("--worker", required=True, metavar="KIND", help="This machine's kind, as `ci matrix` names it.")
@_recipe
@_artifacts
@_zip
@json_option
def verify(
    name: str, worker: str, recipe: Recipe, artifacts: Artifacts, zipped: Path | None, as_json: bool
) -> None:
    """Verify one variant's archive here.

    On a GPU, its providers are required to run, and are timed.
    """
    archive, checks, required = steps.verify_step(recipe, name, worker, artifacts, zipped, make_reporter())
    report_checks({"archive": str(archive)}, checks, required, as_json=as_json)


@command.command()
@_recipe
@_artifacts
@click.option("--out", type=OUTPUT_FILE, help="Also write the report to this file.")
@click.option("--store", metavar="github://…", help="Where releases go if the recipe does not say.")
@json_option
def sizes(recipe: Recipe, artifacts: Artifacts, out: Path | None, store: str | None, as_json: bool) -> None:
    """Compare sizes with the last release and with budgets.

    The report is in Markdown.
    """
    if out:
        _SIZE_REPORT.check_replaceable(out)
    grown = list(measure_all(jobs_of(recipe), artifacts, released_manifest(recipe, store), make_reporter()))
    rows = [["Variant", "Bytes", "Since the last release", "zstd", "Largest changes"]]
    for each in grown:
        parts = sorted((each.change and each.change.components) or (), key=lambda part: -abs(part.bytes))
        named = ", ".join(f"{part.name} {part.bytes:+,}" for part in parts[:_NAMED_CHANGES] if part.bytes)
        growth = f"{each.change.bytes:+,}" if each.change else "new"
        rows.append(
            [each.name, f"{each.report.bytes:,}", growth, f"{each.report.compressed['zstd']:,}", named]
        )
    budgets = [f"{each.name}: {b.name} {b.status}: {b.detail}" for each in grown for b in each.budgets]
    blocks: list[str | Rows] = [rows, *budgets]
    if out:
        write_text(out, format_blocks(blocks, "markdown") + "\n")
    problems = over_budget(check for each in grown for check in each.budgets)
    if as_json:
        variants = [
            {"name": each.name, "bytes": each.report.bytes, "compressed": each.report.compressed}
            | {"growth": each.change and each.change.bytes, "checks": list(map(asdict, each.budgets))}
            for each in grown
        ]
        finish_with_json({"variants": variants}, problems, as_json=True)
        return
    click.echo(format_blocks(blocks, "markdown"))
    if problems:
        raise CheckFailed.of(problems)


@command.command()
@_recipe
@_artifacts
@_zip
@json_option
def manifest(recipe: Recipe, artifacts: Artifacts, zipped: Path | None, as_json: bool) -> None:
    """Gather the archives and receipts, with an unsigned manifest."""
    print_addition(
        artifacts.manifest, steps.manifest_step(recipe, artifacts, zipped, make_reporter()), as_json=as_json
    )


@command.command()
@_recipe
@_artifacts
@_secret
@_out
@_expires
@json_option
def release(recipe: Recipe, artifacts: Artifacts, as_json: bool, **flags: Any) -> None:
    """Sign with the key in ORTBUILD_KEY, and publish."""
    print_published(release_step(recipe, artifacts, make_reporter(), **flags), as_json=as_json)


@command.command()
@_recipe
@list_option("--revoke", "revoked", "ID,...", "Also take these builds back.")
@click.option("--reason", metavar="TEXT", help="As for `manifest revoke`.")
@_secret
@_out
@_expires
@json_option
def renew(recipe: Recipe, as_json: bool, **flags: Any) -> None:
    """Sign the published manifest again, with a later expiry."""
    if published := renew_step(recipe, make_reporter(), **flags):
        print_published(published, as_json=as_json)
    else:
        print_result({"manifest": None, "changed": False}, "Nothing is published yet.", as_json=as_json)
