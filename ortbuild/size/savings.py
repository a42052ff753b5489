"""Estimate from a report what another selection would save. `None` means that the report cannot tell.

Each share is rounded from a pair of real builds. docs/speed.md compares the estimates with those.
"""

from collections.abc import Collection

from ortbuild.size.components import CONTRIB, CORE, CPU, CXX_RUNTIME, OPTIMIZER
from ortbuild.size.report import SizeReport

_KERNELS_UNUSED = 0.9
_DEFINITIONS_UNUSED = 0.6
_NOT_IN_MINIMAL = {OPTIMIZER: 1.0, "json": 1.0, "onnx": 0.85, CORE: 0.6, "abseil": 0.6}
_SAVED_BY_LTO = 0.06
_EXCEPTION_TABLES = (".gcc_except_table", "__TEXT,__gcc_except_tab")
_DEBUG_SECTIONS = (".debug_", ".zdebug_", "__DWARF,")


def by_reducing(report: SizeReport, providers: Collection[str], reducible: Collection[str]) -> float | None:
    """`providers` are those besides the CPU's. With any of them, every operator's definition stays."""
    if not report.is_attributed:
        return None
    kernels = definitions = 0
    for place, size in report.places.items():
        if place.component in providers:
            kernels += size if place.operator and place.component in reducible else 0
        elif place.operator or place.component == CPU:
            kernels += size
        elif place.component in ("onnx", CONTRIB) and not providers:
            definitions += size
    return _KERNELS_UNUSED * kernels + _DEFINITIONS_UNUSED * definitions


def by_minimal(report: SizeReport) -> float | None:
    if not report.is_attributed:
        return None
    outside_kernels = ((place, size) for place, size in report.places.items() if not place.operator)
    return sum(_NOT_IN_MINIMAL.get(place.component, 0) * size for place, size in outside_kernels)


def by_lto(report: SizeReport) -> float:
    """The C++ runtime comes compiled, so LTO never sees its code."""
    return _SAVED_BY_LTO * (report.bytes - (of_component(report, CXX_RUNTIME) or 0))


def by_no_exceptions(report: SizeReport) -> int | None:
    """Only the tables, as the code that they point to cannot be told from other code."""
    return sum(part.bytes for part in report.sections if part.name in _EXCEPTION_TABLES) or None


def of_component(report: SizeReport, name: str) -> int | None:
    return sum(size for place, size in report.places.items() if place.component == name) or None


def by_stripping(report: SizeReport) -> int:
    """An object needs its symbol table. A file with dynamic symbols is linked, and does not."""
    is_linked = any(part.name == ".dynsym" for part in report.sections)
    prefixes = (*_DEBUG_SECTIONS, ".symtab", ".strtab") if is_linked else _DEBUG_SECTIONS
    return sum(part.bytes for part in report.sections if part.name.startswith(prefixes))
