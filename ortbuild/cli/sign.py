"""`ortbuild sign`: sign an archive that was built elsewhere."""

from __future__ import annotations

from pathlib import Path

import click

from ortbuild.cli.checks import report_checks
from ortbuild.cli.options import json_option
from ortbuild.util.errors import InputError


@click.command("sign")
@click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--recipe", metavar="NAME|FILE", required=True, help="The recipe with the signing command.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="dist",
    show_default=True,
    help="Where the signed archive goes.",
)
@json_option
def command(archive: Path, recipe: str, out: Path, as_json: bool) -> None:
    """Sign the libraries of an archive with a recipe's command, then repack and verify it."""
    from ortbuild.archive.attestations import write_attestations
    from ortbuild.archive.read import read_record, symbols_of
    from ortbuild.checks.receipt import write_receipt
    from ortbuild.checks.result import problems
    from ortbuild.cli.progress import make_reporter
    from ortbuild.pipeline.build import deliver
    from ortbuild.pipeline.signing import prepare_signer
    from ortbuild.recipe.load import load_recipe
    from ortbuild.recipe.model import SourceSet
    from ortbuild.recipe.target import Target
    from ortbuild.util.cache import Cache
    from ortbuild.verify.launch import scratch_folder
    from ortbuild.verify.suite import verify_archive

    record, cache, reporter = read_record(archive), Cache.default(), make_reporter()
    source_set: SourceSet = "debian" if record.source_set == "debian" else "git"
    target = Target(record.version, source_set, record.platform, record.arch, record.eps, record.features)
    signing = load_recipe(recipe).signing_for(target)
    if not signing:
        message = f"The recipe {recipe} has no signing command for {record.variant}."
        raise InputError(
            "not-signable", message, "Add one under [[signing]]. It is for macos, ios and windows."
        )
    signer = prepare_signer(signing)
    with scratch_folder(cache, f"signing-{record.id[:16]}", reporter) as work:
        with reporter.step("Signing"):
            record, signed = signer.sign_archive(archive, work)
        checks = verify_archive(signed, cache, reporter)
        document: dict[str, object] = {"id": record.id, "variant": record.variant}
        if not problems(checks):
            out.mkdir(parents=True, exist_ok=True)
            if symbols_of(signed).is_file():
                deliver(symbols_of(signed), out)
            document["archive"] = delivered = deliver(signed, out)
            write_receipt(delivered, checks)
            write_attestations(delivered, reused=False)
    report_checks(document, checks, (), as_json=as_json)
    if not as_json:
        click.echo(f"\n{document['archive']}")
