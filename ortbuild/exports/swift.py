"""An XCFramework as a Swift package with a binary target."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

from ortbuild.archive.apple import XCFRAMEWORK
from ortbuild.archive.read import read_record
from ortbuild.archive.record import Record
from ortbuild.exports.unpacked import TEMPLATES, files_below, unpack_checked
from ortbuild.exports.zips import zip_kind, zipped
from ortbuild.recipe.tables import platform_row
from ortbuild.util.errors import InputError
from ortbuild.util.files import temporary_folder
from ortbuild.util.outputs import OutputKind

_URL = r"https://[\w.:\[\]-]+/[\w.~%+@=,/-]+\.zip"
_SWIFT_FILE = OutputKind.matching("a Swift file", rb"(//.*?\n)?// Written by ortbuild\.")
_LINKING = "OnnxRuntimeLinking"
_LINKING_SOURCE = (
    b"// Written by ortbuild. A binary target cannot name libraries to link, so this one does.\n"
)


@dataclass(frozen=True)
class SwiftPackage:
    folder: Path
    file: Path
    checksum: str


def export_swift(archive: Path, out: Path, url: str | None) -> SwiftPackage:
    """`url` is where the zip file will be served. Without one, the package holds that file."""
    if not platform_row((record := read_record(archive)).platform).framework:
        message = f"A {record.variant} build has no XCFramework."
        raise InputError("not-a-library", message, "Build with `--platform ios`.")
    if url and not re.fullmatch(_URL, url, re.ASCII):
        message = "SwiftPM takes an https address that ends in .zip, with no password or query."
        raise InputError("usage", message, "Change --url.")
    with temporary_folder() as scratch:
        top = unpack_checked(archive, scratch)[1]
        framework = files_below(top / XCFRAMEWORK, f"{Path(XCFRAMEWORK).name}/")
        data = zipped(framework | files_below(top / "licenses", "licenses/"))
    folder, checksum = out / "onnxruntime", hashlib.sha256(data).hexdigest()
    file = (out if url else folder) / f"{record.stem}.xcframework.zip"
    place = f'url: "{url}", checksum: "{checksum}"' if url else f'path: "{file.name}"'
    outputs = [(zip_kind("an XCFramework"), file, data)]
    if record.is_static:
        outputs.append((_SWIFT_FILE, folder / f"Sources/{_LINKING}/{_LINKING}.swift", _LINKING_SOURCE))
    outputs.append((_SWIFT_FILE, folder / "Package.swift", _manifest(record, place).encode()))
    for kind, path, _ in outputs:
        kind.check_replaceable(path)
    for kind, path, content in outputs:
        kind.write(path, content)
    return SwiftPackage(folder, file, checksum)


def _manifest(record: Record, place: str) -> str:
    targets = {"onnxruntime": f'.binaryTarget(name: "onnxruntime", {place})'}
    if record.is_static:
        settings = ", ".join(map(_linker_setting, record.link_libraries))
        targets[_LINKING] = f'.target(name: "{_LINKING}", linkerSettings: [{settings}])'
    return Template((TEMPLATES / "Package.swift").read_text(encoding="utf-8")).substitute(
        oldest=record.requires["os"] + ("" if "." in record.requires["os"] else ".0"),
        names=", ".join(map(json.dumps, targets)),
        targets="\n".join(f"        {target}," for target in targets.values()),
    )


def _linker_setting(library: str) -> str:
    option, _, name = library.rpartition(" ")
    return f".linked{'Framework' if option.endswith('framework') else 'Library'}({json.dumps(name)})"
