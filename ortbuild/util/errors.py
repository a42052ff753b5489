"""The failures that a user can meet. Each class carries its exit code."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar, Self


@dataclass(frozen=True)
class Problem:
    """One fault: a stable kebab-case code, the cause, and what to do next."""

    code: str
    message: str
    next: str


class OrtbuildError(Exception):
    exit_code: ClassVar[int]

    def __init__(self, code: str, message: str, next: str) -> None:
        super().__init__(message)
        self.problems: tuple[Problem, ...] = (Problem(code, message, next),)
        self.document: dict[str, object] = {}
        """What the command found before it failed; `--json` prints it beside `errors`."""

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Self:
        """One error that reports several problems at once."""
        first, *rest = problems
        error = cls(first.code, first.message, first.next)
        error.problems += tuple(rest)
        return error

    def __str__(self) -> str:
        return "\n".join(problem.message for problem in self.problems)


class CheckFailed(OrtbuildError):
    """A check said no: verify, a budget, no matching build."""

    exit_code = 1


class InputError(OrtbuildError):
    """Bad usage, recipe or input file."""

    exit_code = 2


class MissingTool(OrtbuildError):
    """A tool or SDK is missing."""

    exit_code = 3


class DownloadError(OrtbuildError):
    """A download failed, or its bytes are not the pinned ones."""

    exit_code = 4


class BuildError(OrtbuildError):
    """A patch or the compile failed."""

    exit_code = 5


def disk_full(where: object) -> BuildError:
    return BuildError(
        "disk-full",
        f"The disk is full while writing {where}.",
        "Free some space (`ortbuild cache prune` does), or set ORTBUILD_CACHE to a larger disk. "
        "Then run the same command again.",
    )


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def from_os_error(error: OSError) -> OrtbuildError:
    """The user's view of a file system failure that no stage had a better account of."""
    where = error.filename or "a file"
    if is_disk_full(error):
        return disk_full(where)
    return InputError(
        "file-error",
        f"Cannot use {where}: {error.strerror or error}.",
        "Check that path and its permissions, then run the command again.",
    )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` was most likely meant to be."""
    spellings = {candidate.lower(): candidate for candidate in known}
    # An ending that all share, such as `.patch`, would make the shortest the nearest.
    ending = PurePath(name.lower()).suffix
    if not all(spelling.endswith(ending) for spelling in spellings):
        ending = ""
    spellings = {spelling.removesuffix(ending): whole for spelling, whole in spellings.items()}
    typed = name.lower().removesuffix(ending)
    matches = difflib.get_close_matches(typed, spellings, n=1, cutoff=0.5)
    matches = matches or [spelling for spelling in spellings if len(typed) > 3 and spelling.startswith(typed)]
    return spellings[matches[0]] if matches else None


def some(names: Iterable[str], most: int = 5) -> str:
    """The start of a list that may be long."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
