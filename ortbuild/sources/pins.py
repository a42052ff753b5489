"""Pins: the hashes that identify each source's bytes."""

from dataclasses import replace

from ortbuild.archive.record import SourceRecord
from ortbuild.recipe.plan import DebianFile, GitCommit, LocalFolder, Plan, Source, WebFile, WheelFile
from ortbuild.sources.local import hash_folder
from ortbuild.util.files import hash_value
from ortbuild.util.urls import is_remote, redact

Remote = GitCommit | WebFile | DebianFile | WheelFile
_EMPTY_FOLDER = f"tree:{hash_value([])}"


def pin_sources(plan: Plan) -> tuple[SourceRecord, ...]:
    return tuple(map(pin_source, plan.sources))


def pin_source(source: Source) -> SourceRecord:
    return SourceRecord(
        name=source.name, version=source.version, pin=pin_of(source), origin=_redacted(source)
    )


def pin_of(source: Source) -> str:
    if isinstance(source.origin, LocalFolder):
        return hash_folder(source.origin.path, source.skip)
    return remote_pin(source.origin) if source.origin else _EMPTY_FOLDER


def remote_pin(origin: Remote) -> str:
    return (f"git:{origin.commit}" if isinstance(origin, GitCommit) else origin.digest).lower()


def entry_name(origin: Remote) -> str:
    """The file's name in the cache and in a bundle."""
    return remote_pin(origin).replace(":", "-")


def _redacted(source: Source) -> Remote | None:
    origin = source.origin
    if isinstance(origin, GitCommit | WebFile):
        return replace(origin, urls=tuple(redact(url) for url in origin.urls if is_remote(url)))
    return origin if isinstance(origin, DebianFile | WheelFile) else None
