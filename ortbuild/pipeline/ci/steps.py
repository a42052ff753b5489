"""The steps that Taskcluster and GitHub Actions both run. Each writes a folder of the shared artifacts."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from ortbuild.archive.containers import stem_of
from ortbuild.archive.read import models_of
from ortbuild.checks import receipt
from ortbuild.checks.result import Check, problems
from ortbuild.exports.firefox import export_firefox, firefox_file
from ortbuild.pipeline.bench import BenchOptions, bench
from ortbuild.pipeline.build import build
from ortbuild.pipeline.ci.artifacts import STEP_ZIP, Artifacts, archives_named_in, remove_outputs, write_zip
from ortbuild.pipeline.ci.jobs import Job, github_workers, gpu_providers, job_of, jobs_of
from ortbuild.pipeline.ci.secrets import load_secret
from ortbuild.pipeline.delivery import delivered_files
from ortbuild.pipeline.fetch import fetch_sources
from ortbuild.pipeline.importing.run import runtime_for_plugin
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.plan import Selection
from ortbuild.release.add import Addition, add_archives
from ortbuild.release.file import read_manifest
from ortbuild.release.gate import Allowed, blocking_problem, gather_receipts, needed_waivers
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, OrtbuildError
from ortbuild.util.files import hash_file, replacing, write_json
from ortbuild.util.outputs import OutputKind
from ortbuild.util.reporter import Reporter
from ortbuild.verify.options import RunOptions
from ortbuild.verify.suite import verify_archive

_CONVOLUTION = "convolution.onnx"
_BENCH_REPORT = OutputKind.matching("a benchmark report", rb'\{\s*"model":.*"median_ms":')


def fetch_step(recipe: Recipe, name: str, bundle: Path, git_secret: str | None, reporter: Reporter) -> None:
    job = job_of(recipe, name)
    load_secret(git_secret)
    fetch_sources(_selection(recipe, job), bundle, Cache.default(), reporter)


def build_step(
    recipe: Recipe,
    name: str,
    artifacts: Artifacts,
    reporter: Reporter,
    *,
    digest: str | None,
    bundle: Path | None,
    trusted: bool,
    secret: str | None,
    git_secret: str | None,
    zipped: Path | None,
    firefox: Path | None,
) -> BuildResult:
    job, ci = job_of(recipe, name), recipe.ci
    if digest and digest.lower() != job.digest:
        raise InputError(
            "digest-changed",
            f"The inputs of {job.name} have the digest {job.digest} here, and the job is for {digest}.",
            "Give every job the same commit and the same release of ortbuild, with its line ends unchanged.",
        )
    load_secret(git_secret)
    writes = trusted and bool(ci.write_cache)
    try:
        load_secret(secret)
    except OrtbuildError as error:
        if job.plan.signing:
            raise
        reporter.note(f"Going on without writing to the shared cache. {error}")
        writes = False
    folder = artifacts.build(job.name).absolute()
    if firefox:
        firefox_file(job.plan, firefox)
    earlier = (file for archive in archives_named_in(folder) for file in delivered_files(archive).items())
    _prepare(folder, earlier, zipped)
    options = BuildOptions(
        out=folder,
        toolchain=job.toolchain,
        bundle=bundle,
        shared_cache=(ci.write_cache if writes else ci.cache) or os.environ.get("ORTBUILD_SHARED_CACHE"),
        write_cache=writes,
        sign=trusted,
        xz=ci.xz,
    )
    result = build(_selection(recipe, job), options, reporter)
    if zipped:
        write_zip(folder, _present(delivered_files(result.archive).items()), zipped)
    if firefox:
        export_firefox(result.archive, firefox)
    return result


def verify_step(
    recipe: Recipe, name: str, worker: str, artifacts: Artifacts, zipped: Path | None, reporter: Reporter
) -> tuple[Path, list[Check], list[str]]:
    """The archive, its checks, and those that are required. If all is well, a GPU's providers are timed."""
    job = job_of(recipe, name)
    if (worker := worker.lower()) not in (*job.verify_workers, *github_workers(recipe, job)):
        raise InputError(
            "usage", f"{job.name} is not verified on {worker}.", f"Name {' or '.join(job.verify_workers)}."
        )
    archive, providers = artifacts.archive(job.name), gpu_providers(job.plan, worker)
    converted = sorted(models_of(archive).glob("*.ort"))
    models = [*converted, *(model for model in job.plan.models if not converted or model.suffix == ".ort")]
    required = ["ep"] if providers else []
    folder = artifacts.checks(job.name, worker)
    receipt.RECEIPT.check_replaceable(receipt_file := folder / receipt.receipt_path(archive).name)
    _prepare(folder, _check_files(folder), zipped)
    cache = Cache.default()
    with runtime_for_plugin(job.plan, BuildOptions(), cache, reporter) as runtime:
        runs = (RunOptions(ep=ep, runtime=runtime) for ep in providers or ["cpu"])
        checks = [c for run in runs for c in verify_archive(archive, cache, reporter, run, models=models)]
        receipt.write_receipt(archive, dict.fromkeys(checks), receipt_file)
        if not problems(checks, required):
            if providers:
                _time_providers(job, [*filter(None, [runtime]), archive], models, providers, folder, reporter)
            if zipped:
                write_zip(folder, _present(_check_files(folder)), zipped)
    return archive, checks, required


