"""The patches in a folder. A file that may have been meant as one is applied or refused, never left out."""

import re
from collections.abc import Iterator
from pathlib import Path

from ortbuild.recipe.model import PatchEntry
from ortbuild.recipe.plan import RUNTIME
from ortbuild.util.errors import InputError, Problem

# Notepad and web browsers add `.txt`.
_PATCH_NAME = re.compile(r".*\.(patch|diff)(\.txt)?", re.IGNORECASE | re.DOTALL)
_NEAR_MISS = re.compile(r"\.(patch|diff)\b", re.IGNORECASE)
_DIFF_HEADER = re.compile(rb"^(diff --git |--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)
_SNIFFED_BYTES = 100_000
_MAX_DEPTH = 8


def folder_patches(folder: Path) -> list[PatchEntry]:
    """In the order of their paths. Those in a subfolder are for the source of its name."""
    patches, problems = [], []
    for path in sorted(_files(folder, _MAX_DEPTH), key=Path.as_posix):
        *subfolders, name = path.relative_to(folder).parts
        is_patch = _PATCH_NAME.fullmatch(name)
        if not path.exists():
            problems.append((f"{path} is a link to nothing.", "Restore its target, or delete the link."))
        elif is_patch and len(subfolders) > 1:
            advice = f"Move it into {folder}, or for a dependency into a folder of its name there."
            problems.append((f"{path} is too deep in the folder of patches to be applied.", advice))
        elif is_patch and path.is_file():
            source = subfolders[0].lower() if subfolders else RUNTIME
            patches.append(PatchEntry.model_construct(file=str(path.resolve()), source=source))
        elif _looks_like_patch(path):
            advice = "Rename it so, or to leave it out, move it away or start its name with a dot."
            problems.append((f"{path} looks like a patch, but is not a .patch or .diff file.", advice))
    if problems:
        raise InputError.of(Problem("bad-recipe", *problem) for problem in problems)
    return patches


def _files(folder: Path, depth: int) -> Iterator[Path]:
    """Without hidden files and editors' backups."""
    if not depth:
        message = f"{folder} is over the limit of {_MAX_DEPTH} levels in a folder of patches."
        raise InputError("bad-recipe", message, "Move it away.")
    for path in folder.iterdir():
        if not (path.name.startswith((".", "#")) or path.name.endswith("~")):
            yield from _files(path, depth - 1) if path.is_dir() else [path]


def _looks_like_patch(path: Path) -> bool:
    if path.name.lower().startswith("readme"):
        return False
    if _NEAR_MISS.search(path.name) or not path.is_file():
        return True
    with path.open("rb") as stream:
        return bool(_DIFF_HEADER.search(stream.read(_SNIFFED_BYTES)))
