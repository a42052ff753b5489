"""For an application: choose and install its runtime from a manifest. This imports nothing that builds.

Failures are `OrtbuildError`s, whose `problems` have the codes that the command line reports.
"""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from ortbuild.release import install as installing
from ortbuild.release import resolve as resolving
from ortbuild.release import trust
from ortbuild.release.add_ons import AddOn
from ortbuild.release.file import expand_home, read_manifest
from ortbuild.release.install import Installed
from ortbuild.release.query import QueryOptions, make_query
from ortbuild.release.resolve import Resolution
from ortbuild.util.errors import BuildError, InputError, OrtbuildError, from_os_error
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import redact

__all__ = ["AddOn", "Installed", "OrtbuildError", "Reporter", "Resolution", "install", "resolve"]


def resolve(
    manifest: str | Path,
    *,
    host: str,
    version: str,
    keys: Sequence[trust.KeySource] = (),
    **facts: Unpack[QueryOptions],
) -> Resolution:
    """The matching builds, best first, and why the others were rejected. One of `keys` must have signed."""
    with _only_our_errors():
        query, trusted = (
            make_query(expand_home(host), version, **facts),
            trust.load_public_keys(_expanded(keys)),
        )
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
    with _only_our_errors():
        folder = Path(into).expanduser().resolve()
    with installing.reporting_revocation(folder) as seen, _only_our_errors():
        if not keys and not allow_unsigned:
            advice = "Pass --key with the publisher's public key, or --allow-unsigned to trust the server."
            raise InputError("usage", "There is no key to check the manifest with.", advice)
        query = make_query(expand_home(host), version, True, **facts)
        trusted, name = trust.load_public_keys(_expanded(keys)), name and name.lower()
        return installing.install(manifest, folder, query, trusted, reporter or Reporter(), name, seen)


def _expanded(keys: Sequence[trust.KeySource]) -> list[trust.KeySource]:
    return [key if isinstance(key, bytes) else type(key)(expand_home(key)) for key in keys]


@contextmanager
def _only_our_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise from_os_error(error) from error
        message = f"The disk is full while writing {error.filename or 'the runtime'}."
        raise BuildError("disk-full", message, "Free some space, and install again.") from error
    except (
        ValueError,
        RuntimeError,
    ) as error:  # Such as a malformed URL, a NUL in a path or a loop of links.
        message = f"A path or an address cannot be used: {redact(str(error)).rstrip('.')}."
        raise InputError(
            "usage", message, "Check the manifest's address, the folder and the keys."
        ) from error
