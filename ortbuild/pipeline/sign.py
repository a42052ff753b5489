"""Sign an archive that was built elsewhere."""

from pathlib import Path

from ortbuild.archive.attestations import write_attestations
from ortbuild.archive.containers import XZ, ZSTD
from ortbuild.archive.read import read_record, symbols_of
from ortbuild.archive.record import Record
from ortbuild.checks.receipt import read_receipt, write_receipt
from ortbuild.checks.result import Check, problems
from ortbuild.pipeline.delivery import check_deliverable, deliver, deliver_xz
from ortbuild.pipeline.signer import prepare_signer
from ortbuild.recipe.load import load_recipe
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.suite import verify_archive


def sign_archive(
    archive: Path, recipe_name: str | None, out: Path, cache: Cache, reporter: Reporter
) -> tuple[Record, tuple[Check, ...], dict[str, Path]]:
    """The signed build's record and checks, and unless one failed its `archive` and any `xz` in `out`."""
    record, recipe = read_record(archive), load_recipe(recipe_name)
    if not (signing := recipe.signing_for(record.target)):
        message = f"The recipe {recipe.name} has no signing command for {record.variant}."
        raise InputError(
            "not-signable", message, "Add one under [[signing]]. It is for macos, ios and windows."
        )
    signer, xz = prepare_signer(signing), XZ.beside(archive).is_file()
    with cache.scratch(f"signing-{record.id[:16]}", reporter) as work:
        with reporter.step("Signing"):
            record, signed = signer.sign_archive(archive, work, reporter)
        checks = verify_archive(signed, cache, reporter)
        if problems(checks):
            return record, checks, {}
        check_deliverable(out / signed.name, xz=xz)
        if symbols_of(signed).is_file():
            deliver(symbols_of(signed), out)
        delivered = {"archive": deliver(signed, out)}
        if xz:
            delivered["xz"] = deliver_xz(signed, out, reporter)
    # A signature mends no failure, and this host may not have run that check.
    copies = filter(Path.is_file, dict.fromkeys((archive, ZSTD.beside(archive), XZ.beside(archive))))
    failed = dict.fromkeys(c for copy in copies for c in read_receipt(copy) or () if c.status == "failed")
    for check in failed:
        reporter.note(f"The receipt keeps the failed check {check.name} of {archive.name}")
    write_receipt(delivered["archive"], [*checks, *failed])
    for each in delivered.values():
        write_attestations(each, reused=False, recipe_files=recipe.files)
    return record, checks, delivered
