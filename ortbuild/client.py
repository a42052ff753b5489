"""For an application: choose and install its runtime from a manifest. This imports nothing that builds.

Failures are `OrtbuildError`s, whose `problems` have the codes that the command line reports.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from ortbuild.release import install as installing
from ortbuild.release import resolve as resolving
from ortbuild.release import trust
from ortbuild.release.file import read_manifest
from ortbuild.release.install import Installed
from ortbuild.release.query import QueryOptions, make_query
from ortbuild.release.resolve import Resolution
from ortbuild.util.errors import InputError, OrtbuildError
from ortbuild.util.reporter import Reporter

__all__ = ["Installed", "OrtbuildError", "Reporter", "Resolution", "install", "resolve"]


def resolve(
    manifest: str | Path,
    *,
    host: str,
    version: str,
    keys: Sequence[trust.KeySource] = (),
    **facts: Unpack[QueryOptions],
) -> Resolution:
    """The matching builds, best first, and why the others were rejected. One of `keys` must have signed."""
    query, trusted = make_query(host, version, **facts), trust.load_public_keys(keys)
    document = read_manifest(manifest)
    if trusted:
        trust.verify(document, trusted, "The manifest")
    return resolving.resolve(document.signed, query, datetime.now(UTC))


def install(
    manifest: str | Path,
    into: str | Path,
    *,
    host: str,
    version: str,
    keys: Sequence[trust.KeySource] = (),
    allow_unsigned: bool = False,
    name: str | None = None,
    reporter: Reporter | None = None,
    **facts: Unpack[QueryOptions],
) -> Installed:
    """Install the best build in the folder `into`. A key is a file, `env:VARIABLE`, or PEM text."""
    if not keys and not allow_unsigned:
        advice = "Pass --key with the publisher's public key, or --allow-unsigned to trust the server."
        raise InputError("usage", "There is no key to check the manifest with.", advice)
    query, trusted = make_query(host, version, True, **facts), trust.load_public_keys(keys)
    name = name and name.lower()
    return installing.install(manifest, Path(into), query, trusted, reporter or Reporter(), name)
