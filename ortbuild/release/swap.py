"""Replace one folder with another, so that the destination is never empty or partly filled."""

import ctypes
import os
import sys
from pathlib import Path

from ortbuild.util.files import remove

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def swap_in(new: Path, destination: Path, backup: Path) -> None:
    """Without an atomic exchange this takes two renames, between which the old folder is at `backup`."""
    for file in new.rglob("*"):
        if file.is_file() and not file.is_symlink():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
    if not destination.exists():
        new.rename(destination)
    elif not _exchange(new, destination):
        remove(backup)
        destination.rename(backup)
        try:
            new.rename(destination)
        finally:
            recover(destination, backup)


def recover(destination: Path, backup: Path) -> None:
    """Restore the old folder if a swap was interrupted between its two renames."""
    if backup.is_dir() and not destination.exists():
        backup.rename(destination)


def _exchange(one: Path, other: Path) -> bool:
    if sys.platform == "win32":
        return False
    libc, encoded = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, encoded[0], _AT_FDCWD, encoded[1], _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(*encoded, _RENAME_EXCHANGE)
