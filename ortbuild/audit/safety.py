"""Rules on hardening, signatures, and leaked build paths."""

import re
from bisect import bisect

from ortbuild.audit.inputs import AuditedFile, RuleResult, member_names
from ortbuild.util.errors import summarize

_OPT_IN_PROTECTIONS = ("immediate binding", "stack protection", "Control Flow Guard")
_FILE_END = re.compile(rb"\.(?:cc|cpp|cu|c|h|hpp|mm|inc|o|pdb)[\0:]")
_LONGEST_PATH = 400
_ABSOLUTE = re.compile(rb"(?:(?<![\w./\\+-])/[\w.+@-]+/|(?<![A-Za-z])[A-Za-z]:[/\\])[ -~]*$")
# The paths of a compiler's headers and libraries do not identify the build machine.
_BUILD_MACHINE_PATH = re.compile(
    r"(?i)^/(home/(?!conda/)|Users/|root/|tmp/|var/)|^\w:.Users\b|onnxruntime|[/\\]_deps[/\\]|\.pdb$"
)


def executable_stack(binary: AuditedFile) -> RuleResult:
    """Fails if it asks for one or, as ELF, does not say, or if a DLL is not NX compatible."""
    if binary.format not in ("ELF", "Mach-O", "PE") or (binary.is_static and binary.format != "ELF"):
        return None
    if asking := [part for part in binary.parts if part.executable_stack]:
        why = {
            "ELF": f"{member_names(asking)} needs one, so glibc 2.41 and later refuse to load it",
            "PE": "it is not marked NX compatible",
        }
        return "failed", why.get(binary.format, "it asks for one")
    return "passed", "it needs none"


def hardening(binary: AuditedFile) -> RuleResult:
    """Fails for writable code, text relocations, no read-only relocations or no random addresses. With
    `--hardened`, also without stack protection, immediate binding or Control Flow Guard.
    """
    if binary.is_static:
        return _hardening_of_objects(binary)
    protections = dict.fromkeys(name for part in binary.parts for name in part.protections)
    if not protections:
        return None
    missing = [name for name in protections if not all(part.protections.get(name) for part in binary.parts)]
    # A library of a few lines, such as the bridge to the providers, may have no frame to protect.
    exempt = ("stack protection",) if "_providers_shared." in binary.name else ()
    optional = exempt if binary.required.hardened else _OPT_IN_PROTECTIONS
    if violations := [name for name in missing if name not in optional]:
        return "failed", f"it lacks {summarize(violations)}"
    present = summarize(name for name in protections if name not in missing)
    return "passed", f"{present}; not {summarize(missing)}" if missing else present


def _hardening_of_objects(binary: AuditedFile) -> RuleResult:
    if not binary.required.hardened or binary.format == "wasm" or binary.is_import_library:
        return None
    # Assembly has neither, nor has a function with no array on its stack, so one member must do.
    if binary.format == "COFF":
        name = "Control Flow Guard"
        count = sum(part.protections.get(name, False) for part in binary.parts)
    else:
        name, count = "stack protection", sum("__stack_chk_fail" in part.imports for part in binary.parts)
    if not count and not binary.unread:
        return "failed", f"it lacks {name}"
    found = f"{count:,} of its {len(binary.parts):,} objects show {name}"
    return "unverified", f"{found}, and the rest of the hardening comes from the final link"


def signature(binary: AuditedFile) -> RuleResult:
    """Fails if it does not match the file, or if there is none on arm64 macOS or with `--signed`. The
    certificate and notarization are not checked.
    """
    if binary.format not in ("Mach-O", "PE") or binary.is_static:
        return None
    kinds = {part.signature for part in binary.parts}
    if "broken" in kinds:
        return "failed", "it does not match the file, which has been changed since"
    if binary.required.signed and None in kinds:
        return "failed", "it should be signed, and is not"
    if any(not p.signature and (p.platform, p.machine) == ("macos", "aarch64") for p in binary.parts):
        return "failed", "its arm64 code has none, not even an ad hoc one, so macOS will not load it"
    if "valid" in kinds:
        detail = "it matches the file; whether its certificate is trusted is for the target system to say"
        return "passed", detail
    if "ad hoc" in kinds:
        return "passed", "ad hoc, and it matches the file"
    return "passed", "none, and it loads without one"


def build_paths(binary: AuditedFile) -> RuleResult:
    """Fails if it holds the absolute path of a PDB, of one of the runtime's sources, or of a source in a home
    or temporary folder. MSVC builds skip this, as that compiler has no documented switch for it.
    """
    data = binary.data
    found: dict[str, None] = {}
    # What stands before a section or segment, such as its length, can look like the start of a path.
    boundaries = sorted({0, *(offset for part in binary.parts for offset in part.boundaries)})
    for end in _FILE_END.finditer(data):
        start = max(boundaries[bisect(boundaries, end.start()) - 1], end.start() - _LONGEST_PATH)
        start = data.rfind(0, start, end.start()) + 1 or start
        if path := _ABSOLUTE.search(data[start : end.end() - 1]):
            found[path[0].decode()] = None
    paths = list(filter(_BUILD_MACHINE_PATH.search, found))
    for text in binary.required.private_paths:
        if (at := data.find(text.encode())) >= 0:
            paths.append(data[at : at + _LONGEST_PATH].partition(b"\0")[0].decode(errors="replace"))
    if paths:
        return "failed", f"it names the machine that built it: {summarize(paths, 2)}"
    limit = ", though the strings in bitcode are not searched" if binary.unread else ""
    return "passed", f"it names no folder of the machine that built it{limit}"
