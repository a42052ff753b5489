"""What the cache holds, and pruning it while other runs may be using it."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout

from ortbuild.util.cache import Area, Cache
from ortbuild.util.files import remove

AREAS: tuple[Area, ...] = get_args(Area)
_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]+\.tmp")


@dataclass(frozen=True)
class CacheEntry:
    area: Area
    name: str
    bytes: int
    last_used: float

    @property
    def owner(self) -> str:
        """The name whose lock guards it, which for a scratch file is that of the entry being made."""
        name = self.name
        while match := _SCRATCH.fullmatch(name):
            name = match[1]
        return name


@dataclass(frozen=True)
class PrunePolicy:
    """An entry goes if either limit says so. Leftovers of killed runs always go."""

    unused_since: float | None = None
    max_bytes: int | None = None

    def dooms(self, entry: CacheEntry, held: int) -> bool:
        return (
            _is_scratch(entry)
            or (self.unused_since is not None and entry.last_used < self.unused_since)
            or (self.max_bytes is not None and held > self.max_bytes)
        )


@dataclass(frozen=True)
class Pruned:
    removed: tuple[CacheEntry, ...]
    in_use: tuple[CacheEntry, ...]
    """Entries that would have gone otherwise."""
    bytes_left: int


def list_entries(cache: Cache) -> tuple[CacheEntry, ...]:
    return _with_objects_as_one(list(_deletable(cache)))


def is_in_use(cache: Cache, entry: CacheEntry) -> bool:
    with _claimed(cache, entry) as free:
        return not free


def prune(cache: Cache, policy: PrunePolicy, *, dry_run: bool = False) -> Pruned:
    """Remove leftovers, then entries from the least recently used on. Never waits for a lock."""
    entries = sorted(_deletable(cache), key=lambda entry: (not _is_scratch(entry), entry.last_used))
    held = sum(entry.bytes for entry in entries)
    removed, in_use = [], []
    for entry in entries:
        if not policy.dooms(entry, held):
            continue
        with _claimed(cache, entry) as free:
            if free and (dry_run or _delete(cache, entry)):
                removed.append(entry)
                held -= entry.bytes
            else:
                in_use.append(entry)
    return Pruned(_with_objects_as_one(removed), _with_objects_as_one(in_use), held)


def _is_scratch(entry: CacheEntry) -> bool:
    return entry.area != "objects" and entry.owner != entry.name


def _deletable(cache: Cache) -> Iterator[CacheEntry]:
    """What can be deleted by itself: each child of an area, but each file of the compiler cache."""
    for area in AREAS:
        folder = cache.root / area
        if folder.is_symlink() or not folder.is_dir():
            continue
        if area == "objects":
            for path, status in _files(folder):
                yield CacheEntry(area, os.path.relpath(path, folder), status.st_size, status.st_mtime)
            continue
        for child in sorted(folder.iterdir()):
            with suppress(FileNotFoundError):
                used = child.lstat().st_mtime
                sizes = {(status.st_dev, status.st_ino): status.st_size for _, status in _files(child)}
                yield CacheEntry(area, child.name, sum(sizes.values()), used)


def _files(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Files and links, which are never followed. Another run may delete any of them meanwhile."""
    pending = [str(top)]
    while pending:
        path = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as children:
                    pending += (child.path for child in children)
            else:
                yield path, status


def _with_objects_as_one(entries: Sequence[CacheEntry]) -> tuple[CacheEntry, ...]:
    others = tuple(entry for entry in entries if entry.area != "objects")
    if files := [entry for entry in entries if entry.area == "objects"]:
        newest = max(file.last_used for file in files)
        return (*others, CacheEntry("objects", "ccache", sum(file.bytes for file in files), newest))
    return others


@contextmanager
def _tried(lock: FileLock) -> Iterator[bool]:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


@contextmanager
def _claimed(cache: Cache, entry: CacheEntry) -> Iterator[bool]:
    """Whether no other run uses the entry. If so, none can start to until the block ends."""
    if entry.area == "objects":
        yield True
        return
    with _tried(cache.entry_lock(entry.area, entry.owner)) as free:
        yield free and not (entry.area == "toolchains" and _is_building(cache))


def _is_building(cache: Cache) -> bool:
    """Goes by the locks, as a build holds its own before its folder exists."""
    pattern = Path(cache.entry_lock("work", "*").lock_file)
    for path in pattern.parent.glob(pattern.name):
        with _tried(FileLock(path)) as free:
            if not free:
                return True
    return False


def _delete(cache: Cache, entry: CacheEntry) -> bool:
    """False if the entry has been used since it was listed."""
    path = cache.root / entry.area / entry.name
    with suppress(FileNotFoundError):
        if path.lstat().st_mtime != entry.last_used:
            return False
        if entry.area != "objects":
            # Under a scratch name, what a kill leaves is a leftover and not half an entry.
            path = path.rename(path.with_name(f".{entry.owner}.{os.urandom(4).hex()}.tmp"))
        remove(path)
    return True
