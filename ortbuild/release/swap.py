"""Put one folder in the place of another, so that the place is never empty or half filled."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

from ortbuild.util.files import remove

_CURRENT_FOLDER, _EXCHANGE = -100, 2


def swap_in(new: Path, place: Path, aside: Path) -> None:
    """With no atomic exchange it takes two renames, between which the old one is at `aside`."""
    for file in new.rglob("*"):
        if file.is_file() and not file.is_symlink():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
    if not place.exists():
        new.rename(place)
    elif not _exchange(new, place):
        remove(aside)
        place.rename(aside)
        try:
            new.rename(place)
        finally:
            recover(place, aside)


def recover(place: Path, aside: Path) -> None:
    if aside.is_dir() and not place.exists():
        aside.rename(place)


def _exchange(one: Path, other: Path) -> bool:
    if sys.platform == "win32":
        return False
    system, paths = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if hasattr(system, "renameat2"):
        return not system.renameat2(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(*paths, _EXCHANGE)
