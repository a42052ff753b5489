"""Apple's containers: files with several architectures, frameworks and XCFrameworks."""

import plistlib
import shutil
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.recipe.tables import arch_name
from ortbuild.util.files import write_text

XCFRAMEWORK = "lib/onnxruntime.xcframework"
FRAMEWORK = "onnxruntime.framework"
_FAT_MAGIC = 0xCAFEBABE
# Mach-O CPU type and subtype, by Apple's name for the architecture.
_CPUS = {"x86_64": (0x01000007, 3), "arm64": (0x0100000C, 0)}
_ALIGNMENT_BITS = 14
_MODULE_MAP = 'framework module onnxruntime {\n  header "onnxruntime_c_api.h"\n  export *\n}\n'


def cpu_name(arch: str) -> str:
    return arch_name(arch, "apple")


def fat_file(slices: Sequence[tuple[str, bytes]]) -> bytes:
    """Combine libraries, each given with its architecture, into a fat file. A single one is unchanged."""
    if len(slices) == 1:
        return slices[0][1]
    header, body = struct.pack(">II", _FAT_MAGIC, len(slices)), bytearray(1 << _ALIGNMENT_BITS)
    for arch, data in sorted(slices, key=lambda each: _CPUS[cpu_name(each[0])]):
        body += bytes(-len(body) % (1 << _ALIGNMENT_BITS))
        header += struct.pack(">5I", *_CPUS[cpu_name(arch)], len(body), len(data), _ALIGNMENT_BITS)
        body += data
    body[: len(header)] = header
    return bytes(body)


def slice_name(arches: Iterable[str], *, simulator: bool) -> str:
    return f"ios-{'_'.join(sorted(map(cpu_name, arches)))}" + ("-simulator" if simulator else "")


def write_framework(folder: Path, record: Record, headers: Iterable[Path]) -> None:
    """Write a framework's headers, module map and Info.plist, but not its library."""
    (folder / "Headers").mkdir(parents=True)
    for header in headers:
        shutil.copy(header, folder / "Headers")
    write_text(folder / "Modules/module.modulemap", _MODULE_MAP)
    info = {
        "CFBundleExecutable": "onnxruntime",
        "CFBundleIdentifier": "ai.onnxruntime.onnxruntime",
        "CFBundleInfoDictionaryVersion": "6.0",
        "CFBundleName": "onnxruntime",
        "CFBundlePackageType": "FMWK",
        "CFBundleShortVersionString": record.version,
        "CFBundleSupportedPlatforms": ["iPhoneSimulator" if "simulator" in record.features else "iPhoneOS"],
        "CFBundleVersion": record.version,
        "MinimumOSVersion": record.requires["os"],
    }
    (folder / "Info.plist").write_bytes(plistlib.dumps(info))


def write_xcframework_index(folder: Path) -> None:
    """Write the Info.plist that lists the slices in `folder`, described from their names."""
    libraries = [
        {
            "BinaryPath": f"{FRAMEWORK}/onnxruntime",
            "LibraryIdentifier": name,
            "LibraryPath": FRAMEWORK,
            "SupportedArchitectures": [cpu for cpu in sorted(_CPUS) if cpu in name],
            "SupportedPlatform": "ios",
            **({"SupportedPlatformVariant": "simulator"} if name.endswith("-simulator") else {}),
        }
        for name in sorted(path.name for path in folder.iterdir() if path.is_dir())
    ]
    index = {
        "AvailableLibraries": libraries,
        "CFBundlePackageType": "XFWK",
        "XCFrameworkFormatVersion": "1.0",
    }
    (folder / "Info.plist").write_bytes(plistlib.dumps(index))
