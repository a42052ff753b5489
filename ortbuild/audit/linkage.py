"""Rules on dynamic linking: exports, needed libraries, run paths and the soname."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ortbuild.audit.inputs import AuditedFile, RuleResult
from ortbuild.audit.resolution import unresolved_imports
from ortbuild.recipe.tables import platform_row
from ortbuild.util.errors import summarize

_ENTRY = "OrtGetApiBase"
_C_API = re.compile(
    rf"{_ENTRY}|OrtGetWinMLAdapter|OrtSessionOptionsAppendExecutionProvider(Ex)?_[A-Za-z0-9]+"
)
_PROVIDER_API = re.compile(r"GetProvider|Provider_[GS]etHost|(Create|Release)EpFactor(y|ies)|_binary_\w+")
_PROVIDER = re.compile(r"(?:lib)?onnxruntime_providers_(\w+)\.(\w+)")
_BINDING_APIS = {
    "onnxruntime_pybind11_state": re.compile(r"PyInit_onnxruntime_pybind11_state"),
    "onnxruntime4j_jni": re.compile(r"Java_ai_onnxruntime_\w+|JNI_OnLoad"),
}
_DEPENDENCY = re.compile(
    r"(xnn|pthreadpool|cpuinfo)_|Mlas|_Z\w{0,4}(4absl|3re2|6google8protobuf|4onnx|11onnxruntime|11flatbuffers)"
    r"|\?[^@]*@(\w+@)*(absl|re2|protobuf|onnx|onnxruntime)@"
)
_RELATIVE_ROOTS = ("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path")


def exports(binary: AuditedFile) -> RuleResult:
    """Fails if it exports more than the C API, a provider's entry points and what is allowed. A static
    library can pass only as ELF, and a module is checked only with `--allow-export`.
    """
    required, names = binary.required, binary.collect("exports")
    allowed = required.allow_exports
    # A module's exports are those of Emscripten and its glue, so only the user can say which are meant.
    if not allowed if binary.format == "wasm" else binary.parts[0].kind == "program":
        return None
    own_api = _BINDING_APIS.get(binary.name.removeprefix("lib").partition(".")[0])
    is_binding = bool(own_api)
    own_api = _PROVIDER_API if _PROVIDER.fullmatch(binary.name) else own_api
    if not (required.is_runtime or own_api or _ENTRY in names or allowed):
        why = f"it is not ONNX Runtime, so which of its {len(names)} are meant is not known (--allow-export)"
        return "unverified", why
    if required.is_runtime and not own_api and binary.format != "wasm" and _ENTRY not in names:
        return "failed", f"{_ENTRY} is not exported"
    if binary.is_static and binary.format != "ELF":
        return "unverified", f"a {binary.format} static library hides none of its symbols"
    api = own_api or _C_API
    leaked = [name for name in names if not api.fullmatch(name) and not _matches(name, allowed)]
    if leaked:
        return "failed", f"not part of the C API: {summarize(leaked)}"
    meant = "what is allowed" if allowed else "its entry points" if is_binding else "the C API"
    return "passed", f"only {meant}: {summarize(names)}"


def needed_libraries(binary: AuditedFile) -> RuleResult:
    """Fails if it needs a library that is not the system's, shipped with it or allowed, or if one that ships
    with it lacks a symbol, ordinal or version that it takes. A static library must hold the dependencies that
    it calls.
    """
    if binary.format == "wasm":
        return None
    if binary.is_static:
        if (missing := list(filter(_DEPENDENCY.match, binary.undefined()))) and not binary.unread:
            return "failed", f"it calls what it should hold itself: {summarize(missing, 3)}"
        return "passed", "it holds all that it calls of ONNX Runtime and its dependencies"
    links = platform_row(binary.platform).links
    allowed = [pattern.lower() for pattern in (*links, *binary.required.allow_libraries)]
    shipped = {name.lower() if binary.format == "PE" else name for name in binary.siblings or ()}
    needed = binary.collect("needed")

    def is_available(name: str) -> bool:
        local = name.lower() if binary.format == "PE" else re.sub(r"^@(rpath|loader_path)/", "", name)
        return local in shipped or _matches(name.lower(), allowed)

    if unexpected := [name for name in needed if not is_available(name)]:
        return (
            "failed",
            f"{summarize(unexpected)}: neither part of {binary.platform}, nor beside it, nor allowed",
        )
    if unresolved := unresolved_imports(binary, _is_runtime_symbol):
        return "failed", "; ".join(unresolved)
    provider = None if binary.parts[0].is_plugin else _PROVIDER.fullmatch(binary.name)
    bridge = provider and binary.name.replace(f"_{provider[1]}.", "_shared.")
    if bridge and binary.siblings is not None and bridge not in binary.siblings:
        return "failed", f"the runtime loads it through {bridge}, which is not beside it"
    return "passed", summarize(map(posixpath.basename, needed), 8) or "none"


def run_paths(binary: AuditedFile) -> RuleResult:
    """Fails if one is not relative to the library, or if providers ship and there is no `$ORIGIN`."""
    if binary.format not in ("ELF", "Mach-O") or binary.is_static:
        return None
    paths = binary.collect("run_paths")
    if absolute := [
        path or "the current folder"
        for path in paths
        if path.partition("/")[0] not in _RELATIVE_ROOTS and path != "/usr/lib/swift"
    ]:
        return "failed", f"it looks for libraries in {summarize(absolute)}, and not from its own folder"
    others = set(binary.siblings or ()) - {binary.name}
    loads_providers = _ENTRY in binary.collect("exports") and any(map(_PROVIDER.fullmatch, others))
    has_origin = any(path.rstrip("/.") in _RELATIVE_ROOTS for path in paths)
    if loads_providers and platform_row(binary.platform).glibc and not has_origin:
        return "failed", "it has no $ORIGIN, so it will not find the provider libraries beside it"
    return "passed", summarize(paths) or "none"


def soname(binary: AuditedFile) -> RuleResult:
    """Fails if a library has none, or it is a fixed path, or no file or link has that name, or the link has
    become a copy.
    """
    if not (names := {part.soname for part in binary.parts if part.kind == "library"}):
        return None
    if len(names) > 1:
        return "failed", f"its slices have different names: {summarize(sorted(map(str, names)))}"
    (name,) = names
    if not name:
        if _ENTRY in binary.collect("exports"):
            return "failed", "it has none, so a program would keep its whole path"
        # Providers and other plug-ins are only ever opened by their file names.
        return "passed", "none, as a plug-in"
    if binary.format == "PE":
        if name.lower() != binary.name.lower():
            return "failed", f"programs will ask for {name}, and the file is {binary.name}"
        return "passed", name
    if ("/" in name) if binary.format == "ELF" else not name.startswith("@"):
        return "failed", f"{name} is a fixed path, so programs will not find the library where it is"
    if binary.siblings is None:
        return "passed", name
    file = binary.siblings.get(posixpath.basename(name))
    if file is None:
        return "failed", f"programs will ask for {name}, and there is no such file or link beside it"
    if file != binary.name:
        return "failed", f"{name} is another file, not a link to this one: the links were lost"
    return "passed", name


def _is_runtime_symbol(name: str) -> bool:
    return bool(_C_API.fullmatch(name)) or name in ("Provider_GetHost", "Provider_SetHost")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
