"""Rules on hardening, signatures, and what a file gives away."""

from __future__ import annotations

import re
from bisect import bisect

from ortbuild.audit.inputs import AuditedFile, Verdict
from ortbuild.util.errors import some

_COSTLY = ("immediate binding", "stack protection", "Control Flow Guard")
_FILE_END = re.compile(rb"\.(?:cc|cpp|cu|c|h|hpp|mm|inc|o|pdb)[\0:]")
_LONGEST_PATH = 400
_ABSOLUTE = re.compile(rb"(?:(?<![\w./\\+-])/[\w.+@-]+/|(?<![A-Za-z])[A-Za-z]:[/\\])[ -~]*$")
# A compiler's own headers and libraries say nothing of the builder.
_TELLING = re.compile(
    r"(?i)^/(home/(?!conda/)|Users/|root/|tmp/|var/)|^\w:.Users\b|onnxruntime|[/\\]_deps[/\\]|\.pdb$"
)


def executable_stack(subject: AuditedFile) -> Verdict:
    if subject.format not in ("ELF", "Mach-O", "PE") or (subject.is_static and subject.format != "ELF"):
        return None
    if any(part.executable_stack for part in subject.parts):
        why = {
            "ELF": "it needs one, so glibc 2.41 and later refuse to load it",
            "PE": "it is not marked NX compatible",
        }
        return "failed", why.get(subject.format, "it asks for one")
    return "passed", "it needs none"


def hardening(subject: AuditedFile) -> Verdict:
    known = dict.fromkeys(name for part in subject.parts for name in part.protections)
    if not known:
        return None
    lacking = [name for name in known if not all(part.protections.get(name) for part in subject.parts)]
    # A library of a few lines, such as the bridge to the providers, may have no frame to protect.
    excused = ("stack protection",) if "_providers_shared." in subject.name else ()
    optional = excused if subject.promise.hardened else _COSTLY
    if wanted := [name for name in lacking if name not in optional]:
        return "failed", f"it lacks {some(wanted)}"
    return "passed", some(name for name in known if name not in lacking) + (
        f"; not {some(lacking)}" if lacking else ""
    )


def signature(subject: AuditedFile) -> Verdict:
    if subject.format not in ("Mach-O", "PE") or subject.is_static:
        return None
    kinds = {part.signature for part in subject.parts}
    if "broken" in kinds:
        return "failed", "it does not match the file, which has been changed since"
    if subject.promise.signed and None in kinds:
        return "failed", "it should be signed, and is not"
    if any(not p.signature and (p.platform, p.machine) == ("macos", "aarch64") for p in subject.parts):
        return "failed", "its arm64 code has none, not even an ad hoc one, so macOS will not load it"
    if "whole" in kinds:
        return (
            "passed",
            "it matches the file; whether its certificate is trusted is for the target system to say",
        )
    return (
        "passed",
        "ad hoc, and it matches the file" if "ad hoc" in kinds else "none, and it loads without one",
    )


def build_paths(subject: AuditedFile) -> Verdict:
    data = subject.data
    found: dict[str, None] = {}
    # What stands before a section or segment, such as its length, can look like the start of a path.
    boundaries = sorted({0, *(offset for part in subject.parts for offset in part.boundaries)})
    for end in _FILE_END.finditer(data):
        start = max(boundaries[bisect(boundaries, end.start()) - 1], end.start() - _LONGEST_PATH)
        start = data.rfind(0, start, end.start()) + 1 or start
        if path := _ABSOLUTE.search(data[start : end.end() - 1]):
            found[path[0].decode()] = None
    paths = list(filter(_TELLING.search, found))
    for text in subject.promise.private_paths:
        if (at := data.find(text.encode())) >= 0:
            paths.append(data[at : at + _LONGEST_PATH].partition(b"\0")[0].decode(errors="replace"))
    if paths:
        return "failed", f"it names the machine that built it: {some(paths, 2)}"
    return "passed", "it names no folder of the machine that built it"
