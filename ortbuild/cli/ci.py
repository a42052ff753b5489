"""`ortbuild ci`: the job list, and the steps that Taskcluster and GitHub Actions both run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.ci.starter import RECIPE_FILE
from ortbuild.cli.options import finish_with_json, json_option, print_json
from ortbuild.cli.tables import Rows, print_blocks, text_table
from ortbuild.pipeline.ci.artifacts import Artifacts, write_zip
from ortbuild.pipeline.ci.jobs import gpu_providers, job_of, jobs_of, runner_of
from ortbuild.recipe.load import Recipe, load_recipe
from ortbuild.util.errors import CheckFailed, InputError, OrtbuildError
from ortbuild.util.files import remove, replacing

_KEY = "ORTBUILD_KEY"
_NAMED_CHANGES = 3
_FILE = click.Path(dir_okay=False, path_type=Path)

_recipe = click.option(
    "--recipe",
    metavar="NAME|FILE",
    callback=lambda _context, _option, name: load_recipe(
        name or (RECIPE_FILE if Path(RECIPE_FILE).is_file() else None)
    ),
    help=f"Default: {RECIPE_FILE} if there is one here.",
)
_artifacts = click.option(
    "--artifacts",
    type=click.Path(file_okay=False, path_type=Path),
    default="artifacts",
    show_default=True,
    callback=lambda _context, _option, folder: Artifacts(folder),
    help="The folder that the steps share.",
)
_zip = click.option("--zip", "zipped", type=_FILE, help="Also pack what this step wrote into this file.")
_secret = click.option("--secret", metavar="NAME", help="Take variables from this secret of Taskcluster's.")


@click.group("ci")
def command() -> None:
    """Spread a recipe's variants over a CI system."""


@command.command()
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1)
@_recipe
@json_option
def matrix(patterns: tuple[str, ...], recipe: Recipe, as_json: bool) -> None:
    """List the variants as jobs, with their runners."""
    jobs = jobs_of(recipe, patterns)
    if not as_json:
        rows = [
            (job.name, job.worker, " ".join(job.checkers), job.digest[:12] if job.pinned else "not pinned")
            for job in jobs
        ]
        click.echo(text_table([("Variant", "Built on", "Verified on", "Digest"), *rows]))
        return

    def on(worker: str) -> dict[str, object]:
        return {"worker": worker, "runner": runner_of(recipe, worker)}

    builds = [
        {"name": job.name, "variant": job.plan.variant, "platform": job.plan.platform, "arch": job.plan.arch}
        | on(job.worker)
        | {"digest": job.digest, "pinned": job.pinned, "arguments": job.arguments}
        for job in jobs
    ]
    print_json(
        {
            "include": builds,
            "verify": [{"name": job.name} | on(each) for job in jobs for each in job.checkers],
        }
    )


@command.command()
@click.argument("name")
@_recipe
@_artifacts
@click.option("--digest", metavar="HEX", help="Refuse to build if the inputs here have another.")
@click.option("--bundle", type=_FILE, help="As for `build`.")
@click.option("--trusted", is_flag=True, help="Write to the shared cache, and sign libraries.")
@_secret
@_zip
@click.option(
    "--firefox", type=click.Path(file_okay=False, path_type=Path), help="Also `export firefox` to here."
)
@json_option
def build(
    name: str,
    recipe: Recipe,
    artifacts: Artifacts,
    digest: str | None,
    bundle: Path | None,
    trusted: bool,
    secret: str | None,
    zipped: Path | None,
    firefox: Path | None,
    as_json: bool,
) -> None:
    """Build one variant, with its source set and toolchain pinned."""
    job, ci = job_of(recipe, name), recipe.ci
    if digest and digest.lower() != job.digest:
        raise InputError(
            "digest-changed",
            f"The inputs of {job.name} have the digest {job.digest} here, and the job is for {digest}.",
            "Give every job the same commit and the same release of ortbuild, with its line ends unchanged.",
        )
    writes = trusted and bool(ci.write_cache)
    try:
        _load(secret)
    except OrtbuildError as error:
        if job.plan.signing:
            raise
        click.echo(f"Going on without writing to the shared cache. {error}", err=True)
        writes = False
    os.environ.pop("ORTBUILD_WRITE_CACHE", None)
    cache = ci.write_cache if writes else ci.cache
    arguments = [
        f"--recipe={recipe.path}",
        *job.arguments,
        *["--write-cache"] * writes,
        *["--no-sign"] * (not trusted),
    ]
    arguments += [*[f"--shared-cache={cache}"] * bool(cache), *[f"--bundle={bundle}"] * bool(bundle)]
    with _writing(artifacts.build(job.name), zipped) as folder:
        _run("build", [*arguments, f"--out={folder}"], as_json)
    if firefox:
        from ortbuild.exports.firefox import export_firefox

        export_firefox(artifacts.archive(job.name), firefox)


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
    """Verify one variant's archive here. On a GPU, require its providers to run, and time them."""
    from ortbuild.archive.read import SUFFIX
    from ortbuild.checks.receipt import receipt_of, write_receipt
    from ortbuild.cli.checks import report_checks
    from ortbuild.cli.progress import make_reporter
    from ortbuild.util.cache import Cache
    from ortbuild.verify.convolution import convolutional_case
    from ortbuild.verify.options import RunOptions
    from ortbuild.verify.suite import verify_archive

    job = job_of(recipe, name)
    if (worker := worker.lower()) not in job.checkers:
        raise InputError(
            "usage", f"{job.name} is not verified on {worker}.", f"Name {' or '.join(job.checkers)}."
        )
    archive, providers = artifacts.archive(job.name), gpu_providers(job.plan, worker)
    converted = sorted(archive.with_name(archive.name.removesuffix(SUFFIX) + ".models").glob("*.ort"))
    models = [*converted, *(model for model in job.plan.models if not converted or model.suffix == ".ort")]
    with _writing(artifacts.checks(job.name, worker), zipped) as folder:
        checks = [
            check
            for ep in providers or ["cpu"]
            for check in verify_archive(
                archive, Cache.default(), make_reporter(), RunOptions(ep=ep), models=models
            )
        ]
        write_receipt(archive, dict.fromkeys(checks), folder / receipt_of(archive).name)
        report_checks({"archive": str(archive)}, checks, ["ep"] * bool(providers), as_json=as_json)
        if providers and "reduced" not in job.plan.features:
            models = [folder / "convolution.onnx"]
            models[0].write_bytes(convolutional_case()[0])
        for place, model in enumerate(models if providers else (), 1):
            with _printing_to(folder / f"bench-{place}-{model.stem}.json"):
                _run("bench", [str(archive), f"--model={model}", f"--ep={','.join(providers)}"], True)


