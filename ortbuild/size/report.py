"""Where a library's bytes are, and what has changed since another."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.archive.record import Record
from ortbuild.binary.formats import split_binary
from ortbuild.recipe.tables import EpRow, ep_rows
from ortbuild.size.attribute import UNATTRIBUTED, Place, attribute
from ortbuild.size.compress import LEVELS, compressed_sizes
from ortbuild.size.formats import image_of
from ortbuild.size.image import Image
from ortbuild.size.inputs import (
    SUMMARY,
    SizedLibrary,
    SizeInput,
    read_libraries,
    read_staged_input,
    with_symbols,
)
from ortbuild.util.errors import InputError
from ortbuild.util.files import write_text

OUTSIDE_SECTIONS = "headers and padding"


@dataclass(frozen=True, slots=True)
class Part:
    name: str
    bytes: int


@dataclass(frozen=True)
class SizeReport:
    file: str
    record: Record | None
    archive_bytes: int | None
    bytes: int
    compressed: Mapping[str, int]
    levels: Mapping[str, int]
    sections: tuple[Part, ...]
    places: Mapping[Place, int] = field(repr=False)
    symbols_file: str | None
    """The file that the symbols were read from."""
    rankings: Mapping[str, tuple[Part, ...]] = field(default_factory=dict, repr=False, compare=False)
    """The results of `parts`, where they are known already."""

    @property
    def is_attributed(self) -> bool:
        return any(place.component != UNATTRIBUTED for place in self.places)

    @property
    def title(self) -> str:
        return f"{', '.join(self.record.binaries)} in {self.file}" if self.record else self.file

    @property
    def name(self) -> str:
        return f"{self.record.variant}-{self.record.id[:6]}" if self.record else Path(self.file).name

    def parts(self, kind: str) -> tuple[Part, ...]:
        """By `component`, `operator` or `symbol`, largest first."""
        return self.rankings.get(kind) or _ranked_by(kind, self.places)


@dataclass(frozen=True)
class SizeChange:
    """Growth since another report, greatest first. Parts that did not change are left out."""

    bytes: int
    compressed: Mapping[str, int]
    sections: tuple[Part, ...]
    components: tuple[Part, ...] | None
    """None unless both reports have them. Likewise for the rest."""
    operators: tuple[Part, ...] | None
    symbols: tuple[Part, ...] | None


@dataclass(frozen=True)
class _Summary:
    libraries: list[str]
    """The sha256 of each. Signing or joining them invalidates the summary."""
    places: list[tuple[str, str, int]]


def measure(file: Path, levels: Mapping[str, int] = LEVELS) -> SizeReport:
    inputs = read_libraries(file)
    contents = [library.data for library in inputs.libraries]
    with ThreadPoolExecutor() as pool:
        compressed = pool.submit(compressed_sizes, contents, levels)
        inputs = with_symbols(inputs, file)
        sections, places, has_symbols = _analyze(inputs, file)
        places_or_summary = places if has_symbols else _read_summary(inputs) or places
        # Ahead of the wait for the codecs, after which one core would be idle.
        rankings = {kind: _ranked_by(kind, places_or_summary) for kind in Place._fields}
        return SizeReport(
            file=str(file),
            record=inputs.record,
            archive_bytes=file.stat().st_size if inputs.record else None,
            bytes=sum(map(len, contents)),
            levels=levels,
            sections=ranked(sections),
            places=places_or_summary,
            rankings=rankings,
            symbols_file=str(inputs.symbols_file or file) if has_symbols else None,
            compressed=compressed.result(),
        )


def write_summary(record: Record, archive: Path, symbols: Path) -> None:
    """Write the sizes of components and operators into the folder `archive`, for use without symbols."""
    inputs = read_staged_input(record, archive, symbols)
    sizes: Counter[tuple[str, str]] = Counter()
    try:
        places = _analyze(inputs, archive)[1]
    except InputError:
        return  # The audit reports a damaged library.
    for place, size in places.items():
        sizes[place.component, place.operator] += size
    summary = _Summary(_digests(inputs), [(*key, size) for key, size in sorted(sizes.items())])
    write_text(archive / SUMMARY, json.dumps(vars(summary)) + "\n")


def compare(new: SizeReport, old: SizeReport) -> SizeChange:
    def growth(after: Sequence[Part], before: Sequence[Part]) -> tuple[Part, ...]:
        sizes = Counter({part.name: part.bytes for part in after})
        sizes.subtract({part.name: part.bytes for part in before})
        return ranked(sizes)

    attributed = new.is_attributed and old.is_attributed
    return SizeChange(
        new.bytes - old.bytes,
        {codec: size - old.compressed[codec] for codec, size in new.compressed.items()},
        growth(new.sections, old.sections),
        growth(new.parts("component"), old.parts("component")) if attributed else None,
        growth(new.parts("operator"), old.parts("operator")) if attributed else None,
        growth(new.parts("symbol"), old.parts("symbol")) if new.symbols_file and old.symbols_file else None,
    )


def ranked(sizes: Mapping[str, int]) -> tuple[Part, ...]:
    names = sorted(sorted(sizes), key=lambda name: -abs(sizes[name]))
    return tuple(Part(name, sizes[name]) for name in names if sizes[name])


def _ranked_by(kind: str, places: Mapping[Place, int]) -> tuple[Part, ...]:
    index = Place._fields.index(kind)
    sizes: defaultdict[str, int] = defaultdict(int)
    for place, size in places.items():
        if place[index]:
            sizes[place[index]] += size
    return ranked(sizes)


def _analyze(inputs: SizeInput, file: Path) -> tuple[Counter[str], Counter[Place], bool]:
    sections: Counter[str] = Counter()
    places: Counter[Place] = Counter()
    has_symbols = False
    own = inputs.record.own_rows if inputs.record else {}
    rows = ep_rows(own)
    namespaces = {name: ep for ep in own.get("eps", {}) if ep in rows for name in rows[ep].namespaces}
    for library in inputs.libraries:
        label = f"{library.name} in {file}" if inputs.record else library.name
        parts = list(split_binary(library.data, label, allow_empty=True))
        images = [image_of(part, library.symbols) for part in parts]
        has_symbols |= any(image.symbols for image in images)
        sizes = _section_sizes(images)
        sections += sizes + Counter({OUTSIDE_SECTIONS: len(library.data) - sizes.total()})
        library_places = attribute(images, namespaces, by_member=len(parts) > 1 and parts[0].is_member)
        library_places[Place()] += len(library.data) - library_places.total()
        provider = _provider_of(library, inputs.record, rows) if inputs.record else None
        if provider:
            for place, size in library_places.items():
                places[place._replace(component=provider)] += size
        else:
            places.update(library_places)
    return sections, +places, has_symbols


def _provider_of(library: SizedLibrary, record: Record, rows: Mapping[str, EpRow]) -> str | None:
    """The provider whose shared library this is. All of it counts for that provider, dependencies too."""
    if record.is_plugin:
        return record.eps[0]
    name = Path(library.name).name.removeprefix("lib").partition(".")[0]
    return next((ep for ep, row in rows.items() for each in row.libraries if each.target == name), None)


def _section_sizes(images: Iterable[Image]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for image in images:
        end = 0
        for start, size, name in sorted(map(attrgetter("offset", "size", "name"), image.sections)):
            if size and start + size > end:
                sizes[name] += start + size - max(start, end)
                end = start + size
    return sizes


def _digests(inputs: SizeInput) -> list[str]:
    return [hashlib.sha256(library.data).hexdigest() for library in inputs.libraries]


def _read_summary(inputs: SizeInput) -> dict[Place, int] | None:
    try:
        summary = TypeAdapter(_Summary).validate_json(inputs.summary or b"")
    except ValidationError:
        return None
    places = {Place(component, operator): size for component, operator, size in summary.places}
    adds_up = sum(places.values()) == sum(len(library.data) for library in inputs.libraries)
    return places if adds_up and summary.libraries == _digests(inputs) else None
