"""`ortbuild publish`."""

from __future__ import annotations

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click

from ortbuild.cli.options import FILE, comma_separated, json_option, print_json
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.release_options import expires_option, key_option


@click.command("publish")
@click.argument("manifest", type=FILE)
@click.option(
    "--to", required=True, metavar="DIR|s3://…|https://…", help="Where the manifest and its files go."
)
@key_option("A private key. With it, the published manifest is verified, merged with this one, and signed.")
@click.option(
    "--trust",
    "trusted",
    multiple=True,
    metavar="FILE|env:NAME",
    help="Another public key that may have signed it.",
)
@click.option("--adopt", is_flag=True, help="Sign a published manifest that has no signature.")
@expires_option
@click.option(
    "--receipts",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    metavar="FILE|DIR",
    help="Receipts from other machines. Those beside the archives are always read.",
)
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="CHECK,...",
    callback=comma_separated,
    help="Publish although this check failed or is unverified.",
)
@click.option(
    "--deltas", type=click.IntRange(0, 20), default=2, show_default=True, help="From how many earlier builds."
)
@click.option("--symbols", is_flag=True, help="Upload the symbols archives too.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the uploads, but write nothing.")
@json_option
def command(
    manifest: Path,
    to: str,
    keys: tuple[str, ...],
    trusted: tuple[str, ...],
    adopt: bool,
    expires: str | None,
    receipts: tuple[Path, ...],
    allowed: tuple[str, ...],
    deltas: int,
    symbols: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Upload a manifest's archives, and then merge it into the published one."""
    from ortbuild.release import trust
    from ortbuild.release.commit import Authority
    from ortbuild.release.publish import PublishOptions, publish
    from ortbuild.stores.store import open_store

    private = {trust.key_id(key.public_key()): key for key in map(trust.load_private, keys)}
    changes = {"expires": trust.parse_expiry(expires, datetime.now(UTC))} if expires else {}
    authority = Authority(list(private.values()), list(map(trust.load_public, trusted)), adopt, changes)
    store = open_store(to)
    options = PublishOptions(
        authority, receipts, [name.lower() for name in allowed], deltas, symbols, dry_run
    )
    done = publish(manifest, store, options, make_reporter())
    place = f"{store.label.rstrip('/')}/{manifest.name}"
    if as_json:
        print_json({"manifest": place, "dry_run": dry_run} | asdict(done))
        return
    for name in done.uploaded:
        click.echo(f"{'would upload' if dry_run else 'uploaded'} {name}")
    state = ("would be" if dry_run else "now") if done.changed else "unchanged"
    click.echo(f"{place}: {state} at serial {done.serial}, {'signed' if done.signed else 'not signed'}")
