"""The CMake and pkg-config files of an archive."""

import re
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.archive.wasm import consumer_options
from ortbuild.recipe.tables import platform_row
from ortbuild.util.files import write_text

TEMPLATES = Path(__file__).with_name("templates")
LICENCE_NAME = re.compile(r"licen[cs]e|copying|copyright|notice|third.?party.?(notices|programs)", re.I)
_FOLDERS = {
    "onnxruntimeConfig.cmake": "lib/cmake/onnxruntime",
    "onnxruntimeConfigVersion.cmake": "lib/cmake/onnxruntime",
    "libonnxruntime.pc": "lib/pkgconfig",
}


def write_package_files(record: Record, folder: Path) -> None:
    compile_options, link_options = consumer_options(record) if record.wasm else ((), ())
    libraries = ("onnxruntime", *record.link_libraries)
    flags = [name if name.startswith("-") else f"-l{name}" for name in libraries]
    simulator_library = next((name for name in record.binaries if "-simulator/" in name), record.library)
    values = {
        "kind": "STATIC" if record.is_static else "SHARED",
        "library": record.library,
        "simulator_library": simulator_library,
        "import_library": record.import_library or record.library,
        "version": record.version,
        "variant": record.variant,
        "cmake_libraries": ";".join(record.link_libraries),
        "cmake_compile_options": ";".join(compile_options),
        "cmake_link_options": ";".join(link_options),
        "compiler_flags": "".join(f" {option}" for option in compile_options),
        "linker_flags": " ".join([*flags, *link_options]),
    }
    for name, subdir in _FOLDERS.items():
        # pkg-config has no way to choose among the slices of an XCFramework.
        if not (platform_row(record.platform).framework and name.endswith(".pc")):
            template = (TEMPLATES / name).read_text(encoding="utf-8")
            write_text(folder / subdir / name, re.sub(r"@(\w+)@", lambda match: values[match[1]], template))
