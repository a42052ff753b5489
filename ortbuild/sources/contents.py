"""The files of a fetched source, whatever its origin."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.files import read_text
from ortbuild.recipe.plan import GitCommit, LocalFolder, Source
from ortbuild.sources.local import copy_folder
from ortbuild.sources.pins import pin_of
from ortbuild.sources.snapshot import snapshot_members
from ortbuild.unpack import unpack, write_members

_MAX_TEXT_BYTES = 10**7


def extract(source: Source, fetched: Path | None, into: Path, pin: str | None = None) -> None:
    """Write a source's files, unpatched. A local folder must still match `pin`, if one was taken earlier."""
    label = f"the source {source.name} {source.version}"
    if fetched is None:
        into.mkdir(parents=True, exist_ok=True)
    elif isinstance(source.origin, LocalFolder):
        copy_folder(fetched, source.skip, into, pin or pin_of(source))
    elif isinstance(source.origin, GitCommit):
        members = snapshot_members(fetched, source.origin.commit)
        write_members(members, into, label=label, take=source.take, skip=source.skip)
    else:
        unpack(fetched, into, label=label, take=source.take, skip=source.skip)


def read_files(source: Source, fetched: Path, paths: Sequence[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = fetched
        if not isinstance(source.origin, LocalFolder):
            folder = Path(scratch)
            extract(replace(source, take={path: path for path in paths}, skip=()), fetched, folder)
        return {path: read_text(folder / path, limit=_MAX_TEXT_BYTES, what="source file") for path in paths}
