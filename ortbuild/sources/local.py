"""A local folder as a source. It is only read.

Its pin is a hash of names, contents and executable bits. In a git checkout, that covers the files that git
does not ignore.
"""

import hashlib
import io
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ortbuild.sources.git_command import GitFailed, git_output
from ortbuild.util.errors import InputError
from ortbuild.util.files import hash_value
from ortbuild.util.unpack import MAX_MEMBERS, Member, write_members
from ortbuild.util.windows_files import extended


def hash_folder(folder: Path, skip: Sequence[str]) -> str:
    contents: list[object] = []
    for _ in _members(folder, skip, contents):
        pass
    return f"tree:{hash_value(contents)}"


def copy_folder(folder: Path, skip: Sequence[str], into: Path, pin: str) -> None:
    """Copy a folder, and check that the bytes that were written still hash to `pin`."""
    contents: list[object] = []
    write_members(_members(folder, skip, contents), into, label=str(folder))
    if f"tree:{hash_value(contents)}" != pin:
        raise InputError(
            "source-changed",
            f"{folder} changed while it was being read.",
            "Run the same command again, and save no file there until the sources are unpacked.",
        )


def _members(folder: Path, skip: Sequence[str], contents: list[object]) -> Iterator[Member]:
    skipped = tuple(f"{path.rstrip('/')}/" for path in skip)
    listed = _checkout_files(folder) if (folder / ".git").exists() else _all_files(folder, skipped)
    for name in sorted({name for name in listed if not f"{name}/".startswith(skipped)}):
        path = extended(folder) / name
        try:
            mode = path.lstat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue  # Tracked, but deleted.
        if stat.S_ISLNK(mode):
            target = path.readlink().as_posix()
            contents.append((name, "link", target))
            yield Member(name, "link", target=target)
        elif stat.S_ISREG(mode):
            data, executable = path.read_bytes(), bool(mode & stat.S_IXUSR)
            contents.append((name, executable, hashlib.sha256(data).hexdigest()))
            yield Member(name, "file", len(data), executable, open=partial(io.BytesIO, data))


def _checkout_files(folder: Path) -> Iterable[str]:
    try:
        listing = git_output(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitFailed as error:
        raise InputError(
            "bad-source-dir",
            f"git cannot list the files of {folder}: {error}",
            "Fix the checkout until `git status` works there.",
        ) from error
    return os.fsdecode(listing).split("\0")[:-1]


def _all_files(folder: Path, skipped: tuple[str, ...]) -> list[str]:
    names, pending = [], [""]
    while pending:
        parent = pending.pop()
        with os.scandir(extended(folder) / parent) as entries:
            for entry in entries:
                name = parent + entry.name
                if entry.name == ".git" or f"{name}/".startswith(skipped):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{name}/")
                else:
                    names.append(name)
        if len(names) > MAX_MEMBERS:
            raise InputError(
                "bad-source-dir",
                f"{folder} is over the limit of {MAX_MEMBERS:,} files.",
                "Name the folder that holds ONNX Runtime's `cmake` and `onnxruntime` folders.",
            )
    return names
