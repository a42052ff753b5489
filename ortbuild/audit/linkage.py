"""Rules on how a file meets others: exports, needed libraries, run paths and its own name."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ortbuild.audit.inputs import AuditedFile, Verdict
from ortbuild.recipe.tables import platform_row
from ortbuild.util.errors import some

_ENTRY = "OrtGetApiBase"
_C_API = re.compile(
    rf"{_ENTRY}|OrtGetWinMLAdapter|OrtSessionOptionsAppendExecutionProvider(Ex)?_[A-Za-z0-9]+"
)
_PROVIDER_API = re.compile(r"GetProvider|Provider_[GS]etHost|(Create|Release)EpFactor(y|ies)|_binary_\w+")
_PROVIDER = re.compile(r"(?:lib)?onnxruntime_providers_(\w+)\.(\w+)")
_DEPENDENCY = re.compile(
    r"(xnn|pthreadpool|cpuinfo)_|Mlas|_Z\w{0,4}(4absl|3re2|6google8protobuf|4onnx|11onnxruntime|11flatbuffers)"
    r"|\?[^@]*@(\w+@)*(absl|re2|protobuf|onnx|onnxruntime)@"
)
_BESIDE = ("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path")


def exports(subject: AuditedFile) -> Verdict:
    if subject.format in ("wasm", "bitcode") or subject.parts[0].kind == "program":
        return None
    promise, names = subject.promise, subject.every("exports")
    is_provider = bool(_PROVIDER.fullmatch(subject.name))
    if not (promise.is_runtime or is_provider or _ENTRY in names or promise.allow_exports):
        return (
            "unverified",
            f"it is not ONNX Runtime, so which of its {len(names)} are meant is not known (--allow-export)",
        )
    if promise.is_runtime and not is_provider and _ENTRY not in names:
        return "failed", f"{_ENTRY} is not exported"
    if subject.is_static and subject.format != "ELF":
        return (
            "unverified",
            f"a {subject.format} static library hides none of its {len(names):,} symbols",
        )
    api = _PROVIDER_API if is_provider else _C_API
    if leaked := [
        name for name in names if not api.fullmatch(name) and not _matches(name, promise.allow_exports)
    ]:
        return "failed", f"not part of the C API: {some(leaked)}"
    return "passed", f"only {'what is allowed' if promise.allow_exports else 'the C API'}: {some(names)}"


def needed_libraries(subject: AuditedFile) -> Verdict:
    if subject.format in ("wasm", "bitcode"):
        return None
    if subject.is_static:
        lacking = set(subject.every("unversioned" if subject.format == "ELF" else "imports"))
        if absent := sorted(filter(_DEPENDENCY.match, lacking - set(subject.every("exports")))):
            return "failed", f"it calls what it should hold itself: {some(absent, 3)}"
        return "passed", "it holds all that it calls of ONNX Runtime and its dependencies"
    links = platform_row(subject.platform).links
    allowed = [pattern.lower() for pattern in (*links, *subject.promise.allow_libraries)]
    shipped = {name.lower() if subject.format == "PE" else name for name in subject.beside or ()}
    needed = subject.every("needed")

    def is_met(name: str) -> bool:
        local = name.lower() if subject.format == "PE" else re.sub(r"^@(rpath|loader_path)/", "", name)
        return local in shipped or _matches(name.lower(), allowed)

    if strange := [name for name in needed if not is_met(name)]:
        return "failed", f"{some(strange)}: neither part of {subject.platform}, nor beside it, nor allowed"
    provider = _PROVIDER.fullmatch(subject.name)
    bridge = provider and subject.name.replace(f"_{provider[1]}.", "_shared.")
    if bridge and subject.beside is not None and bridge not in subject.beside:
        return "failed", f"the runtime loads it through {bridge}, which is not beside it"
    return "passed", some(map(posixpath.basename, needed), 8) or "none"


def run_paths(subject: AuditedFile) -> Verdict:
    if subject.format not in ("ELF", "Mach-O") or subject.is_static:
        return None
    paths = subject.every("run_paths")
    if fixed := [
        path or "the current folder"
        for path in paths
        if path.partition("/")[0] not in _BESIDE and path != "/usr/lib/swift"
    ]:
        return "failed", f"it looks for libraries in {some(fixed)}, and not from its own folder"
    others = set(subject.beside or ()) - {subject.name}
    loads = _ENTRY in subject.every("exports") and any(map(_PROVIDER.fullmatch, others))
    is_lost = platform_row(subject.platform).glibc and not {path.rstrip("/.") for path in paths} & set(
        _BESIDE
    )
    if is_lost and loads:
        return "failed", "it has no $ORIGIN, so it will not find the provider libraries beside it"
    return "passed", some(paths) or "none"


def soname(subject: AuditedFile) -> Verdict:
    if subject.parts[0].kind != "library":
        return None
    names = {part.soname for part in subject.parts}
    name = subject.parts[0].soname
    if len(names) > 1:
        return "failed", f"its slices have different names: {some(sorted(map(str, names)))}"
    if not name:
        # Providers and other plug-ins are only ever opened by their file names.
        is_linked_to = _ENTRY in subject.every("exports")
        return (
            ("failed", "it has none, so a program would keep its whole path")
            if is_linked_to
            else ("passed", "none, as a plug-in")
        )
    if subject.format == "PE":
        fits = name.lower() == subject.name.lower()
        return (
            ("passed", name)
            if fits
            else ("failed", f"programs will ask for {name}, and the file is {subject.name}")
        )
    if ("/" in name) if subject.format == "ELF" else not name.startswith("@"):
        return "failed", f"{name} is a fixed path, so programs will not find the library where it is"
    if subject.beside is None:
        return "passed", name
    file = subject.beside.get(posixpath.basename(name))
    if file is None:
        return "failed", f"programs will ask for {name}, and there is no such file or link beside it"
    if file != subject.name:
        return "failed", f"{name} is another file, not a link to this one: the links were lost"
    return "passed", name


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
