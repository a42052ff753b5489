"""Where a library's bytes are, and what has changed since another."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.archive.record import Record
from ortbuild.binary.ar import AR_MAGIC
from ortbuild.recipe.tables import tables
from ortbuild.size.attribute import UNATTRIBUTED, Place, attribute
from ortbuild.size.compress import LEVELS, compressed_sizes
from ortbuild.size.formats.any import read_images
from ortbuild.size.image import Image
from ortbuild.size.inputs import SUMMARY, SizedLibrary, SizeInput, read_subject, staged_subject
from ortbuild.util.errors import InputError
from ortbuild.util.files import write_text

OUTSIDE_SECTIONS = "headers and padding"


@dataclass(frozen=True)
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
    """The file whose symbols gave the places."""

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
        index = Place._fields.index(kind)
        sizes: Counter[str] = Counter()
        for place, size in self.places.items():
            sizes[place[index]] += size
        del sizes[""]
        return ranked(sizes)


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
    """The sha256 of each. Signing or joining them makes a summary wrong."""
    places: list[tuple[str, str, int]]


def measure(file: Path, levels: Mapping[str, int] = LEVELS) -> SizeReport:
    subject = read_subject(file)
    contents = [library.data for library in subject.libraries]
    with ThreadPoolExecutor() as pool:
        compressed = pool.submit(compressed_sizes, contents, levels)
        sections, places, is_named = _study(subject, file)
        return SizeReport(
            file=str(file),
            record=subject.record,
            archive_bytes=file.stat().st_size if subject.record else None,
            bytes=sum(map(len, contents)),
            levels=levels,
            sections=ranked(sections),
            places=places if is_named else _summarized(subject) or places,
            symbols_file=str(subject.symbols_file or file) if is_named else None,
            compressed=compressed.result(),
        )


def write_summary(record: Record, archive: Path, symbols: Path) -> None:
    """Put components and operators into the folder `archive`, for those who get no symbols with it."""
    subject = staged_subject(record, archive, symbols)
    sizes: Counter[tuple[str, str]] = Counter()
    try:
        places = _study(subject, archive)[1]
    except InputError:
        return  # Whether the library itself is sound is for the audit to say.
    for place, size in places.items():
        sizes[place.component, place.operator] += size
    summary = _Summary(_digests(subject), [(*key, size) for key, size in sorted(sizes.items())])
    write_text(archive / SUMMARY, json.dumps(vars(summary)) + "\n")


def compare(new: SizeReport, old: SizeReport) -> SizeChange:
    def growth(after: Sequence[Part], before: Sequence[Part]) -> tuple[Part, ...]:
        sizes = Counter({part.name: part.bytes for part in after})
        sizes.subtract({part.name: part.bytes for part in before})
        return ranked(sizes)

    attributed = new.is_attributed and old.is_attributed
    named = bool(new.symbols_file and old.symbols_file)
    return SizeChange(
        new.bytes - old.bytes,
        {codec: size - old.compressed[codec] for codec, size in new.compressed.items()},
        growth(new.sections, old.sections),
        *(
            growth(new.parts(kind), old.parts(kind)) if known else None
            for kind, known in (("component", attributed), ("operator", attributed), ("symbol", named))
        ),
    )


def ranked(sizes: Mapping[str, int]) -> tuple[Part, ...]:
    ordered = sorted(sizes.items(), key=lambda item: (-abs(item[1]), item[0]))
    return tuple(Part(name, size) for name, size in ordered if size)


def _study(subject: SizeInput, file: Path) -> tuple[Counter[str], Counter[Place], bool]:
    sections: Counter[str] = Counter()
    places: Counter[Place] = Counter()
    is_named = False
    for library in subject.libraries:
        label = f"{library.name} in {file}" if subject.record else library.name
        images = read_images(library.data, label, library.symbols)
        is_named |= any(image.symbols for image in images)
        found = _sections(images)
        sections += found + Counter({OUTSIDE_SECTIONS: len(library.data) - found.total()})
        own = attribute(images, by_member=len(images) > 1 and AR_MAGIC in library.data[:100_000])
        own[Place()] += len(library.data) - own.total()
        provider = _provider_of(library) if subject.record else None
        for place, size in own.items():
            places[place._replace(component=provider) if provider else place] += size
    return sections, +places, is_named


def _provider_of(library: SizedLibrary) -> str | None:
    """All of a provider's own library is its cost, with the copies of dependencies in it."""
    name = Path(library.name).name.removeprefix("lib").partition(".")[0]
    return next(
        (ep for ep, row in tables().eps.items() for each in row.libraries if each.target == name), None
    )


def _sections(images: Iterable[Image]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for image in images:
        counted = 0
        for start, size, name in sorted((each.start, each.size, each.name) for each in image.regions):
            if size and start + size > counted:
                sizes[name] += start + size - max(start, counted)
                counted = start + size
    return sizes


def _digests(subject: SizeInput) -> list[str]:
    return [hashlib.sha256(library.data).hexdigest() for library in subject.libraries]


def _summarized(subject: SizeInput) -> dict[Place, int] | None:
    try:
        summary = TypeAdapter(_Summary).validate_json(subject.summary or b"")
    except ValidationError:
        return None
    places = {Place(component, operator): size for component, operator, size in summary.places}
    fits = sum(places.values()) == sum(len(library.data) for library in subject.libraries)
    return places if fits and summary.libraries == _digests(subject) else None
