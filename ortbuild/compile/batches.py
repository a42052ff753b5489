"""Sort units into unity batches. The result follows from the tree and the commands alone."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TypeVar

from ortbuild.compile.includes import IncludeGraph, TreeFile
from ortbuild.compile.members import BatchMember, Clashes, provider_macros, study
from ortbuild.compile.tuning import Tuning, is_hot, is_slow, tuning_for
from ortbuild.compile.units import Command, Unit
from ortbuild.util.files import hash_value

_Item = TypeVar("_Item")
_BATCHES_TO_REPAY_A_HEADER = 3


@dataclass(frozen=True)
class Header:
    """A precompiled header."""

    includes: tuple[str, ...]
    command: Command
    reads: frozenset[str]
    """The files of the tree that it can include."""

    @cached_property
    def name(self) -> str:
        return f"header-{hash_value([self.includes, self.command.arguments])[:8]}"


@dataclass(frozen=True)
class Batch:
    """One run of the compiler."""

    members: tuple[BatchMember, ...]
    header: Header | None = None

    @cached_property
    def name(self) -> str:
        first = self.members[0].unit
        stem = re.sub(r"\W", "_", posixpath.splitext(posixpath.basename(first.source))[0])
        sources = [(member.unit.target, member.unit.source) for member in self.members]
        return f"{stem}-{len(sources)}-{hash_value([sources, bool(self.header)])[:8]}"

    @cached_property
    def command(self) -> Command:
        commands = [member.unit.command for member in self.members]
        hot = is_hot(self.members[0].unit)
        return replace(
            commands[0],
            flags=tuple("-O3" if hot and flag == "-Os" else flag for flag in commands[0].flags),
            defines=_union(command.defines for command in commands) if commands[1:] else commands[0].defines,
            includes=_union(command.includes for command in commands),
            allowances=_union(command.allowances for command in commands),
        )

    @cached_property
    def reads(self) -> frozenset[str]:
        """The files of the tree that it can include."""
        return frozenset(self.header.reads if self.header else ()).union(*(m.reached for m in self.members))

    @property
    def plain(self) -> bool:
        """Whether this is just what upstream compiles, so that an error in it is a real one."""
        return len(self.members) == 1 and not self.header


def plan_batches(units: Sequence[Unit], graph: IncludeGraph, *, unity: bool) -> tuple[Batch, ...]:
    members = [study(unit, graph, unity=unity) for unit in units]
    batches = [Batch((member,)) for member in members if not member.shares]
    alike: dict[tuple[Tuning, Command], list[BatchMember]] = defaultdict(list)
    for member in members:
        if member.shares:
            alike[tuning_for(member.unit.target), _common_part(member.unit.command)].append(member)
    for (tuning, _), group in alike.items():
        batches += _batch_alike(group, tuning, graph)
    return tuple(batches)


def _common_part(command: Command) -> Command:
    """What must be equal for two files to share a batch or a precompiled header."""
    return replace(command.with_provider_macros(frozenset()), includes=(), allowances=())


def _batch_alike(members: list[BatchMember], tuning: Tuning, graph: IncludeGraph) -> list[Batch]:
    header, precompiled = _header(members, tuning, graph)
    seen_by_all = provider_macros(precompiled.values())
    pools: dict[tuple[bool, str], list[BatchMember]] = defaultdict(list)
    for member in members:
        pools[is_hot(member.unit), _pool(member, tuning, seen_by_all)].append(member)
    clashes = Clashes(members, graph, precompiled)
    groups = [group for pool in pools.values() for group in _separate(pool, tuning.batch_files, clashes)]
    if len(groups) < _BATCHES_TO_REPAY_A_HEADER:
        header = None
    return [Batch(tuple(sorted(group, key=clashes.position)), header) for group in groups]


def _pool(member: BatchMember, tuning: Tuning, seen_by_all: frozenset[str]) -> str:
    """Only members of one pool share a batch."""
    if is_slow(member.unit):
        return member.unit.source
    if tuning.pool_providers and provider_macros(member.reached.values()) - seen_by_all:
        # Another mix of providers then recompiles few batches.
        return "providers"
    return "" if tuning.across_targets else member.unit.target


def _header(
    members: list[BatchMember], tuning: Tuning, graph: IncludeGraph
) -> tuple[Header | None, dict[str, TreeFile]]:
    command = Counter(member.unit.command for member in members).most_common(1)[0][0]
    found = {name: file for name in tuning.headers if (file := graph.find(name, command))}
    if not found:
        return None, {}
    reached = graph.closure(found.values(), command)
    defines = _union([command.defines, *(member.unit.command.defines for member in members)])
    command = replace(command, defines=defines).with_provider_macros(provider_macros(reached.values()))
    return Header(tuple(found), command, frozenset(reached)), reached


def _separate(members: list[BatchMember], limit: int, clashes: Clashes) -> list[list[BatchMember]]:
    """Neighbours go together, as they share templates. One that would clash takes the next batch it fits."""
    runs = _runs(members, limit)
    groups: list[list[BatchMember]] = [[] for _ in runs]
    displaced = []
    for home, run in enumerate(runs):
        for member in run:
            if clashes.fits(member, groups[home]):
                groups[home].append(member)
            else:
                displaced.append((home, member))
    for home, member in displaced:
        others = groups[home + 1 : len(runs)] + groups[:home] + groups[len(runs) :]
        group = next((group for group in others if clashes.fits(member, group)), None)
        if group is None:
            groups.append([member])
        else:
            group.append(member)
    return groups


def _runs(members: list[BatchMember], limit: int) -> list[list[BatchMember]]:
    """Cut at folder boundaries, so that a patch which adds a file leaves most batches as they were."""
    runs: list[list[BatchMember]] = [[]]
    for piece in _folder_pieces(members, limit):
        if len(runs[-1]) + len(piece) > limit:
            runs.append([])
        runs[-1] += piece
    return runs


def _folder_pieces(members: list[BatchMember], limit: int) -> Iterator[list[BatchMember]]:
    def folder(member: BatchMember) -> str:
        return posixpath.dirname(member.unit.source)

    for _, found in groupby(sorted(members, key=folder), key=folder):
        files = list(found)
        size = math.ceil(len(files) / math.ceil(len(files) / limit))
        yield from (files[start : start + size] for start in range(0, len(files), size))


def _union(sequences: Iterable[Iterable[_Item]]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(item for sequence in sequences for item in sequence))
