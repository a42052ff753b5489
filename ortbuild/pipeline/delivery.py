"""From an archive in the cache to the user's folder: signed, checked, and with the files beside it."""

import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from ortbuild.archive.attestations import PROVENANCE, PROVENANCE_FILE, SBOM, SBOM_FILE, write_attestations
from ortbuild.archive.containers import XZ, ZSTD
from ortbuild.archive.read import hash_tar, models_of, profile_of, read_record, symbols_of
from ortbuild.archive.write import write_xz
from ortbuild.checks.receipt import RECEIPT, add_to_receipt, read_receipt, receipt_path
from ortbuild.checks.result import Check, problems
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.signer import Signer
from ortbuild.recipe.plan import Plan
from ortbuild.util.cache import Cache
from ortbuild.util.errors import CheckFailed, InputError
from ortbuild.util.files import hash_file, remove, remove_leftovers, replacing
from ortbuild.util.outputs import OutputKind
from ortbuild.util.reporter import Reporter

# These have the build's id in their paths, so their format is enough to know them by, even if damaged.
_ARCHIVE = OutputKind.matching("an archive", re.escape(ZSTD.magic))
_XZ_ARCHIVE = OutputKind.matching("an archive", re.escape(XZ.magic))
CONVERTED_MODEL = OutputKind.matching("a converted model", rb"....ORTM")
PROFILE = OutputKind.matching("a profile", re.escape(ZSTD.magic))

Verify = Callable[[Path], Sequence[Check]]


def deliver_build(
    result: BuildResult,
    plan: Plan,
    options: BuildOptions,
    signer: Signer | None,
    verify: Verify,
    extra_checks: Verify | None,
    cache: Cache,
    reporter: Reporter,
) -> BuildResult:
    """The caller has locked the folder of `result.archive`. `verify` is for a signed copy."""
    with ExitStack() as stack:
        if signer:
            # Never from the cache: a signature has a time in it, and its key may have changed.
            remove(work := stack.enter_context(cache.locked("work", f"signing-{result.id[:16]}", reporter)))
            with reporter.step("Signing"):
                record, archive = signer.sign_archive(result.archive, work, reporter)
            checks = passing(archive, verify(archive), work)
            result = replace(
                result, id=record.id, archive=archive, symbols=symbols_of(archive), checks=checks
            )
        check_deliverable(options.out / result.archive.name, xz=options.xz)
        if extra_checks:
            merged = {(c.name, c.model_hash): c for c in (*result.checks, *extra_checks(result.archive))}
            result = replace(result, checks=passing(result.archive, tuple(merged.values())))
        xz = deliver_xz(result.archive, options.out, reporter) if options.xz else None
        archive, symbols = (deliver(file, options.out) for file in (result.archive, result.symbols))
        if signer:
            remove(work)
    # The results of a cached build may be older than a failure that `verify --receipt` has found since.
    failed = {c.name for c in read_receipt(archive) or () if c.status == "failed"} if result.cached else set()
    add_to_receipt(archive, (check for check in result.checks if check.name not in failed))
    for each in filter(None, (archive, xz)):
        write_attestations(each, reused=result.cached and not signer, recipe_files=plan.recipe_files)
    return replace(result, archive=archive, symbols=symbols, xz=xz)


def passing(archive: Path, checks: Sequence[Check], work: Path | None = None) -> tuple[Check, ...]:
    if failures := problems(checks):
        record, advice = read_record(archive), f"The archive was not delivered. Look into {archive}"
        advice += f" and the work folder {work}" if work else ""
        document = {"id": record.id, "variant": record.variant, "checks": list(map(asdict, checks))}
        raise CheckFailed.of((replace(failure, next=advice) for failure in failures), document)
    return tuple(checks)


def delivered_files(archive: Path) -> dict[Path, OutputKind]:
    """An archive, what a build writes beside it, and the converted models and profile that are there."""
    models = dict.fromkeys(sorted(models_of(archive).glob("*.ort")), CONVERTED_MODEL)
    profiles = dict.fromkeys(filter(Path.exists, [profile_of(archive)]), PROFILE)
    return models | profiles | _fixed_files(archive, xz=True)


def _fixed_files(archive: Path, *, xz: bool) -> dict[Path, OutputKind]:
    files = {receipt_path(archive): RECEIPT, symbols_of(archive): _ARCHIVE}
    return files | (_attested(XZ.beside(archive), _XZ_ARCHIVE) if xz else {}) | _attested(archive, _ARCHIVE)


def _attested(archive: Path, kind: OutputKind) -> dict[Path, OutputKind]:
    return {
        archive.with_name(archive.name + SBOM): SBOM_FILE,
        archive.with_name(archive.name + PROVENANCE): PROVENANCE_FILE,
        archive: kind,
    }


def check_deliverable(archive: Path, *, xz: bool) -> None:
    for path, kind in _fixed_files(archive, xz=xz).items():
        kind.check_replaceable(path)


def deliver(file: Path, out: Path, kind: OutputKind = _ARCHIVE) -> Path:
    delivered = out.absolute() / file.name
    if not delivered.is_file() or hash_file(delivered) != hash_file(file):
        kind.check_replaceable(delivered)
        remove_leftovers(delivered)
        with replacing(delivered) as scratch:
            shutil.copyfile(file, scratch)
    return delivered


def deliver_xz(archive: Path, out: Path, reporter: Reporter) -> Path:
    """`archive` is in a locked folder of the cache, where its xz copy stays for the next build."""
    copy, is_current = XZ.beside(archive), False
    with suppress(InputError):
        is_current = hash_tar(copy) == hash_tar(archive)
    if not is_current:
        with reporter.step("Compressing with xz"):
            write_xz(archive)
    return deliver(copy, out, _XZ_ARCHIVE)
