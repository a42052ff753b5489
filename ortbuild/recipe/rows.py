"""The shared tables as plain data. Names need no more, and validating takes a tenth of a second."""

import functools
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ortbuild.util.files import shipped

_PROVIDER_GROUPS: dict[str, Callable[[dict[str, Any]], object]] = {
    "@bridged": lambda row: row.get("libraries"),
    "@separate": lambda row: _is_separate(row),
    "@linked": lambda row: "cmake" in row and not _is_separate(row),
    "@plugin-sources": lambda row: row.get("plugin", {}).get("target"),
    "@throws": lambda row: row.get("throws"),
    "@msvc": lambda row: row.get("needs_msvc"),
}
"""What a condition in the tables can name in place of a list of providers."""


OwnRows = Mapping[str, Mapping[str, dict[str, Any]]]
"""The rows that a recipe defines, by table and name."""
NO_ROWS: OwnRows = {}


@functools.cache
def read_tables() -> dict[str, Any]:
    return read_tables_with({})


def read_tables_with(own: OwnRows) -> dict[str, Any]:
    """A recipe's row replaces a shipped one of its name, so that a later ortbuild cannot break it."""
    document: dict[str, Any] = {}
    for path in sorted((shipped("recipes") / "tables").glob("*.toml")):
        document |= tomllib.loads(path.read_text(encoding="utf-8"))
    # Its providers are the most preferred.
    document["eps"] = {name: {} for name in own.get("eps", {}) if name not in document["eps"]} | document[
        "eps"
    ]
    for table, rows in own.items():
        document[table] |= rows
    groups = {
        group: [name for name, row in document["eps"].items() if belongs(row)]
        for group, belongs in _PROVIDER_GROUPS.items()
    }
    _expand_groups(document, groups)
    return document


def rows_in_use(
    own: OwnRows, eps: Collection[str], features: Collection[str]
) -> dict[str, dict[str, dict[str, Any]]]:
    """Those that a build's record carries."""
    return {
        table: used
        for table, chosen in (("eps", eps), ("features", features))
        if (used := {name: row for name, row in own.get(table, {}).items() if name in chosen})
    }


def _is_separate(provider: dict[str, Any]) -> bool:
    """Whether it is a library of its own on every platform."""
    return any("when" not in library for library in provider.get("libraries", ()))


def _expand_groups(value: object, groups: dict[str, list[str]]) -> None:
    if isinstance(value, list):
        for item in value:
            _expand_groups(item, groups)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("eps", "no_eps") and isinstance(item, list):
                value[key] = [name for each in item for name in (groups[each] if each[0] == "@" else [each])]
            else:
                _expand_groups(item, groups)
