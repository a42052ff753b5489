"""How each part of the source is compiled: the rows of `tuning.toml`."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ortbuild.compile.units import Unit


@dataclass(frozen=True)
class Tuning:
    name: str
    targets: str
    """A regular expression for CMake target names."""
    batch_files: int
    across_targets: bool = False
    """Whether one batch may hold files of several targets."""
    pool_providers: bool = False
    """Whether the files that read a `USE_<EP>` macro are batched apart from the rest."""
    headers: tuple[str, ...] = ()
    """The headers to precompile. One that is missing from the tree is skipped."""
    unused: str | None = None
    """A regular expression for sources that nothing is known to call. They are compiled if a link fails."""
    roots: str | None = None
    """Likewise for the sources that a reduced build starts from. The rest wait for a link to need them."""
    slow: str | None = None
    """Likewise for sources that take as long as a batch. With others they would lengthen a rebuild."""
    hot: str | None = None
    """Likewise for sources that get `-O3` in place of `-Os`, which leaves most loops unvectorized."""
    cold: str | None = None
    """A regular expression for targets that get clang's `-Oz`, as little of a run is spent in them."""


@cache
def tuning_for(target: str) -> Tuning:
    return next(row for row in _rows() if re.fullmatch(row.targets, target))


def is_unused(unit: Unit) -> bool:
    return _matches(tuning_for(unit.target).unused, unit)


def is_optional(unit: Unit) -> bool:
    return bool(roots := tuning_for(unit.target).roots) and not _matches(roots, unit)


def is_slow(unit: Unit) -> bool:
    return _matches(tuning_for(unit.target).slow, unit)


def is_hot(unit: Unit) -> bool:
    return _matches(tuning_for(unit.target).hot, unit)


def is_cold(unit: Unit) -> bool:
    return bool((pattern := tuning_for(unit.target).cold) and re.fullmatch(pattern, unit.target))


def _matches(pattern: str | None, unit: Unit) -> bool:
    return bool(pattern and re.search(pattern, unit.source))


@cache
def _rows() -> tuple[Tuning, ...]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return tuple(
        Tuning(name, **row | {"headers": tuple(row.get("headers", ()))}) for name, row in table.items()
    )
