"""`ortbuild publish`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ortbuild.cli.options import (
    FILE,
    FILE_OR_FOLDER,
    json_option,
    list_option,
    print_json,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.release_options import expires_option, key_option
from ortbuild.cli.tables import printable
from ortbuild.release.gate import Allowed
from ortbuild.release.publish import Published, PublishOptions, publish
from ortbuild.release.remote import load_signing_options
from ortbuild.stores.locations import open_store


@click.command("publish")
@click.argument("manifest", type=FILE)
@click.option(
    "--to",
    required=True,
    metavar="DIR|github://…|s3://…|https://…",
    help="Where the manifest and its files go.",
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
    type=FILE_OR_FOLDER,
    multiple=True,
    metavar="FILE|DIR",
    help="Receipts from other machines. Those beside the archives are always read.",
)
@list_option(
    "--allow",
    "allowed",
    "CHECK,...",
    "Publish although this check failed or is unverified. That is recorded.",
)
@click.option("--loosen", is_flag=True, help="Let it lower or remove what published entries require.")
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
    allowed: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Upload a manifest's archives, and then merge it into the published one.

    \f
    The merge keeps the entries, revocations and `api` rows of both, and the later expiry. A local manifest
    with a higher serial and every published entry is a correction, and wins, so start one from a fresh copy.
    Publishing an earlier manifest that brings nothing else puts its builds back in front. Without `--key`, a
    signed manifest is only uploaded unchanged. No archive is ever deleted. Relative URLs keep their path, and
    a `--base-url` must lead to the top of the store.

    `--allow` takes a failed check's whole name. For unverified ones it also takes `ep`, `model`, or with no
    receipt at all `receipt`. Checks that a reduced build cannot run do not count, once one of its own models
    has passed.

    `github://OWNER/REPOSITORY/BRANCH` names another branch. There a file must be under 2 GiB, and a manifest
    that was signed elsewhere cannot bring new builds, as their URLs are known only after the upload.
    `Retry-After` and rate limits are waited out for up to 10 minutes. On WebDAV, an upload must take less
    than 60 s and 5 s for each MB.

    JSON: `manifest`, `serial`, `changed`, `signed`, `uploaded`, `changes`, `waivers` and `dry_run`.
    """
    authority = load_signing_options(keys, trusted, adopt=adopt, expires=expires)
    options = PublishOptions(authority, allowed=Allowed(allowed, allowed), **flags)
    print_published(publish(manifest, open_store(to), options, make_reporter()), as_json=as_json)


def print_published(published: Published, *, as_json: bool) -> None:
    if as_json:
        print_json(asdict(published))
        return
    for name in published.uploaded:
        click.echo(f"{'would upload' if published.dry_run else 'uploaded'} {name}")
    for waiver in published.waivers:
        click.echo(printable(f"waives {waiver.check} of {waiver.id[:12]}, {waiver.status}: {waiver.detail}"))
    for change in published.changes:
        click.echo(printable(change))
    state = ("would be" if published.dry_run else "now") if published.changed else "unchanged"
    signed = "signed" if published.signed else "not signed"
    click.echo(f"{published.manifest}: {state} at serial {published.serial}, {signed}")
