"""Export a build as a binary package to Conan's cache, and optionally to a remote."""

import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.exports.unpacked import TEMPLATES, require_package, require_success, unpack_checked
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.tables import arch_name, platform_row
from ortbuild.release.model import ABI_FEATURES, OPT_IN_FEATURES
from ortbuild.util import process
from ortbuild.util.errors import InputError
from ortbuild.util.files import rename, temporary_folder

_NAME = r"[a-z0-9_][a-z0-9_+.-]{1,100}"
# These features change what a program must be built with, or what it can run.
_FEATURES = (*OPT_IN_FEATURES, *ABI_FEATURES, "custom-ops")


@dataclass(frozen=True)
class ConanPackage:
    reference: str
    package_id: str
    settings: dict[str, str]
    options: dict[str, str]
    remote: str | None


def export_conan(archive: Path, reference: str | None, remote: str | None) -> ConanPackage:
    require_package("conan")
    with temporary_folder() as scratch:
        record, top = unpack_checked(archive, scratch)
        if record.glue:
            message = f"{archive} is a WebAssembly module."
            raise InputError("not-a-library", message, "Use `ortbuild export npm`.")
        if record.imported and not record.has_cmake_package:
            message = f"Nothing can link to {archive}, as {record.imported} has no headers or import library."
            raise InputError("not-a-library", message, "Import a release archive or NuGet package.")
        parts = _parse_reference(reference or "onnxruntime", record)
        settings, options = _settings(record), _options(record)
        shutil.copyfile(TEMPLATES / "conanfile.txt", scratch / "conanfile.py")
        rename(top, scratch / "archive")
        # The user's default profile describes this machine, not the build.
        (scratch / "profile").write_text("[settings]\n", encoding="utf-8")
        _conan(
            "export-pkg",
            scratch,
            *(f"--{key}={value}" for key, value in parts.items()),
            f"--profile:all={scratch / 'profile'}",
            *(f"--settings={key}={value}" for key, value in settings.items()),
            f"--settings:build=os={platform_row(BuildHost.current().platform).names.get('conan', 'Linux')}",
            *(f"--options=&:{key}={value}" for key, value in options.items()),
            "--no-remote",
            "--format=json",
            f"--out-file={scratch / 'graph.json'}",
        )
        nodes = json.loads((scratch / "graph.json").read_bytes())["graph"]["nodes"]
        (node,) = (node for node in nodes.values() if node["prev"])
    if remote:
        _conan("upload", f"{node['ref']}:{node['package_id']}", f"--remote={remote}", "--confirm")
    return ConanPackage(node["ref"].partition("#")[0], node["package_id"], settings, options, remote)


def _parse_reference(reference: str, record: Record) -> dict[str, str]:
    pattern = rf"(?P<name>{_NAME})(?:/(?P<version>{_NAME}))?(?:@(?P<user>{_NAME})(?:/(?P<channel>{_NAME}))?)?"
    if not (match := re.fullmatch(pattern, reference.lower())):
        message = f"{reference!r} is not a Conan reference."
        raise InputError("usage", message, "Write it like onnxruntime/1.21.0@acme.")
    return {"version": record.version} | {key: value for key, value in match.groupdict().items() if value}


def _settings(record: Record) -> dict[str, str]:
    platform = platform_row(record.platform)
    settings = {"os": platform.names["conan"], "arch": arch_name(record.arch, "conan")}
    if platform.api_levels:
        settings["os.api_level"] = record.requires["os"]
    if platform.framework:
        settings["os.sdk"] = "iphonesimulator" if "simulator" in record.features else "iphoneos"
        settings["os.version"] = record.requires["os"]
    return settings


def _options(record: Record) -> dict[str, str]:
    return {
        "shared": str(not record.is_static),
        "providers": ",".join(sorted(set(record.eps) - {"cpu"})) or "cpu",
        "features": ",".join(sorted(set(record.features).intersection(_FEATURES))) or "none",
    }


def _conan(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "conans.conan", *arguments, "--core-conf=core:non_interactive=True"]
    environment = process.clean_environment(network=True, prefixes=("CONAN_",))
    require_success("Conan", process.run(command, env=environment))
