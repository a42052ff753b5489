"""Releases by their names: `1.27`, `1.27.1` and `latest`."""

import re
from collections.abc import Iterable

from ortbuild.recipe.rows import read_tables
from ortbuild.util.errors import InputError
from ortbuild.util.units import version_numbers

LATEST = "latest"
OLDEST = "1.21"
_NUMBER = r"(?:0|[1-9][0-9]{0,5})"


def newest_known() -> str:
    return str(read_tables()["runtime"]["newest_release"])


def parse_release(name: str) -> str | None:
    """The release that a recipe's name stands for, if it is one."""
    found = re.fullmatch(
        rf"(?:onnxruntime-)?(?:v?({_NUMBER}(?:\.{_NUMBER}){{1,2}})|{LATEST})", name.strip().lower()
    )
    if found and found[1] and version_numbers(found[1]) < version_numbers(OLDEST):
        message = f"ONNX Runtime {found[1]} is older than {OLDEST}, the first release that ortbuild builds."
        raise InputError("unknown-recipe", message, f"Pass --recipe {OLDEST}, or a later release.")
    return (found[1] or LATEST) if found else None


def assumed_version(release: str) -> str:
    """What to plan with until the repository's tags are known."""
    return newest_among(release, [newest_known()]) or ".".join([*release.split("."), "0"][:3])


def newest_among(release: str, versions: Iterable[str]) -> str | None:
    matching = (each for each in versions if release == LATEST or f"{each}.".startswith(f"{release}."))
    return max(matching, key=version_numbers, default=None)


def api_version_of(version: str) -> int:
    """Upstream raises it with each minor release. A build checks it against the source."""
    return int(version.split(".")[1])


def is_newer_than_known(version: str) -> bool:
    return version_numbers(version)[:2] > version_numbers(newest_known())[:2]
