"""The oldest system, processor and driver for a manifest's entry, from a build record."""

from ortbuild.archive.record import Record
from ortbuild.recipe import cuda
from ortbuild.recipe.plan import CUDA_TOOLKIT
from ortbuild.recipe.processor import baseline
from ortbuild.recipe.processor_floor import promised
from ortbuild.recipe.rows import read_tables
from ortbuild.release.model import Entry
from ortbuild.util.units import version_numbers


def floors_of(record: Record) -> dict[str, object]:
    """Keys of `requires`. Older resolvers skip an entry with `cpu`, so a build for the baseline has none."""
    floors: dict[str, object] = {name: value for name, value in record.requires.items() if name != "cpu"}
    processors = promised(record.platform, record.arch, record.requires.get("cpu"), record.cmake)
    beyond = {
        family.arch: needed - baseline(record.platform, family) for family, needed in processors.items()
    }
    if cpu := {arch: sorted(extensions) for arch, extensions in beyond.items() if extensions}:
        floors["cpu"] = cpu
    if record.devices:
        floors["devices"] = list(record.devices)
    if record.cuda:
        floors |= {"cuda_arches": list(record.cuda.arches), "libraries": list(record.cuda.libraries)}
    return floors | ({"driver": driver} if (driver := _driver(record)) else {})


def ptx_driver_of(record: Record) -> str | None:
    if not record.cuda or not any(cuda.PTX in arch for arch in record.cuda.arches):
        return None
    driver = _driver(record)
    newest = _newest(driver, cuda.oldest_ptx_driver(record.cuda.toolkit, _drivers()))
    return newest if newest != driver else None


def with_floors_of(entry: Entry, other: Entry) -> Entry:
    """Raise an entry's floors to those of another for the same build. ortbuild 0.1.0 wrote lower ones."""
    old, new = entry.requires, other.requires
    floors: dict[str, object] = {"cpu": new.cpu} if new.cpu and not old.cpu else {}
    if (driver := _newest(old.driver, new.driver)) != old.driver:
        floors["driver"] = driver
    changes: dict[str, object] = {"requires": old.model_copy(update=floors)} if floors else {}
    if (driver := _newest(entry.ptx_driver, other.ptx_driver)) != entry.ptx_driver:
        changes["ptx_driver"] = driver
    return entry.model_copy(update=changes) if changes else entry


def _driver(record: Record) -> str | None:
    """A record from ortbuild 0.1.0 does not allow for compression, but has what that follows from."""
    if not record.cuda:
        return None
    return _newest(record.cuda.driver, cuda.oldest_driver(record.cuda.toolkit, record.cmake, _drivers()))


def _drivers() -> dict[str, str]:
    return dict(read_tables()["sdks"][CUDA_TOOLKIT]["drivers"])


def _newest(*versions: str | None) -> str | None:
    return max(filter(None, versions), key=version_numbers, default=None)
