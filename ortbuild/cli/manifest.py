"""`ortbuild manifest`. What `resolve` does not need is imported on use, to keep its start-up short."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from ortbuild.cli.checks import report_checks
from ortbuild.cli.options import (
    FILE,
    OUTPUT_FILE,
    json_option,
    print_json,
    print_result,
)
from ortbuild.cli.release_options import (
    api_option,
    commit_option,
    companion_option,
    expires_option,
    host_option,
    key_option,
    query_options,
)
from ortbuild.cli.tables import printable
from ortbuild.release.file import fetch_manifest, is_absolute, locate, read_manifest
from ortbuild.release.model import Entry, json_schema
from ortbuild.release.query import QueryOptions, make_query
from ortbuild.release.resolve import format_rejections, no_match_error, resolve
from ortbuild.util.errors import CheckFailed, InputError
from ortbuild.util.files import read_bytes, relative_path, write_json
from ortbuild.util.units import format_size
from ortbuild.util.urls import redact

if TYPE_CHECKING:
    from ortbuild.release.add import Addition

_manifest = click.argument("manifest", type=OUTPUT_FILE)
_anywhere = click.argument("manifest", metavar="MANIFEST|URL")
_PINNED = {"id", "variant", "version", "api_version", "sha256", "size", "library"}
_PIN_LIMIT = 100_000


@click.group("manifest")
def command() -> None:
    """Say which release of an application loads which build."""


@command.command("add")
@_manifest
@click.argument("archives", metavar="ARCHIVE...", nargs=-1, required=True, type=OUTPUT_FILE)
@host_option
@click.option("--versions", required=True, metavar="RANGE", help="Its releases, such as '>=140,<143'.")
@api_option
@commit_option
@companion_option("NAME=RANGE", "The versions of another library that these builds work with.")
@click.option(
    "--supersede", is_flag=True, help="These builds are meant to win over earlier ones that fit as well."
)
@click.option(
    "--delta-from", type=FILE, multiple=True, metavar="ARCHIVE", help="Write a delta from this build."
)
@click.option("--base-url", metavar="URL", help="Where the archives are served. Default: a relative URL.")
@click.option("--name", metavar="NAME", help="The manifest's name. Default: that of its first host.")
@json_option
def add(manifest: Path, archives: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Offer archives to a range of a host's releases. Creates the manifest if need be.

    \f
    It adds all of the archives or none, and skips symbols. Adding a build again puts it back in front.
    `==141`, `<=141` and `>141` are rewritten, with `141` as every 141.x. Where ranges overlap, a build must
    satisfy the `--api` of each, and giving it again for one range corrects it. A reduced or `custom-ops`
    build cannot replace one whose operators it lacks, unless `--supersede` is given for another range or
    release. A fix for a build with a CPU level needs both it and the baseline built again, or the old one
    revoked.

    JSON: `manifest`, `changed`, `serial` and `entries`.
    """
    from ortbuild.archive.read import without_symbols
    from ortbuild.release.add import add_archives

    added = add_archives(manifest, without_symbols(archives), **flags)
    print_addition(manifest, added, as_json=as_json)


def print_addition(manifest: Path, added: Addition, *, as_json: bool) -> None:
    _say_dropped(manifest, added.dropped_signatures)
    if as_json:
        entries = [entry.model_dump(exclude_unset=True) for entry in added.entries]
        print_json(
            {"manifest": manifest, "changed": added.changed, "serial": added.serial, "entries": entries}
        )
        return
    for entry in added.entries:
        click.echo(f"{entry.label} for {entry.host} {entry.versions}")
    click.echo(f"{manifest}: {'now' if added.changed else 'unchanged'} at serial {added.serial}")


