"""Builds as a JAR for desktops, and as an AAR for Android, in the layouts of upstream's own."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ortbuild.archive.bindings import BINDINGS_FOLDER
from ortbuild.archive.record import Record
from ortbuild.exports.unpacked import files_below, unpack_by_target
from ortbuild.exports.zips import Members, zip_kind, zipped
from ortbuild.recipe.bindings import JAVA
from ortbuild.recipe.tables import arch_name, platform_row
from ortbuild.util.errors import InputError
from ortbuild.util.files import temporary_folder

_SYSTEMS = {"linux": "linux", "macos": "osx", "windows": "win"}
_MODULE_NAME = "Automatic-Module-Name: com.microsoft.onnxruntime"
_MANIFEST: Members = {"META-INF/MANIFEST.MF": f"Manifest-Version: 1.0\r\n{_MODULE_NAME}\r\n\r\n"}
_ANDROID_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="ai.onnxruntime">
  <uses-sdk android:minSdkVersion="{}" />
</manifest>
"""
_MODULE = "prefab/modules/onnxruntime"


def export_jar(archives: Sequence[Path], out: Path) -> Path:
    with temporary_folder() as scratch:
        builds = unpack_by_target(archives, scratch, "a JAR", _SYSTEMS)
        _require_binding(record for record, _ in builds.values())
        first, first_top = next(iter(builds.values()))
        members = {**_MANIFEST, **files_below(first_top / BINDINGS_FOLDER / JAVA)}
        for (platform, arch), (record, top) in builds.items():
            folder = f"ai/onnxruntime/native/{_SYSTEMS[platform]}-{'x64' if arch == 'x86_64' else arch}"
            members |= _libraries(record, top, folder) | files_below(top / "licenses", "META-INF/licenses/")
        zip_kind("a JAR").write(file := out / f"onnxruntime-{first.version}.jar", zipped(members))
    return file


def export_aar(archives: Sequence[Path], out: Path) -> Path:
    """Without the feature `java` it has no classes, and serves native code alone."""
    with temporary_folder() as scratch:
        builds = unpack_by_target(archives, scratch, "an AAR", ["android"])
        records = [record for record, _ in builds.values()]
        if any(JAVA in record.bindings for record in records):
            _require_binding(records)
        first, first_top = next(iter(builds.values()))
        prefab = {"schema_version": 2, "name": "onnxruntime", "dependencies": []}
        members: dict[str, Path | bytes | str] = {
            "AndroidManifest.xml": _ANDROID_MANIFEST.format(max(map(_api_level, records))),
            "classes.jar": zipped({**_MANIFEST, **files_below(first_top / BINDINGS_FOLDER / JAVA)}),
            "R.txt": "",
            # The JNI library finds classes and constructors by name.
            "proguard.txt": "-keep class ai.onnxruntime.** { *; }\n",
            "prefab/prefab.json": json.dumps(
                prefab | {"version": re.split("[^0-9.]", first.version)[0].rstrip(".")}
            ),
            f"{_MODULE}/module.json": json.dumps({"export_libraries": [], "library_name": "libonnxruntime"}),
        }
        for record, top in builds.values():
            members |= _for_abi(record, top)
        zip_kind("an AAR").write(file := out / f"onnxruntime-android-{first.version}.aar", zipped(members))
    return file


def _for_abi(record: Record, top: Path) -> Members:
    abi = arch_name(record.arch, "android")
    # The library hides its C++ runtime behind a C API, so it suits a program with any.
    facts = {
        "abi": abi,
        "api": _api_level(record),
        "ndk": _ndk_version(record),
        "stl": "none",
        "static": False,
    }
    return {
        **_libraries(record, top, f"jni/{abi}"),
        f"{_MODULE}/libs/android.{abi}/abi.json": json.dumps(facts),
        f"{_MODULE}/libs/android.{abi}/libonnxruntime.so": top / record.library,
        **files_below(top / "include/onnxruntime", f"{_MODULE}/include/"),
        **files_below(top / "include/onnxruntime", "headers/"),
        **files_below(top / "licenses", "META-INF/licenses/"),
    }


def _libraries(record: Record, top: Path, folder: str) -> dict[str, Path]:
    """Java asks for each by a name with no version."""
    others = (*record.libraries, *filter(None, [record.bindings.get(JAVA)]))
    names = {platform_row(record.platform).library: record.library} | {
        Path(each).name: each for each in others
    }
    return {f"{folder}/{name}": top / path for name, path in names.items()}


def _require_binding(records: Iterable[Record]) -> None:
    if lacking := next((record for record in records if JAVA not in record.bindings), None):
        raise InputError(
            "no-binding", f"{lacking.stem} has no Java binding.", "Build it with `--feature java`."
        )


def _api_level(record: Record) -> int:
    return int(record.requires["os"].partition(".")[0])


def _ndk_version(record: Record) -> int:
    """0 for an import, which does not say. Prefab compares it only for static libraries."""
    found = re.match(r"android-ndk (\d+)", record.toolchain.get("sdk", ""))
    return int(found[1]) if found else 0
