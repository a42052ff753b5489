"""From fetched sources to the patched folders that a build compiles."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ortbuild.archive.record import SourceRecord
from ortbuild.recipe.plan import RUNTIME, Plan, Source
from ortbuild.sources.contents import extract
from ortbuild.sources.diff import read_patch
from ortbuild.sources.fetch import fetch, keep_patched_paths
from ortbuild.sources.parallel import run_parallel
from ortbuild.sources.patching import PatchResult, apply_patch
from ortbuild.sources.pins import pin_sources
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, InputError, source_changed
from ortbuild.util.files import hash_file, hash_value, remove, replacing, write_text
from ortbuild.util.reporter import Reporter

# More do not help: parsing tar headers holds the interpreter's lock.
_THREADS = 3


def prepare_tree(
    plan: Plan,
    fetched: Mapping[str, Path],
    into: Path,
    reporter: Reporter,
    pins: Sequence[SourceRecord] | None = None,
) -> Mapping[str, Path]:
    """Unpack and patch each source at `into/<name>`. The caller holds the lock on `into`.

    `pins` are the ones that went into the build id: a local folder that no longer matches is refused.
    """
    plan = keep_patched_paths(plan)
    pin = {record.name: record.pin for record in pins or pin_sources(plan)}
    into.mkdir(parents=True, exist_ok=True)
    for leftover in into.glob(".*.tmp"):
        remove(leftover)
    keys = {source.name: _key(plan, source, pin) for source in plan.sources}
    stale = [source for source in plan.sources if not _is_up_to_date(into, source.name, keys[source.name])]
    if stale:
        with reporter.step("Unpack and patch sources"):
            for source in stale:
                remove(_stamp(into, source.name))
            for source in _unpack_all(stale, fetched, pin, into, reporter):
                scratch = _scratch(into, source.name)
                for result in _patch(plan, source, scratch, into / RUNTIME):
                    if result.status == "drifted":
                        raise BuildError.of([result.problem()])
                    if result.status == "already-upstream":
                        reporter.note(f"Skipping the patch {result.name}: {source.name} has it already")
                remove(into / source.name)
                scratch.rename(into / source.name)
                write_text(_stamp(into, source.name), _fingerprint(into / source.name, keys[source.name]))
    return {source.name: into / source.name for source in plan.sources}


def check_patches(plan: Plan, fetched: Mapping[str, Path], reporter: Reporter) -> tuple[PatchResult, ...]:
    """Try every patch in order on a scratch copy, continuing past the ones that have drifted."""
    sources = patched_sources(keep_patched_paths(plan))
    with reporter.step("Try patches"), tempfile.TemporaryDirectory() as name:
        into = Path(name)
        results = {
            source.name: list(_patch(plan, source, _scratch(into, source.name), _scratch(into, RUNTIME)))
            for source in list(_unpack_all(sources, fetched, {}, into, reporter))
        }
    return tuple(result for source in sources for result in results[source.name])


def patched_sources(plan: Plan) -> list[Source]:
    """What `check_patches` needs to have fetched."""
    names = {RUNTIME, *(patch.source for patch in plan.patches)}
    return [source for source in plan.sources if source.name in names or source.upstream_patches]


def open_source(
    record: SourceRecord, cache: Cache, reporter: Reporter, into: Path, take: Mapping[str, str] = {}
) -> Path:
    """Fetch and unpack one source of a finished build, unpatched."""
    if record.origin is None:
        raise InputError(
            "source-unavailable",
            f"The archive was built from a local copy of {record.name}, which cannot be fetched.",
            "Use an archive that was built from pinned sources.",
        )
    source = Source(record.name, record.version, record.origin, take=take)
    fetched = fetch([source], cache, reporter)
    with replacing(into) as scratch:
        extract(source, fetched[source.name], scratch)
    return into


def _unpack_all(
    sources: Sequence[Source],
    fetched: Mapping[str, Path],
    pins: Mapping[str, str],
    into: Path,
    reporter: Reporter,
) -> Iterator[Source]:
    """Yield each source once it is unpacked. One that upstream patches waits for the runtime."""

    def unpack(source: Source) -> None:
        scratch = _scratch(into, source.name)
        try:
            extract(source, fetched[source.name] if source.origin else None, scratch, pins.get(source.name))
        except OSError as error:
            error.filename = error.filename or str(into / source.name)  # A failed write() names no file.
            raise

    def size(source: Source) -> int:
        return fetched[source.name].stat().st_size if source.origin else 0

    ordered = sorted(sources, key=lambda source: (source.name != RUNTIME, -size(source)))
    has_runtime = all(source.name != RUNTIME for source in sources)
    deferred: list[Source] = []
    done, total = 0, sum(map(size, sources))
    for source in run_parallel(unpack, ordered, _THREADS):
        done += size(source)
        reporter.progress(done, total, source.name)
        has_runtime |= source.name == RUNTIME
        if source.upstream_patches and not has_runtime:
            deferred.append(source)
        else:
            yield source
    yield from deferred


def _patch(plan: Plan, source: Source, folder: Path, runtime: Path) -> Iterator[PatchResult]:
    for name in source.upstream_patches:
        # Upstream adds and drops its patches from one commit to the next.
        if (runtime / name).is_file():
            data = read_patch(runtime / name)
            yield apply_patch(
                data,
                folder,
                name=name,
                source=source.name,
                upstream=True,
                ignore_white_space=True,
                skip=source.skip,
            )
    for patch in plan.patches:
        if patch.source == source.name:
            if hash_file(patch.path) != patch.sha256:
                raise source_changed(patch.path)
            data = read_patch(patch.path)
            yield apply_patch(data, folder, name=patch.name, source=source.name)


def _scratch(into: Path, name: str) -> Path:
    return into / f".{name}.tmp"


def _stamp(into: Path, name: str) -> Path:
    return into / f".{name}.done"


def _key(plan: Plan, source: Source, pins: Mapping[str, str]) -> str:
    """A hash of everything that determines a source's patched folder."""
    patches = [patch.sha256 for patch in plan.patches if patch.source == source.name]
    upstream = [source.upstream_patches, _key(plan, plan.sources[0], pins)] if source.upstream_patches else []
    return hash_value([pins[source.name], dict(source.take), source.skip, upstream, patches])


def _fingerprint(folder: Path, key: str) -> str:
    """A hash that changes when a file is edited, added or deleted. It ignores Python's bytecode."""
    files, pending = [], [str(folder)]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    files.append((entry.path[len(str(folder)) :], status.st_size, status.st_mtime_ns))
                elif entry.name != "__pycache__":
                    pending.append(entry.path)
    return hash_value([key, sorted(files)])


def _is_up_to_date(into: Path, name: str, key: str) -> bool:
    try:
        return _stamp(into, name).read_bytes() == _fingerprint(into / name, key).encode()
    except OSError:
        return False
