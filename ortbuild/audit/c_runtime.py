"""The rule on which of Microsoft's C runtimes a file for Windows uses."""

import re
from collections import defaultdict

from ortbuild.audit.inputs import AuditedFile, RuleResult, member_names
from ortbuild.binary.info import BinaryInfo
from ortbuild.util.errors import summarize

_DEBUG_RUNTIME = re.compile(r"(ucrtbased|(vcruntime|msvcp)\d+(_\d)?d(_\w+)?)\.dll")
_REDISTRIBUTABLE = re.compile(r"(vcruntime|msvcp|msvcr)\d")
_SYSTEM_RUNTIME = re.compile(r"msvcrt\.dll|ucrtbase\.dll|api-ms-win-crt-")
_RUNTIMES = {
    "static": "it has the C runtime linked in",
    "dynamic": "it needs Microsoft's Visual C++ redistributable",
    "system": "it needs only the one in Windows",
}
# The compiler's switch, by the library or the value of `RuntimeLibrary` that it writes into an object.
_SWITCHES = {
    **dict.fromkeys(("msvcrt", "msvcprt", "MD_DynamicRelease"), "/MD"),
    **dict.fromkeys(("msvcrtd", "msvcprtd", "MDd_DynamicDebug"), "/MDd"),
    **dict.fromkeys(("libcmt", "libcpmt", "MT_StaticRelease"), "/MT"),
    **dict.fromkeys(("libcmtd", "libcpmtd", "MTd_StaticDebug"), "/MTd"),
}


def c_runtime(binary: AuditedFile) -> RuleResult:
    """For Windows, fails if it needs a debug runtime or another than promised, or if its members mix `/MD`
    and `/MT` or a setting that the linker compares. `dynamic` is the redistributable.
    """
    if binary.format == "PE":
        return _of_linked(binary)
    return _of_objects(binary) if binary.format == "COFF" and not binary.is_import_library else None


def _of_linked(binary: AuditedFile) -> RuleResult:
    needed = [name.lower() for name in binary.collect("needed")]
    if debug := list(filter(_DEBUG_RUNTIME.fullmatch, needed)):
        return "failed", f"it needs {summarize(debug)}, a debug runtime that only Visual Studio installs"
    if any(map(_REDISTRIBUTABLE.match, needed)):
        found = "dynamic"
    else:
        found = "system" if any(map(_SYSTEM_RUNTIME.match, needed)) else "static"
    expected = binary.required.c_runtime
    if expected not in (None, found) and (expected, found) != ("dynamic", "system"):
        return "failed", f"{_RUNTIMES[found]}, but it should be {expected}"
    return "passed", f"{found}: {_RUNTIMES[found]}"


def _of_objects(binary: AuditedFile) -> RuleResult:
    settings: dict[str, dict[str, list[BinaryInfo]]] = defaultdict(lambda: defaultdict(list))
    switches = settings["C runtimes"]
    for part in binary.parts:
        stated = dict(part.must_match)
        names = (*part.default_libraries, stated.pop("RuntimeLibrary", ""))
        for switch in sorted({_SWITCHES[name] for name in names if name in _SWITCHES}):
            switches[switch].append(part)
        for key, value in stated.items():
            settings[f"values of {key}"][value].append(part)
    for setting, values in settings.items():
        if len(values) > 1:
            sides = " and ".join(f"{value} ({member_names(parts)})" for value, parts in values.items())
            return "failed", f"it mixes {setting}, which do not link together: {sides}"
    expected = binary.required.c_runtime
    if not switches:
        return "unverified" if expected else "passed", "it names none, so the final link chooses"
    (switch,) = switches
    found = "dynamic" if switch.startswith("/MD") else "static"
    if expected not in (None, found):
        return "failed", f"it is compiled with {switch}, but it should be {expected}"
    # The application's own debug build is the one that links our debug build.
    if switch == "/MDd" and not binary.required.is_runtime:
        return "failed", "it is compiled with /MDd, for a debug runtime that only Visual Studio installs"
    return "passed", f"{found}: it is compiled with {switch}"
