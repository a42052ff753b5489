"""Whether an archive can serve a program or library that was linked to another ONNX Runtime."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.audit.resolution import missing_imports, slice_for
from ortbuild.binary.formats import parse_binary, read_binary
from ortbuild.binary.info import BinaryInfo
from ortbuild.checks.result import Check, worst_status
from ortbuild.recipe.tables import tables
from ortbuild.util.errors import InputError, summarize

CONSUMER = "consumer"
# auditwheel adds a hash to the name of a library that it copies into a wheel.
_RUNTIME = re.compile(r"(lib)?onnxruntime(-[0-9a-f]{8})?((\.\d+)*\.dylib|\.so(\.\d+)*|\.dll)?", re.IGNORECASE)
_RELEASE = re.compile(r"(?:VERS_|\.so\.|onnxruntime\.)1\.(\d+)\.\d+")
# Upstream numbers a DLL's exports in the order of their names, and this one is always the first.
_ENTRY_ORDINAL = "#1"


def read_consumer(file: Path) -> tuple[BinaryInfo, ...]:
    parts = parse_binary(read_binary(file, str(file)), str(file))
    if parts[0].kind == "object" or parts[0].format == "wasm":
        message = f"{file} is not a linked native program or library."
        raise InputError("usage", message, "Name the file that loads ONNX Runtime.")
    return parts


def needed_runtime(part: BinaryInfo) -> str | None:
    """The name by which it asks the loader for ONNX Runtime."""
    return next((name for name in part.needed if _RUNTIME.fullmatch(posixpath.basename(name))), None)


def check_consumer(label: str, parts: tuple[BinaryInfo, ...], record: Record, top: Path) -> Check:
    """The archive has the file name, symbol versions, functions and API that the binary asks for. It is
    unverified if the binary does not name its release, as on Windows, and goes into no receipt.

    Of a universal file, the slices that the archive has are checked.
    """
    name = f"{CONSUMER}:{label}"
    if record.is_static or record.is_plugin or record.wasm:
        return Check(name, "failed", f"a {record.variant} build has no shared runtime to load")
    libraries = parse_binary((top / record.library).read_bytes(), record.library)
    pairs = [(part, library) for part in parts if (library := slice_for(libraries, part))]
    pairs = [(part, library) for part, library in pairs if part.platform in (None, library.platform)]
    if not pairs:
        target = " ".join(filter(None, [parts[0].platform, parts[0].machine]))
        return Check(
            name, "failed", f"it is for {target}, and this build for {record.platform} {record.arch}"
        )
    checks = [_check_slice(name, part, library, record) for part, library in pairs]
    return next(check for check in checks if check.status == worst_status(checks))


def _check_slice(name: str, part: BinaryInfo, library: BinaryInfo, record: Record) -> Check:
    if not (needed := needed_runtime(part)):
        detail = "it is not linked to ONNX Runtime. If it opens it by path, it may ask for an API version"
        return Check(name, "unverified", f"{detail} of at most {_served_api(record)}")
    faults = list(symbol_faults(part, library, record))
    file = posixpath.basename(needed)
    if file.lower() not in {posixpath.basename(each).lower() for each in (record.library, *record.links)}:
        faults.append(f"it asks for the file {file}, so the library needs a link or copy of that name")
    if faults:
        return Check(name, "failed", "; ".join(faults))
    if ordinals := [each for each in part.takes.get(needed, ()) if each[0] == "#" and each != _ENTRY_ORDINAL]:
        detail = (
            f"it takes {summarize(ordinals)} by number, which is right only if both have the same providers"
        )
        return Check(name, "unverified", detail)
    if not _linked_api(part, needed):
        detail = f"it will load, but does not say whether API version {_served_api(record)} is enough"
        return Check(name, "unverified", detail)
    return Check(
        name, "passed", f"it was linked to 1.{_linked_api(part, needed)}, and {file} has all that it takes"
    )


def symbol_faults(part: BinaryInfo, library: BinaryInfo, record: Record) -> Iterator[str]:
    """What no other file name would fix."""
    needed = needed_runtime(part) or ""
    if (api := _linked_api(part, needed)) > _served_api(record):
        yield f"it was linked to 1.{api}, and this build serves API versions up to {_served_api(record)}"
        return
    taken = part.takes.get(needed, ())
    unversioned = (each for each in part.unversioned if each.startswith("Ort"))
    missing = missing_imports((*taken, *unversioned), library)
    if versions := [each for each in missing if each.startswith("VERS_")]:
        advice = (
            "" if "earlier-versions" in record.features else ", which `--feature earlier-versions` defines"
        )
        yield f"it needs the symbol version {summarize(versions)}{advice}"
    symbols = {each.partition("@")[0] for each in (*missing, *(each for each in taken if "@" in each))}
    for symbol in sorted(symbols - {*versions, *library.exports}):
        ep = next((ep for ep, row in tables().eps.items() if row.append == symbol), None)
        yield f"it needs {symbol}, which " + (
            f"comes with `--ep {ep}`" if ep else "this build does not export"
        )


def _linked_api(part: BinaryInfo, needed: str) -> int:
    """0 if it does not say, as on Windows."""
    return max(map(int, _RELEASE.findall(" ".join([needed, *part.takes.get(needed, ())]))), default=0)


def _served_api(record: Record) -> int:
    return record.api_version - record.snapshot