@command.command()
@_recipe
@_artifacts
@click.option("--out", type=_FILE, help="Also write the report to this file.")
@json_option
def sizes(recipe: Recipe, artifacts: Artifacts, out: Path | None, as_json: bool) -> None:
    """Report in Markdown how each variant has grown since the last release, and hold its budgets."""
    from ortbuild.pipeline.ci.sizes import measure_all
    from ortbuild.size.budget import over_budget

    grown = list(measure_all(jobs_of(recipe), artifacts, recipe.ci.released))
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
        with _printing_to(out):
            print_blocks(blocks, "markdown")
    problems = over_budget(check for each in grown for check in each.budgets)
    if as_json:
        variants = [
            {"name": each.name, "bytes": each.report.bytes, "compressed": each.report.compressed}
            | {"growth": each.change and each.change.bytes, "checks": list(map(asdict, each.budgets))}
            for each in grown
        ]
        finish_with_json({"variants": variants}, problems, as_json=True)
        return
    print_blocks(blocks, "markdown")
    if problems:
        raise CheckFailed.of(problems)


@command.command()
@_recipe
@_artifacts
@_zip
@json_option
def manifest(recipe: Recipe, artifacts: Artifacts, zipped: Path | None, as_json: bool) -> None:
    """Gather every archive and receipt into one folder, with a manifest that is not signed yet."""
    from ortbuild.checks.receipt import SUFFIX

    jobs, ci = jobs_of(recipe), recipe.ci
    archives = [artifacts.archive(job.name) for job in jobs]
    with _writing(artifacts.release, zipped) as folder:
        (folder / "receipts").mkdir()
        for job, archive in zip(jobs, archives, strict=True):
            shutil.copytree(archive.parent, folder, dirs_exist_ok=True)
            for worker in job.checkers:
                for receipt in artifacts.checks(job.name, worker).glob(f"*{SUFFIX}"):
                    shutil.copyfile(receipt, folder / "receipts" / f"{worker}-{receipt.name}")
        offer = [
            f"--host={ci.host or recipe.name}",
            f"--versions={ci.versions}",
            *[f"--api={ci.api}"] * bool(ci.api),
        ]
        files = dict.fromkeys(str(folder / archive.name) for archive in archives)
        _run("manifest", ["add", str(artifacts.manifest), *files, *offer, "--supersede"], as_json)


@command.command()
@_recipe
@_artifacts
@_secret
@click.option(
    "--out", default="published", show_default=True, help="Where to publish if the recipe does not say."
)
@json_option
def release(recipe: Recipe, artifacts: Artifacts, secret: str | None, out: str, as_json: bool) -> None:
    """Sign with the key in ORTBUILD_KEY, and publish."""
    _load(secret)
    ci = recipe.ci
    arguments = [str(artifacts.manifest), f"--to={ci.publish or out}", f"--key=env:{_KEY}"]
    arguments += [f"--receipts={artifacts.release / 'receipts'}", *(f"--allow={name}" for name in ci.allow)]
    _run("publish", [*arguments, *[f"--expires={ci.expires}"] * bool(ci.expires)], as_json)


def _load(secret: str | None) -> None:
    if secret:
        from ortbuild.pipeline.ci.secrets import read_secret

        os.environ.update(read_secret(secret))


def _run(name: str, arguments: Sequence[str], as_json: bool) -> None:
    from ortbuild.cli.main import cli

    cli.main([name, *arguments, *["--json"] * as_json], prog_name="ortbuild", standalone_mode=False)


@contextmanager
def _writing(folder: Path, zipped: Path | None) -> Iterator[Path]:
    """A step's own folder, without what an earlier run left."""
    remove(folder)
    folder.mkdir(parents=True)
    yield folder
    if zipped:
        write_zip(folder, zipped)


@contextmanager
def _printing_to(file: Path) -> Iterator[None]:
    with replacing(file) as scratch, scratch.open("w", encoding="utf-8") as stream, redirect_stdout(stream):
        yield
