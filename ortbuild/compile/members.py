"""Predict which source files can share a batch, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ortbuild.compile.includes import IncludeGraph, TreeFile
from ortbuild.compile.scan import Names
from ortbuild.compile.units import Unit

_HEADERS = (".h", ".hpp")
_RELAXED = "-mrelaxed-simd"


@dataclass(frozen=True, eq=False)
class BatchMember:
    unit: Unit
    names: Names = field(default_factory=Names)
    size: int = 0
    macros: tuple[str, ...] = ()
    """What it would leave defined for the next member."""
    reached: Mapping[str, TreeFile] = field(default_factory=dict)
    """The file itself, and all that it can include."""
    shares: bool = False
    """Whether anything may come ahead of it: other members, or a precompiled header."""


def study(unit: Unit, graph: IncludeGraph, *, unity: bool) -> BatchMember:
    file = graph.file(unit.source)
    reached = graph.closure([file], unit.command) if file else {}
    if _RELAXED in unit.command.flags and not any(each.has_wasm_vectors for each in reached.values()):
        # Without it where it changes nothing, a relaxed build shares most objects with a plain SIMD one.
        flags = tuple(flag for flag in unit.command.flags if flag != _RELAXED)
        unit = replace(unit, command=replace(unit.command, flags=flags))
    if not file:
        return BatchMember(unit)
    unit = replace(unit, command=unit.command.with_provider_macros(provider_macros(reached.values())))
    if not unity or unit.language != "c++":
        return BatchMember(unit, reached=reached)
    names = file.names
    # A header that was included earlier in the batch would not see this file's settings.
    configures = any(
        setting.startswith("_") or setting in header.names.mentioned
        for setting in names.settings
        for header in reached.values()
        if header is not file and (setting.startswith("_") or setting.encode() in header.data)
    )
    fragments = [part for part in graph.included_by(file, unit.command) if part.path.endswith(".inc")]
    macros = [name for name in names.macros if name not in names.private]
    macros += [name for part in fragments for name in part.names.macros]
    return BatchMember(
        unit, names, len(file.data), tuple(dict.fromkeys(macros)), reached, shares=not configures
    )


def provider_macros(files: Iterable[TreeFile]) -> frozenset[str]:
    return frozenset().union(*(file.provider_macros for file in files if file.provider_macros))


class Clashes:
    """The foreseeable clashes among members with the same flags."""

    def __init__(
        self, members: Sequence[BatchMember], graph: IncludeGraph, precompiled: Collection[str]
    ) -> None:
        self._precompiled = precompiled
        # Headers of other projects are made to be included together; only a project's own are in doubt.
        self._files = {
            member: [
                file
                for path, file in member.reached.items()
                if path not in precompiled and path.startswith(_project(member.unit.source))
            ]
            for member in members
        }
        brought: dict[str, set[str]] = {}
        for member, files in self._files.items():
            for file in files:
                if file.path not in brought:
                    included = graph.included_by(file, member.unit.command)
                    brought[file.path] = {*file.names.declared, *filter(None, map(_once_only, included))}
        declarers: dict[str, set[str]] = defaultdict(set)
        for path, names in brought.items():
            for name in names:
                declarers[name].add(path)
        contested = {name for name, paths in declarers.items() if len(paths) > 1}
        self._declarers: dict[BatchMember, dict[str, set[str]]] = {
            member: defaultdict(set) for member in members
        }
        for member, files in self._files.items():
            for file in files:
                for name in brought[file.path] & contested:
                    self._declarers[member][name].add(file.path)

    def fits(self, member: BatchMember, group: Iterable[BatchMember]) -> bool:
        return not any(self._clash(member, other) for other in group)

    def position(self, member: BatchMember) -> tuple[bool, ...]:
        """What must precede any use of a template leads, and what would upset later files comes last."""
        headers = (file for path, file in member.reached.items() if path != member.unit.source)
        return (
            any(file.names.registry for file in self._files[member]),
            any(file.opens_namespace and file.path not in self._precompiled for file in headers),
            not member.names.defers_instances,
            not member.names.specializes,
        )

    def _clash(self, one: BatchMember, other: BatchMember) -> bool:
        # A private name that the other file so much as mentions could change an overload with no error.
        if one.names.private & other.names.mentioned or other.names.private & one.names.mentioned:
            return True
        ours, theirs = self._declarers[one], self._declarers[other]
        return any(ours[name].isdisjoint(theirs[name]) for name in ours.keys() & theirs.keys())


def _project(source: str) -> str:
    return "/".join(source.split("/")[:2]) + "/"


def _once_only(file: TreeFile) -> str | None:
    """A header with no guard counts as a name that each of its includers declares."""
    unguarded = file.path.endswith(_HEADERS) and b"#pragma once" not in file.data and not file.names.guarded
    return file.path if unguarded and file.names.has_definitions else None
