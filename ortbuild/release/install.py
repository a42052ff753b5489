"""Install a runtime from a manifest into a folder. On any failure, the previous runtime stays."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ortbuild.release import add_ons, trust
from ortbuild.release.add_ons import AddOn
from ortbuild.release.file import fetch_manifest
from ortbuild.release.model import Delta, Signed
from ortbuild.release.occupant import inspect_folder, installed_record
from ortbuild.release.placing import clean, place, settle
from ortbuild.release.resolve import Query, no_match_error, resolve
from ortbuild.release.state import (
    ClientState,
    holding,
    read_state,
    refuse_foreign,
    state_folder,
    write_state,
)
from ortbuild.release.swap import recover
from ortbuild.util.errors import CheckFailed, OrtbuildError, Problem
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import redact


@dataclass(frozen=True)
class Installed:
    id: str
    variant: str
    version: str
    eps: tuple[str, ...]
    folder: Path
    library: Path
    serial: int
    changed: bool
    downloaded: int
    """Bytes."""
    delta: bool
    add_ons: tuple[AddOn, ...]
    """Those to register, in the order of the providers that were asked for."""
    add_on_errors: tuple[Problem, ...]
    """Why one could not be installed, updated or removed. The runtime works all the same."""


@contextmanager
def reporting_revocation(folder: Path) -> Iterator[list[Signed]]:
    """If the block fails and the build in `folder` is revoked, say that first.

    The block adds each manifest that it trusts to the list, as the state folder may not be writable.
    """
    trusted: list[Signed] = []
    try:
        yield trusted
    except OrtbuildError as error:
        state, record = read_state(state_folder(folder)), installed_record(folder)
        for manifest in trusted:
            state = state.merged(ClientState.of(manifest))
        if not record or record.id not in state.revoked:
            raise
        reason = f" ({state.reasons[record.id]})" if record.id in state.reasons else ""
        message = f"The runtime in {folder}, {record.variant} {record.id[:12]}, is revoked{reason}."
        problem = Problem("revoked", message, "Do not load it until another is installed.")
        raise CheckFailed.of([problem, *error.problems], error.document) from error


def install(
    location: str | Path,
    folder: Path,
    query: Query,
    keys: Sequence[Ed25519PublicKey],
    reporter: Reporter,
    name: str | None,
    trusted: list[Signed],
) -> Installed:
    """`folder` is a resolved path, and `trusted` is the list of `reporting_revocation`.

    Without `keys`, the signature is not checked and `state.json` is not written.
    """
    work = state_folder(folder)
    if (work / "old").is_dir() and not folder.exists():
        refuse_foreign(work)
        with holding(work, reporter):
            recover(folder, work / "old")
    manifest, bases = fetch_manifest(location)
    signed, label = manifest.signed, f"The manifest {redact(str(location))}"
    if keys:
        trust.verify(manifest, keys, label)
    trusted.append(signed)
    refuse_foreign(work)
    if not work.exists():
        inspect_folder(folder)  # A wrong folder gets no state folder.
    with ExitStack() as stack:
        # A disk that cannot be written is an error only if there is something to install.
        unwritable: OSError | None = None
        is_locked = False
        try:
            stack.enter_context(holding(work, reporter))
            recover(folder, work / "old")
            stack.callback(clean, folder, work)
            is_locked = True
        except OSError as error:
            unwritable = error
        state = read_state(work)
        state.admit(signed, label, name)
        state = state.merged(ClientState.of(signed))
        if keys and is_locked:
            try:
                write_state(work, state)
            except OSError as error:
                unwritable = error
        # First, so that no later failure leaves one that must not be loaded.
        errors = add_ons.remove_where(folder, lambda record: record.id in state.revoked, reporter)
        base = inspect_folder(folder).intact_record()
        resolution = resolve(signed, query, datetime.now(UTC), frozenset(state.revoked))
        if not resolution.artifacts:
            raise no_match_error(query, resolution)
        entry, fetched = resolution.artifacts[0], None
        if not base or base.id != entry.id:
            if unwritable:
                raise unwritable
            fetched = place(entry, bases, folder, base, work, reporter)
        if is_locked:
            settle(folder, work)
        usable, failures = add_ons.update(folder, resolution.add_ons, bases, reporter)
    fields = (entry.id, entry.variant, entry.version, tuple(entry.eps), folder, folder / entry.library)
    size, is_delta = (fetched.size, isinstance(fetched, Delta)) if fetched else (0, False)
    problems = tuple(dict.fromkeys([*errors, *failures]))
    return Installed(*fields, signed.serial, fetched is not None, size, is_delta, usable, problems)
