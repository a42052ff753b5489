"""Which entries compete for the same hosts, and whether a later one may take an earlier one's place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from ortbuild.archive.record import Record
from ortbuild.release.model import Entry, Signed
from ortbuild.release.versions import parse_range
from ortbuild.util.errors import InputError, Problem, summarize

_ANY = "*"


class Rivals:
    """The entries that a host cannot tell apart, so that their order decides. Revoked ones are left out."""

    def __init__(self, manifest: Signed) -> None:
        self._hosts, revoked = manifest.hosts, manifest.revoked_ids
        self._groups: dict[object, list[Entry]] = defaultdict(list)
        for entry in manifest.entries:
            if entry.id not in revoked:
                self._groups[_group(entry)].append(entry)

    def of(self, entry: Entry) -> list[Entry]:
        return self._overlapping(entry, self._groups[_group(entry)])

    def after(self, entry: Entry) -> list[Entry]:
        """Those that win over it."""
        group = self._groups[_group(entry)]
        keys = [each.key for each in group]
        return self._overlapping(entry, group[keys.index(entry.key) + 1 :]) if entry.key in keys else []

    def _overlapping(self, entry: Entry, others: Iterable[Entry]) -> list[Entry]:
        def overlaps(other: Entry) -> bool:
            scheme = self._hosts[entry.host].scheme
            return parse_range(entry.versions, scheme).overlaps(parse_range(other.versions, scheme))

        return [other for other in others if other.id != entry.id and overlaps(other)]


def _group(entry: Entry) -> object:
    requires = entry.requires
    # A universal build competes with one for either architecture.
    arch = "" if requires.platform in ("macos", "ios") else requires.arch
    return entry.host, requires.platform, arch, requires.linkage, requires.model_set, frozenset(entry.eps)


def operators_of(record: Record) -> list[str]:
    """What another build of its variant may lack: `domain:operator:opset:type`, or `custom:SET`."""
    kernels = {
        ":".join([each.domain, each.operator, str(each.opset or _ANY), type_name])
        for each in record.operators or ()
        for type_name in each.types or [_ANY]
    }
    return sorted(kernels) + [f"custom:{ops.name}" for ops in record.custom_ops]


def lost_operators(earlier: Entry, later: Entry) -> list[str]:
    """What the hosts of `earlier` would lose to `later`. Only a host that asks for a feature relies on it."""
    present = set(later.operators)

    def is_lost(operator: str) -> bool:
        feature = "custom-ops" if operator.startswith("custom:") else "reduced"
        spellings = product(*((part, _ANY) for part in operator.split(":")))
        return feature in later.features and present.isdisjoint(map(":".join, spellings))

    return list(filter(is_lost, earlier.operators)) if present else []


def regressions(rivals: Iterable[Entry], later: Entry) -> Iterator[str]:
    """With `supersedes`, a build for other releases of the host or of ONNX Runtime may have less."""
    for earlier in rivals:
        is_intended = later.supersedes and (earlier.versions, earlier.version) != (
            later.versions,
            later.version,
        )
        is_same_target = {earlier.requires.arch, later.requires.arch} <= {later.requires.arch, "universal"}
        shares_hosts = is_same_target and _engine_features(earlier) == _engine_features(later)
        if shares_hosts and not is_intended and (lost := lost_operators(earlier, later)):
            yield (
                f"{later.label} would replace {earlier.label} for {earlier.host} {earlier.versions}, "
                f"but lacks its operators {summarize(lost, 3)}"
            )


def _engine_features(entry: Entry) -> set[str]:
    return set(entry.requires.features) - {"minimal", "extended-minimal"}


def refuse_regressions(manifest: Signed, added: Sequence[Entry]) -> None:
    """Each of `added` that is new to `manifest` must run what the builds that it replaces run."""
    rivals, listed = Rivals(manifest), {entry.key for entry in manifest.entries}
    advice = (
        "Build one for all the models, or give each its own `--model-set NAME`. "
        "If only later releases have the new models, narrow --versions and pass --supersede."
    )
    new = (entry for entry in added if entry.key not in listed and entry.id not in manifest.revoked_ids)
    if found := [text for entry in new for text in regressions(rivals.of(entry), entry)]:
        raise InputError.of(Problem("operators-lost", f"{text}.", advice) for text in found)
