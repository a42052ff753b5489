"""The steps that Taskcluster and GitHub Actions both run. Each writes a folder of the shared artifacts."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ortbuild.archive.read import models_of
from ortbuild.checks import receipt
from ortbuild.checks.result import Check, problems
from ortbuild.exports.firefox import export_firefox
from ortbuild.pipeline.bench import BenchOptions, bench
from ortbuild.pipeline.build import build
from ortbuild.pipeline.ci.artifacts import Artifacts, write_zip
from ortbuild.pipeline.ci.jobs import Job, gpu_providers, job_of, jobs_of
from ortbuild.pipeline.ci.secrets import read_secret
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.plan import Selection
from ortbuild.release.add import Addition, add_archives
from ortbuild.release.publish import Published, PublishOptions, publish
from ortbuild.release.remote import load_signing_options
from ortbuild.stores.locations import open_store
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, OrtbuildError
from ortbuild.util.files import remove, write_json
from ortbuild.util.reporter import Reporter
from ortbuild.verify.options import RunOptions
from ortbuild.verify.suite import verify_archive

_KEY = "env:ORTBUILD_KEY"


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
    writes = trusted and bool(ci.write_cache)
    try:
        _load_secret(secret)
    except OrtbuildError as error:
        if job.plan.signing:
            raise
        reporter.note(f"Going on without writing to the shared cache. {error}")
        writes = False
    with _output_folder(artifacts.build(job.name), zipped) as folder:
        options = BuildOptions(
            out=folder,
            toolchain=job.toolchain,
            bundle=bundle,
            shared_cache=(ci.write_cache if writes else ci.cache) or os.environ.get("ORTBUILD_SHARED_CACHE"),
            write_cache=writes,
            sign=trusted,
        )
        result = build(
            Selection(str(recipe.path), variant=job.name, source=job.plan.source_set), options, reporter
        )
    if firefox:
        export_firefox(result.archive, firefox)
    return result


def verify_step(
    recipe: Recipe, name: str, worker: str, artifacts: Artifacts, zipped: Path | None, reporter: Reporter
) -> tuple[Path, list[Check], list[str]]:
    """The archive, its checks, and those that are required. If all is well, a GPU's providers are timed."""
    job = job_of(recipe, name)
    if (worker := worker.lower()) not in job.verify_workers:
        raise InputError(
            "usage", f"{job.name} is not verified on {worker}.", f"Name {' or '.join(job.verify_workers)}."
        )
    archive, providers = artifacts.archive(job.name), gpu_providers(job.plan, worker)
    converted = sorted(models_of(archive).glob("*.ort"))
    models = [*converted, *(model for model in job.plan.models if not converted or model.suffix == ".ort")]
    required = ["ep"] if providers else []
    folder = _empty(artifacts.checks(job.name, worker))
    checks = [
        check
        for ep in providers or ["cpu"]
        for check in verify_archive(archive, Cache.default(), reporter, RunOptions(ep=ep), models=models)
    ]
    receipt.write_receipt(archive, dict.fromkeys(checks), folder / receipt.receipt_path(archive).name)
    if not problems(checks, required):
        if providers:
            _time_providers(job, archive, models, providers, folder, reporter)
        if zipped:
            write_zip(folder, zipped)
    return archive, checks, required


def manifest_step(recipe: Recipe, artifacts: Artifacts, zipped: Path | None) -> Addition:
    jobs, ci = jobs_of(recipe), recipe.ci
    archives = [artifacts.archive(job.name) for job in jobs]
    with _output_folder(artifacts.release, zipped) as folder:
        (folder / "receipts").mkdir()
        for job, archive in zip(jobs, archives, strict=True):
            shutil.copytree(archive.parent, folder, dirs_exist_ok=True)
            for worker in job.verify_workers:
                for file in artifacts.checks(job.name, worker).glob(f"*{receipt.SUFFIX}"):
                    shutil.copyfile(file, folder / "receipts" / f"{worker}-{file.name}")
        files = list(dict.fromkeys(folder / archive.name for archive in archives))
        return add_archives(
            artifacts.manifest, files, ci.host or recipe.name, ci.versions, ci.api, supersede=True
        )


def release_step(
    recipe: Recipe, artifacts: Artifacts, secret: str | None, out: str, reporter: Reporter
) -> Published:
    _load_secret(secret)
    ci, receipts = recipe.ci, artifacts.release / "receipts"
    options = PublishOptions(load_signing_options([_KEY], expires=ci.expires), [receipts], ci.allow)
    return publish(artifacts.manifest, open_store(ci.publish or out), options, reporter)


def _time_providers(
    job: Job, archive: Path, models: list[Path], providers: list[str], folder: Path, reporter: Reporter
) -> None:
    if "reduced" not in job.plan.features:
        from ortbuild.verify.convolution import convolutional_case  # It imports onnx.

        models = [folder / "convolution.onnx"]
        models[0].write_bytes(convolutional_case()[0])
    for number, model in enumerate(models, 1):
        report = bench([archive], model, BenchOptions(eps=providers), Cache.default(), reporter)
        write_json(folder / f"bench-{number}-{model.stem}.json", report.document)


def _load_secret(name: str | None) -> None:
    if name:
        os.environ.update(read_secret(name))


def _empty(folder: Path) -> Path:
    remove(folder)
    folder.mkdir(parents=True)
    return folder


@contextmanager
def _output_folder(folder: Path, zipped: Path | None) -> Iterator[Path]:
    """A step's own folder, without what an earlier run left. It is packed if the step succeeds."""
    yield _empty(folder)
    if zipped:
        write_zip(folder, zipped)