def manifest_step(recipe: Recipe, artifacts: Artifacts, zipped: Path | None, reporter: Reporter) -> Addition:
    jobs, ci = jobs_of(recipe), recipe.ci
    archives = [artifacts.archive(job.name) for job in jobs]
    folder, manifest = artifacts.release, artifacts.manifest
    copies: dict[Path, tuple[Path, OutputKind]] = {}
    for job, archive in zip(jobs, archives, strict=True):
        for file, kind in delivered_files(archive).items():
            copies[folder / file.relative_to(archive.parent)] = file, kind
        for worker in {*job.verify_workers, job.worker}:
            for file in artifacts.checks(job.name, worker).glob(f"*{receipt.SUFFIX}"):
                copies[folder / "receipts" / f"{worker}-{file.name}"] = file, receipt.RECEIPT
    copies = {copy: (file, kind) for copy, (file, kind) in copies.items() if kind.is_at(file.resolve())}
    _STEP_MANIFEST.check_replaceable(manifest)
    for copy, (_, kind) in copies.items():
        kind.check_replaceable(copy)
    _prepare(folder, _release_files(artifacts), zipped)
    (folder / "receipts").mkdir(exist_ok=True)
    for copy, (file, _) in copies.items():
        with replacing(copy) as scratch:
            shutil.copyfile(file, scratch)
    files = list(dict.fromkeys(folder / archive.name for archive in archives))
    added = add_archives(manifest, files, ci.host or recipe.name, ci.versions, ci.api, supersede=True)
    receipts, allowed = gather_receipts([folder, folder / "receipts"]), Allowed(unverified=ci.allow)
    for entry in added.entries:
        for each in needed_waivers(entry, receipts):
            if not allowed.covers(each.check, each.status):
                reporter.note(f"A release would be refused. {blocking_problem(entry, each).message}")
    if zipped:
        write_zip(folder, [*_present(_release_files(artifacts)), folder / "receipts"], zipped)
    return added


def _selection(recipe: Recipe, job: Job) -> Selection:
    return Selection(recipe.reference, variant=job.name, source=job.source)


def _time_providers(
    job: Job, builds: list[Path], models: list[Path], providers: list[str], folder: Path, reporter: Reporter
) -> None:
    if "reduced" not in job.plan.features:
        models, data = [folder / _CONVOLUTION], _convolution()
        OutputKind.exactly("the model", data).write(models[0], data)
    for number, model in enumerate(models, 1):
        _BENCH_REPORT.check_replaceable(file := folder / f"bench-{number}-{model.stem}.json")
        report = bench(builds, model, BenchOptions(eps=providers), Cache.default(), reporter)
        write_json(file, report.document)


def _convolution() -> bytes:
    from ortbuild.verify.convolution import convolutional_case  # It imports onnx.

    return convolutional_case()[0]


def _check_files(folder: Path) -> Iterator[tuple[Path, OutputKind]]:
    """What `ci verify` may have written."""
    yield from ((receipt.receipt_path(archive), receipt.RECEIPT) for archive in archives_named_in(folder))
    yield from ((file, _BENCH_REPORT) for file in folder.glob("bench-[0-9]*-*.json"))
    if (folder / _CONVOLUTION).exists():
        yield folder / _CONVOLUTION, OutputKind.exactly("the model", _convolution())


def _is_step_manifest(file: Path) -> bool:
    """The step writes a first revision, beside `receipts`. Any other has what no step would write again."""
    try:
        signed = read_manifest(file).signed
    except InputError:
        return False
    return (
        signed.serial == 1
        and file.with_name("receipts").is_dir()
        and not any(entry.folder for entry in signed.entries)
    )


_STEP_MANIFEST = OutputKind("an unchanged manifest of `ci manifest`", _is_step_manifest)


def _release_files(artifacts: Artifacts) -> Iterator[tuple[Path, OutputKind]]:
    """What `ci manifest` wrote, going by its manifest. That comes last, so that a removal can resume."""
    if not _STEP_MANIFEST.is_at(artifacts.manifest):
        return
    folder = artifacts.release
    for entry in read_manifest(artifacts.manifest).signed.entries:
        archive = folder / Path(unquote(entry.url)).name
        for served in entry.web.files if entry.web else ():
            file = folder / stem_of(archive) / Path(unquote(served.url)).name
            yield file, OutputKind("the file of this build", partial(_has_hash, served.sha256))
        for file in folder.glob(f"receipts/*-{glob.escape(receipt.receipt_path(archive).name)}"):
            yield file, receipt.RECEIPT
        yield from delivered_files(archive).items()
    yield artifacts.manifest, _STEP_MANIFEST


def _has_hash(sha256: str, file: Path) -> bool:
    return hash_file(file) == sha256


def _present(files: Iterable[tuple[Path, OutputKind]]) -> list[Path]:
    return [path for path, kind in files if kind.is_at(path)]


def _prepare(folder: Path, earlier: Iterable[tuple[Path, OutputKind]], zipped: Path | None) -> None:
    """Make a step's folder, without what an earlier run of the step wrote there."""
    if zipped:
        STEP_ZIP.check_replaceable(zipped)
    remove_outputs(list(earlier))
    folder.mkdir(parents=True, exist_ok=True)
