"""Rules on which systems a file is for: architecture, and the oldest versions that load it."""

import re
import tomllib
from functools import cache
from pathlib import Path

from ortbuild.audit.inputs import AuditedFile, RuleResult, member_names
from ortbuild.audit.resolution import shipped_exports
from ortbuild.binary.elf import newest_version
from ortbuild.recipe.tables import arch_name, arch_row, platform_row
from ortbuild.util.errors import summarize
from ortbuild.util.units import version_numbers

_CXX_RUNTIME = re.compile(
    r"_Z(T[VIS])?N?K?(S[tsoda]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la]Pv)|__gxx_personality|__cxa_(re)?throw"
)
# The newest CXXABI version in the libstdc++ that brought each GLIBCXX version.
_CXXABI = {
    "3.4.19": "1.3.7",
    "3.4.20": "1.3.8",
    "3.4.21": "1.3.9",
    "3.4.22": "1.3.10",
    "3.4.23": "1.3.11",
    "3.4.26": "1.3.12",
    "3.4.29": "1.3.13",
    "3.4.31": "1.3.14",
    "3.4.33": "1.3.15",
}
# Compilers call these unasked, so they are what dates an object.
_CXX_SINCE = {
    "St7__cxx11": "3.4.21",
    "_ZSt28__throw_bad_array_new_lengthv": "3.4.29",
    "_ZSt21__glibcxx_assert_fail": "3.4.30",
    "_ZSt21ios_base_library_initv": "3.4.32",
}


def architecture(binary: AuditedFile) -> RuleResult:
    """Fails if the file is not for the platform and architecture, lacks a slice, or mixes formats,
    architectures, systems, or device and simulator.
    """
    required = binary.required
    machines = sorted({part.machine for part in binary.parts})
    systems = {(part.platform, part.simulator) for part in binary.parts if part.platform}
    names = sorted(f"{platform} simulator" if simulator else platform for platform, simulator in systems)
    formats = sorted({part.format for part in binary.parts})
    found = f"{' '.join([*names, ' and '.join(formats)])} for {' and '.join(machines)}"
    if (expected := _expected_machines(binary)) not in (None, machines):
        return "failed", f"it is {found}, not for {' and '.join(expected or ())}"
    if required.platform:
        is_foreign = not {*formats} <= {*platform_row(required.platform).formats, "bitcode"}
        if is_foreign or any(platform != required.platform for platform, _ in systems):
            return "failed", f"it is {found}, not for {required.platform}"
    if len(systems) > 1 or any(required.simulator not in (None, simulator) for _, simulator in systems):
        return "failed", f"it is {found}, which mixes up systems, or devices and the simulator"
    for each in binary.slices():
        mixes_machines = len({part.machine for part in each.parts}) > 1
        if mixes_machines or len({part.format for part in each.parts} - {"bitcode"}) > 1:
            return "failed", f"it is {found}, and no linker takes such a mix"
    return "passed", found


def glibc(binary: AuditedFile) -> RuleResult:
    """Fails if it needs a later symbol version than the floor, or imports a function that is known to be
    later. For a static library, only the final link can show a pass.
    """
    if not platform_row(binary.platform).glibc or binary.format != "ELF":
        return None
    floor, needed = binary.required.glibc, newest_version(binary.collect("versions"))
    defined = set(binary.collect("exports"))
    imported = (name for name in binary.collect("unversioned") if name not in defined)
    introduced = {name: version for name in imported if (version := _introduced_in(name))}
    newest = max(introduced.values(), key=version_numbers, default=None)
    if floor is None:
        minimum = max(filter(None, (needed, newest)), key=version_numbers, default="of any version")
        return "unverified", f"it needs glibc {minimum}, and no floor is given (--glibc)"
    if newest and version_numbers(newest) > version_numbers(floor):
        names = [name for name, version in introduced.items() if version == newest]
        return "failed", f"{summarize(names)} came with glibc {newest}, and the floor is {floor}"
    if binary.is_static:
        return "unverified", "a static library gets its symbol versions from the final link"
    if needed and version_numbers(needed) > version_numbers(floor):
        return "failed", f"it needs glibc {needed}, and the floor is {floor}"
    return "passed", f"its newest symbol version is {needed or 'none'}; the floor is {floor}"


