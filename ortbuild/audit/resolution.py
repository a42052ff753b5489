"""Whether the libraries that ship with a file define what it takes from them.

An ELF symbol with no version may come from any library, or from a plug-in's host. So it counts as missing
only if it is one of ONNX Runtime's, or if the file is a Linux program whose other libraries are all the
system's.
"""

import posixpath
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from ortbuild.audit.inputs import AuditedFile
from ortbuild.binary.info import BinaryInfo
from ortbuild.recipe.tables import platform_row
from ortbuild.util.errors import summarize

_OWN_FOLDER = re.compile(r"^(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")


def unresolved_imports(binary: AuditedFile, is_runtime_symbol: Callable[[str], bool]) -> list[str]:
    """What would make the loader refuse one slice. Libraries that do not ship with it are not known."""
    (part,) = binary.parts
    faults, loaded = [], {}
    for name in part.needed:
        if (path := _find(binary.shipped, binary.path, part, name)) is None:
            continue
        if library := slice_for(binary.shipped[path], part):
            loaded[path] = library
            if missing := missing_imports(part.takes.get(name, ()), library):
                versions = [each for each in library.offers if "@" not in each and part.format == "ELF"]
                has = f" (it has {summarize(versions, 3)})" if versions and "@" not in missing[0] else ""
                faults.append(f"it needs {summarize(missing, 3)}, which {path} does not define{has}")
        else:
            faults.append(f"it needs {path}, which is not a {part.format} library for {part.machine}")
    if part.format == "ELF" and loaded and not faults:
        missing = _missing_without_version(binary, part, loaded, is_runtime_symbol)
        if missing:
            faults.append(f"it needs {summarize(missing, 3)}, which is not in {summarize(loaded, 3)}")
    return faults


def shipped_exports(binary: AuditedFile) -> set[str]:
    """What the libraries that it needs, and that ship with it, define. The C++ runtime is not counted."""
    needed = ((part, name) for part in binary.parts for name in part.needed if "libstdc++" not in name)
    paths = (_find(binary.shipped, binary.path, part, name) for part, name in needed)
    return {name for path in paths if path for library in binary.shipped[path] for name in library.exports}


def _find(shipped: Mapping[str, object], path: str, part: BinaryInfo, name: str) -> str | None:
    """The path of a needed library, along the run paths of the file at `path` or else beside it."""
    if name.startswith("/"):
        return None
    folders = [_OWN_FOLDER.sub(".", each) for each in part.run_paths if _OWN_FOLDER.match(each)]
    relative = _OWN_FOLDER.sub(".", name).removeprefix("@rpath/")
    for folder in (*(() if _OWN_FOLDER.match(name) else folders), "."):
        wanted = posixpath.normpath(posixpath.join(posixpath.dirname(path), folder, relative))
        if part.format == "PE":
            wanted = next((each for each in shipped if each.lower() == wanted.lower()), wanted)
        if wanted in shipped:
            return wanted
    return None


def slice_for(parts: tuple[BinaryInfo, ...], user: BinaryInfo) -> BinaryInfo | None:
    linked = (part for part in parts if part.kind != "object")
    return next((part for part in linked if (part.format, part.machine) == (user.format, user.machine)), None)


def missing_imports(wanted: tuple[str, ...], library: BinaryInfo) -> list[str]:
    offered = {*library.offers, *library.exports}
    if "*" in offered:
        return []
    missing = [
        each
        for each in wanted
        if each not in offered and not (library.format == "ELF" and f"{each.partition('@')[0]}@" in offered)
    ]
    # The symbols of a version that is missing say no more than it does.
    return [each for each in missing if library.format != "ELF" or each.partition("@")[2] not in missing]


def _missing_without_version(
    binary: AuditedFile,
    part: BinaryInfo,
    direct: Mapping[str, BinaryInfo],
    is_runtime_symbol: Callable[[str], bool],
) -> list[str]:
    """ELF does not say which library has such a symbol, and a plug-in takes some from its host."""
    loaded, pending, external = dict(direct), [(binary.path, part), *direct.items()], set()
    while pending:
        path, user = pending.pop()
        for name in user.needed:
            found = _find(binary.shipped, path, user, name)
            library = slice_for(binary.shipped[found], part) if found else None
            if not (found and library):
                external.add(name)
            elif found not in loaded:
                loaded[found] = library
                pending.append((found, library))
    # Every symbol of glibc and GCC's libraries has a version, so these cannot be theirs.
    platform = platform_row(binary.platform)
    is_closed = (
        part.kind == "program"
        and platform.glibc
        and all(any(fnmatchcase(name, pattern) for pattern in platform.links) for name in external)
    )
    defined = {name for library in loaded.values() for name in library.exports}
    return [
        name for name in part.unversioned if name not in defined and (is_closed or is_runtime_symbol(name))
    ]
