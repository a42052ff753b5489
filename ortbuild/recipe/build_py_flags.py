"""What upstream's build.py takes, from build_py.toml, and how ortbuild's command line says the same.

A name is `--flag`, `-DVARIABLE` for one of `--cmake_extra_defines`, or that of an environment variable.
"""

import functools
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ortbuild.recipe.plan import is_on

_OPTIONS = {
    "arch": "--arch {value}",
    "eps": "--ep {name}",
    "features": "--feature {name}",
    "cmake": "-D {name}={value}",
    "sdks": "--sdk {name}={value}",
    "ops_configs": "--ops-config {value}",
}


@dataclass(frozen=True)
class LineContext:
    """What the rest of the line says."""

    platform: str | None = None
    names: Collection[str] = ()
    first_release: bool = False
    """The recipe is for 1.21."""


@dataclass(frozen=True)
class FlagRow:
    sets: Mapping[str, str | bool] = field(default_factory=dict)
    """By keys such as `eps.cuda` and `cmake.NAME`. `{value}` stands for the flag's."""
    note: str = ""
    """What to know about that translation."""
    default: str = ""
    """Why it needs no translation."""
    cannot: str = ""
    """Why it is not honoured. `sets` is then the nearest that ortbuild has."""
    next: str = ""
    advice: str = ""
    """For ortbuild's command line, where that does not follow from the rest."""
    platform: str = ""
    """The platform that it asks for, or shows the line to be for."""
    only: Collection[str] = ()
    """The platforms on which it has an effect, if not all."""
    when: Mapping[str, Any] = field(default_factory=dict)
    cases: tuple["FlagRow", ...] = ()
    """The first whose `when` holds stands in for the row."""

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        keys = {key: value for key, value in table.items() if key != "names"}
        keys["sets"] = dict(_flattened(table.get("sets", {})))
        keys["cases"] = tuple(map(cls.of, table.get("cases", ())))
        return cls(**keys)

    def holds(self, value: str, context: LineContext) -> bool:
        tests: dict[str, Callable[[Any], object]] = {
            "value": lambda pattern: re.fullmatch(pattern, value, re.IGNORECASE),
            "on": lambda wanted: is_on(value) == wanted,
            "platforms": lambda platforms: context.platform in platforms,
            "with": lambda names: any(name in context.names for name in names),
            "without": lambda names: not any(name in context.names for name in names),
            "first_release": lambda wanted: context.first_release == wanted,
        }
        return all(tests[key](operand) for key, operand in self.when.items())

    def case(self, value: str, context: LineContext) -> "FlagRow":
        found = next((case for case in self.cases if case.holds(value, context)), self)
        return replace(found, platform=found.platform or self.platform, only=self.only)


@dataclass(frozen=True)
class FlagTable:
    rows: Mapping[str, FlagRow]
    unsaid: Mapping[str, FlagRow]
    nargs: Mapping[str, str]
    later: Collection[str]
    repeatable: Collection[str]


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | bool]]:
    for key, value in table.items():
        yield from _flattened(value, f"{key}.") if isinstance(value, dict) else [(prefix + key, value)]


@functools.cache
def flags() -> FlagTable:
    data = tomllib.loads(Path(__file__).with_name("build_py.toml").read_text("utf-8"))
    rows = {name: FlagRow.of(table) for table in data["rows"] for name in table["names"]}
    for kind in ("eps", "features"):
        rows |= {f"--{flag}": FlagRow({f"{kind}.{name}": True}) for flag, name in data[kind].items()}
    rows |= {f"--{flag}": FlagRow.of({"sets": {"cmake": cmake}}) for flag, cmake in data["cmake"].items()}
    rows |= {
        name: FlagRow({f"sdks.{sdk}": "{value}"}) for sdk, names in data["sdks"].items() for name in names
    }
    for switch, names in data["other_eps"].items():
        row = FlagRow(
            cannot="ortbuild does not know that provider.",
            next=f"Define it in the recipe, with the switch {switch}.",
        )
        rows |= {f"--{name}": row for name in names}
    return FlagTable(
        rows,
        {table["names"][0]: FlagRow.of(table) for table in data["unsaid"]},
        {f"--{name}": count for count, names in data["nargs"].items() for name in names},
        {f"--{name}" for name in data["later"]},
        {f"--{name}" for name in data["repeatable"]},
    )


def completions(typed: str) -> list[str]:
    """The flags that argparse could take this for. A flag of a later release spoils no abbreviation."""
    if typed in flags().rows:
        return [typed]
    found = sorted(name for name in flags().rows if len(typed) > 2 and name.startswith(typed))
    return [name for name in found if name not in flags().later] or found


def upstream_flag(name: str) -> str | None:
    """The flag of exactly this name, in any case, with hyphens or underscores."""

    def fold(text: str) -> str:
        return text.strip().lower().replace("-", "_").lstrip("_").removeprefix("onnxruntime_")

    return next((flag for flag in flags().rows if flag[:2] == "--" and fold(flag) == fold(name)), None)


def translation(name: str, value: str = "") -> str | None:
    """The next action for one of build.py's flags or configurations, typed at ortbuild."""
    if not (flag := upstream_flag(name)):
        config = flags().rows["--config"]
        return next((case.advice for case in config.cases if case.holds(name.strip(), LineContext())), None)
    row = flags().rows[flag].case(value, LineContext())
    if row.advice:
        return row.advice.replace("{value}", value or "VALUE")
    if row.cannot:
        return f"{row.cannot} {row.next}"
    if row.default:
        return f"Leave it out. {row.default}"
    options = [f"--platform {row.platform}"] if row.platform and len(row.only) < 2 else []
    for key, setting in row.sets.items():
        kind, _, item = key.partition(".")
        if setting is not False or kind == "cmake":
            text = ("OFF", "ON")[setting] if isinstance(setting, bool) else setting
            options.append(_OPTIONS[kind].format(name=item, value=text.replace("{value}", value or "VALUE")))
    return f"Pass `{' '.join(options)}`."