def libstdcxx(binary: AuditedFile) -> RuleResult:
    """Fails if it needs a later `GLIBCXX` or `CXXABI` version than the floor, or imports C++ symbols with no
    version. Our own builds must need no libstdc++.
    """
    if not platform_row(binary.platform).glibc or binary.format != "ELF":
        return None
    if binary.is_static:
        return _libstdcxx_of_objects(binary)
    floor, versions = binary.required.libstdcxx, binary.collect("versions")
    # A library that ships with it may specialize a standard template, as in std::hash of its own type.
    own = shipped_exports(binary)
    unversioned = [
        name for name in binary.collect("unversioned") if _CXX_RUNTIME.match(name) and name not in own
    ]
    needed = binary.collect("needed")
    if not any(name.startswith("libstdc++") for name in needed):
        if unversioned and not any(name.startswith("libc++") for name in needed):
            return "failed", f"it imports {summarize(unversioned, 3)}, but names no C++ library"
        return "passed", "it needs none"
    library, abi = (newest_version(versions, family) for family in ("GLIBCXX", "CXXABI"))
    found = f"it needs GLIBCXX {library or 'of any version'} and CXXABI {abi or 'of any version'}"
    if floor is None:
        return "unverified", f"{found}, and no floor is given (--libstdcxx)"
    if not floor:
        return "failed", f"{found}, but it should have libstdc++ linked in"
    abis = (abi for since, abi in _CXXABI.items() if version_numbers(since) <= version_numbers(floor))
    abi_floor = max(abis, key=version_numbers, default="1.3")
    if version_numbers(library or "") > version_numbers(floor) or version_numbers(
        abi or ""
    ) > version_numbers(abi_floor):
        return "failed", f"{found}, and the floor is {floor}, with CXXABI {abi_floor}"
    if unversioned:
        return "failed", f"{summarize(unversioned, 3)} have no symbol version, so no floor applies to them"
    return "passed", f"{found}; the floor is {floor}"


def minimum_os(binary: AuditedFile) -> RuleResult:
    """Fails if a slice or member states a later version or API level than the floor. No object for Windows or
    Android states one.
    """
    api_levels = platform_row(binary.platform).api_levels
    floor = binary.required.os
    states_it = binary.format in ("Mach-O", "PE") or (api_levels and not binary.is_static)
    could_need_it = api_levels or (binary.format == "COFF" and not binary.is_import_library)
    if not (states_it or (floor and could_need_it)):
        return None
    system = "API level" if api_levels else binary.platform
    minimums = [(part.oldest, part.machine) for part in binary.parts if part.oldest]
    if not minimums:
        return "unverified", "its objects do not say" if binary.is_static else "it does not say"
    newest, machine = max(minimums, key=lambda pair: version_numbers(pair[0]))
    if floor is None:
        return "unverified", f"it needs {system} {newest}, and no floor is given (--min-os)"
    if (*version_numbers(newest), 0, 0)[:3] > (*version_numbers(floor), 0, 0)[:3]:
        which = member_names(part for part in binary.parts if part.oldest == newest)
        return "failed", f"for {machine} {which} needs {system} {newest}, and the floor is {floor}"
    if silent := [part for part in binary.parts if not part.oldest]:
        return (
            "unverified",
            f"it needs {system} {newest}, but some objects do not say: {member_names(silent)}",
        )
    return "passed", f"it needs {system} {newest}; the floor is {floor}"


def page_alignment(binary: AuditedFile) -> RuleResult:
    """For Android, fails if a 64-bit library has a segment aligned to less than 16 KB."""
    part, page = binary.parts[0], platform_row(binary.platform).page_size
    if not page or part.alignment is None:
        return None
    if arch_row(part.machine).bits == 32:
        return "passed", "no 32-bit device has 16 KB pages"
    found = f"its segments are aligned to {part.alignment:,} bytes"
    if part.alignment < page:
        return "failed", f"{found}, and devices with 16 KB pages refuse that"
    return "passed", found


def _libstdcxx_of_objects(binary: AuditedFile) -> RuleResult:
    floor = binary.required.libstdcxx
    if floor is None:
        return None
    if not (names := list(filter(_CXX_RUNTIME.match, binary.undefined()))):
        return "passed", "it needs none"
    if not floor:
        return "failed", f"it imports {summarize(names, 3)}, but it should have libstdc++ linked in"
    for mark, since in reversed(_CXX_SINCE.items()):
        if version_numbers(since) > version_numbers(floor) and (newer := [n for n in names if mark in n]):
            return "failed", f"{summarize(newer, 3)} came with GLIBCXX {since}, and the floor is {floor}"
    return "unverified", "a static library gets its symbol versions from the final link"


def _expected_machines(binary: AuditedFile) -> list[str] | None:
    arch = binary.required.arch
    if arch != "universal":
        return [arch_name(arch, "binary")] if arch else None
    # An XCFramework's folders are named after their architectures.
    folder = re.search(r"(?:^|/)ios-(\w+)", binary.path)
    return [name for name in arch_row(arch).runs_on if not folder or arch_name(name, "apple") in folder[1]]


def _introduced_in(name: str) -> str | None:
    return "2.38" if name.startswith("__isoc23_") else _glibc_table().get(name)


@cache
def _glibc_table() -> dict[str, str]:
    table = tomllib.loads(Path(__file__).with_name("glibc.toml").read_text(encoding="utf-8"))
    return {name: version for version, names in table.items() for name in names}