@command.command("resolve")
@_anywhere
@query_options
@key_option("Require a signature by this public key, or by another that is given.")
@click.option(
    "--pin", type=OUTPUT_FILE, metavar="FILE", help="Write the best build's URL, hash and size there."
)
@click.option("--allow-unsigned", is_flag=True, help="With --pin and no --key, trust a plain HTTP server.")
@json_option
def resolve_command(
    manifest: str,
    host: str,
    version: str,
    query_flags: QueryOptions,
    keys: tuple[str, ...],
    pin: Path | None,
    allow_unsigned: bool,
    as_json: bool,
) -> None:
    """List the builds that one release of a host can load, best first.

    \f
    With `cuda` or `tensorrt`, `nvidia-smi` gives the driver and the first card, and a machine without it
    fails any floor of the driver. Devices come from `/dev` on Linux and the registry on Windows, and a Mac
    always has `gpu:apple`. Windows on Arm and Rosetta detect no processor.

    JSON: `artifacts` and `add_ons`, which are entries, each with its local `path` or a full `url`, and
    `rejected`, a list of `{id, variant, code, reason}`.
    """
    needs_https = pin and not (keys or allow_unsigned)
    if pin:
        _refuse_other_file(pin)
    if needs_https:
        _refuse_plain_http([manifest])
    query, (read, bases) = make_query(host, version, **query_flags), fetch_manifest(manifest)
    if needs_https:
        _refuse_plain_http(bases)
    try:
        if keys:
            from ortbuild.release import trust

            trust.verify(read, trust.load_public_keys(keys), "The manifest")
        found = resolve(read.signed, query, datetime.now(UTC))
    except CheckFailed as error:
        error.document = {"artifacts": [], "add_ons": [], "rejected": []}
        raise
    offers, add_ons = (
        list(zip(each, _bases_of(each, bases), strict=True)) for each in (found.artifacts, found.add_ons)
    )
    document: dict[str, object] = {
        **{
            key: [entry.model_dump(exclude_unset=True) | _places(entry, base) for entry, base in pairs]
            for key, pairs in (("artifacts", offers), ("add_ons", add_ons))
        },
        "rejected": [
            {"id": each.entry.id, "variant": each.entry.variant, "code": each.code, "reason": each.reason}
            for each in found.rejected
        ],
    }
    if not found.artifacts:
        raise CheckFailed.of(no_match_error(query, found).problems, document)
    if pin:
        _write_pin(pin, *offers[0])
    if as_json:
        # Indenting takes Python ten times as long, which shows with thousands of rejections.
        click.echo(json.dumps(document, default=str, indent=2 if len(read.signed.entries) < 1000 else None))
        return
    titles = [
        f"{place}. {entry.label}, API {entry.api_version}" for place, (entry, _) in enumerate(offers, 1)
    ]
    titles += [f"Add-on: {entry.label}" for entry, _ in add_ons]
    for title, (entry, base) in zip(titles, (*offers, *add_ons), strict=True):
        click.echo(printable(f"{title}, {format_size(entry.size)}"))
        click.echo(f"   {printable(redact(str(locate(entry.url, base))))}\n   sha256 {entry.sha256}")
    if found.rejected:
        click.echo("\n".join(["Not chosen:", *map(printable, format_rejections(found.rejected))]))


@command.command("check")
@_anywhere
@click.option("--previous", metavar="MANIFEST|URL", help="The one that clients have now.")
@key_option("A public key, one of which must have signed it.")
@click.option("--offline", is_flag=True, help="Do not ask web servers for its files.")
@json_option
def check(manifest: str, previous: str | None, keys: tuple[str, ...], offline: bool, as_json: bool) -> None:
    """Find gaps, ambiguous overlaps and dead files.

    With --previous, also the releases that would lose their runtime.

    \f
    JSON: `manifest` and `checks`.
    """
    from ortbuild.release import trust
    from ortbuild.release.check import check_manifest

    trusted, (read, bases) = trust.load_public_keys(keys), fetch_manifest(manifest)
    earlier = read_manifest(previous) if previous else None
    checks = check_manifest(
        read,
        bases[0],
        datetime.now(UTC),
        keys=trusted,
        previous=earlier,
        offline=offline,
        fallbacks=bases[1:],
    )
    report_checks({"manifest": redact(manifest)}, checks, (), as_json=as_json)


