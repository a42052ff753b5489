"""Why a selection cannot work, and the nearest one that can."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from ortbuild.recipe.tables import EpRow, FeatureRow, Row, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import Problem

_CODE = "impossible-selection"
_MOST_CHANGES = 3


def with_implied(
    names: Iterable[str], rows: Mapping[str, EpRow | FeatureRow], without: Collection[str] = ()
) -> set[str]:
    found = [name for name in dict.fromkeys(names) if name not in without]
    for name in found:
        found += [other for other in rows[name].implies if other not in (*found, *without)]
    return set(found)


def rows_of(target: Target) -> list[tuple[str, Row]]:
    """The rows that make up the target, each with what a message calls it. A later one's options win."""
    shared = tables(target.own_rows)
    return [
        (f"platform {target.platform}", shared.platforms[target.platform]),
        (f"architecture {target.arch}", shared.arches[target.arch]),
        *((f"execution provider {name}", shared.eps[name]) for name in target.eps),
        *((f"feature {name}", row) for name, row in shared.features.items() if name in target.features),
    ]


def is_possible(target: Target) -> bool:
    return not any(_impossible(target))


def refusals(target: Target) -> list[Problem]:
    problems = list(_impossible(target))
    if problems and (nearest := _nearest(target)):
        advice = f"{problems[-1].next} The nearest selection that works is `{_flags(nearest, target)}`."
        problems[-1] = replace(problems[-1], next=advice)
    return problems


def _impossible(target: Target) -> Iterator[Problem]:
    arches = tables().platforms[target.platform].arches
    if target.arch not in arches:
        message = f"There is no {target.platform} build for {target.arch}."
        yield Problem(_CODE, message, f"Pass --arch {' or '.join(arches)}.")
    for label, row in rows_of(target):
        if row.platforms and target.platform not in row.platforms:
            platforms = " or ".join(row.platforms)
            message = f"The {label} needs {platforms}, and this build is for {target.platform}."
            yield Problem(_CODE, message, f"Leave it out, or pass --platform {platforms}.")
            continue
        for refusal in row.refuse:
            if target.meets(refusal.when):
                ep = next((name for name in target.eps if name in refusal.when.eps), "")
                yield Problem(_CODE, refusal.message.replace("{ep}", ep), refusal.next)


def _nearest(target: Target) -> Target | None:
    """The one with the fewest changes. The platform stays, as the user ships to it."""
    shared = tables(target.own_rows)

    def on_platform(names: tuple[str, ...], rows: Mapping[str, Row]) -> tuple[str, ...]:
        return tuple(name for name in names if target.platform in (rows[name].platforms or [target.platform]))

    eps, features = on_platform(target.eps, shared.eps), on_platform(target.features, shared.features)
    candidates = [replace(target, eps=eps, features=features)]
    for _ in range(_MOST_CHANGES + 1):
        if found := next(filter(is_possible, candidates), None):
            return found
        candidates = list(dict.fromkeys(changed for each in candidates for changed in _changes(each)))
    return None


def _changes(target: Target) -> Iterator[Target]:
    """The least missed come first."""
    shared = tables(target.own_rows)
    for name in target.features:
        yield replace(target, features=tuple(other for other in target.features if other != name))
    for arch in shared.platforms[target.platform].arches:
        yield replace(target, arch=arch)
    for name in reversed(target.eps[:-1]):
        kept = (other for other in target.eps if name not in with_implied([other], shared.eps))
        yield replace(target, eps=tuple(kept))


def _flags(target: Target, requested: Target) -> str:
    lists = {
        "--ep": target.eps[:-1],
        "--feature": target.features,
        "--no-feature": tuple(name for name in requested.features if name not in target.features),
    }
    named = (f"{flag} {','.join(names)}" for flag, names in lists.items() if names)
    return " ".join([f"--platform {target.platform} --arch {target.arch}", *named])