@command.command("sign")
@_manifest
@key_option("A private Ed25519 key in PEM. Repeat it for several.", required=True)
@expires_option
@json_option
def sign(manifest: Path, keys: tuple[str, ...], expires: str | None, as_json: bool) -> None:
    """Sign a manifest. Other keys' signatures stay, unless --expires changes it.

    \f
    Keys are PEM as OpenSSL writes them, and every key in a file counts. `--expires` also takes `12h`, or an
    ISO time, by default in UTC.

    JSON: `manifest`, `serial`, `expires`, and the ids of its signers as `keys`.
    """
    from ortbuild.release import trust
    from ortbuild.release.edit import sign_file

    changes = {"expires": trust.parse_expiry(expires, datetime.now(UTC))} if expires else {}
    new = sign_file(manifest, trust.load_private_keys(keys), changes)
    signers = [str(each.get("key")) for each in new.signatures]
    serial, expires = new.signed.serial, new.signed.expires
    text = f"{manifest}: serial {serial}, signed by {', '.join(key[:16] for key in signers)}"
    document = {"manifest": manifest, "serial": serial, "expires": expires, "keys": signers}
    print_result(document, f"{text}, until {expires}" if expires else text, as_json=as_json)


@command.command("revoke")
@_manifest
@click.argument("builds", metavar="ID|ARCHIVE...", nargs=-1, required=True)
@click.option("--reason", metavar="TEXT", help="Shown by a client that has the build, and can get no other.")
@json_option
def revoke_command(manifest: Path, builds: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Have a build never chosen again. Clients move to the best one that is left.

    \f
    An id needs at least 8 digits.

    JSON: `manifest`, `ids`, `changed`, `serial`, and `stranded`, the releases with no build left.
    """
    from ortbuild.release.edit import revoke

    done = revoke(manifest, builds, reason)
    _say_dropped(manifest, done.dropped_signatures)
    for releases in done.stranded:
        click.echo(
            f"{click.style('warning:', fg='yellow', bold=True)} No build is left for {releases}.", err=True
        )
    if as_json:
        print_json(
            {"manifest": manifest} | {k: v for k, v in asdict(done).items() if k != "dropped_signatures"}
        )
    else:
        click.echo(f"{manifest}: {', '.join(each[:12] for each in done.ids)} revoked at serial {done.serial}")


@command.command("schema")
@json_option
def schema(as_json: bool) -> None:
    """Print the JSON Schema of a manifest."""
    print_json(json_schema())


def _say_dropped(manifest: Path, signatures: int) -> None:
    if signatures:
        click.echo(f"The signatures of {manifest} are no longer valid, and were removed.", err=True)


def _bases_of(entries: Sequence[Entry], bases: list[str]) -> list[str]:
    if len(bases) == 1:
        return bases * len(entries)
    from ortbuild.release.check import find_bases

    return find_bases(entries, bases)


def _refuse_plain_http(urls: Sequence[str]) -> None:
    if any(url.lower().startswith("http:") for url in urls):
        message = "Anyone on the network could change what is pinned, as the manifest comes over plain HTTP."
        raise InputError("usage", message, "Pass --key with the publisher's public key, or --allow-unsigned.")


def _refuse_other_file(pin: Path) -> None:
    if not os.path.lexists(pin):
        return
    with suppress(InputError, ValueError, RecursionError):
        old = pin.is_file() and json.loads(read_bytes(pin, limit=_PIN_LIMIT, what="pin"))
        if isinstance(old, dict) and old.keys() == {"format", "url", *_PINNED}:
            return
    message = f"{pin} exists, and is not a pin that ortbuild wrote."
    raise InputError("file-exists", message, "Give --pin another file, or delete this one.")


def _places(entry: Entry, manifest: str) -> dict[str, object]:
    place = entry.url if is_absolute(entry.url) else locate(entry.url, manifest)
    return {"path": place} if isinstance(place, Path) else {"path": None, "url": redact(place)}


def _write_pin(pin: Path, entry: Entry, manifest: str) -> None:
    place = _places(entry, manifest)
    url = place.get("url") or quote(relative_path(Path(str(place["path"])), pin.resolve().parent))
    write_json(pin.resolve(), {"format": 1, "url": url} | entry.model_dump(include=_PINNED))
