"""Write the Ninja file that the build runs: CMake's own, with our batches in place of its objects.

CMake still generates sources, archives and links. Our compile commands hold only relative paths, so that
objects and cache keys are the same in every folder.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.compile import nvcc
from ortbuild.compile.batches import Batch, Header
from ortbuild.compile.tuning import is_cold
from ortbuild.compile.units import Unit
from ortbuild.compile.workspace import SOURCES, Workspace, supports_batches
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.files import hash_value, write_text

NINJA_FILE = "ortbuild.ninja"
_BATCH_FOLDER = "batches"
_PORTABLE_CWD = "/proc/self/cwd"
"""Compilers get this as $PWD. Clang writes absolute paths into a precompiled header, and these stay valid."""

_PREFIX_MAPS = (
    f"-ffile-prefix-map={_PORTABLE_CWD}=.",
    *(f"-ffile-prefix-map={spelling}{SOURCES}/=" for spelling in ("", "./", f"{_PORTABLE_CWD}/")),
)
# Warnings cost time, and upstream's -Werror fails on any compiler that is newer than the release.
_COMMON_FLAGS = ("-w", "-iquote", ".", *_PREFIX_MAPS)
_RULES = "CMakeFiles/rules.ninja"
_LIBRARY_LINK = re.compile(r"_(SHARED|MODULE)_LIBRARY_LINKER__")
_WORD = re.compile(r"(?:\$.|[^$ ])+")


def object_of(batch: Batch) -> str:
    return f"{_BATCH_FOLDER}/{batch.name}.o"


def source_of(batch: Batch) -> str:
    return f"{_BATCH_FOLDER}/{batch.name}.cc" if len(batch.members) > 1 else batch.members[0].unit.source


def unity_text(batch: Batch) -> str:
    """Restore each member's macros after it, so that none leaks into the next."""
    lines = []
    for member in batch.members:
        macros = member.macros
        lines += [f'#pragma push_macro("{name}")' for name in macros]
        lines.append(f'#include "{member.unit.source}"')
        lines += [f'#pragma pop_macro("{name}")' for name in macros]
    return "\n".join(lines) + "\n"


def compile_arguments(batch: Batch, toolchain: Toolchain) -> tuple[str, ...]:
    """The command for a batch, without its input and output."""
    command, first = batch.command, batch.members[0].unit
    if first.language == "cuda":
        return (*command.arguments, *nvcc.compile_flags(command.flags, first.source, _PREFIX_MAPS))
    if is_cold(first) and toolchain.family == "clang" and not toolchain.emscripten:
        command = replace(command, flags=tuple("-Oz" if flag == "-Os" else flag for flag in command.flags))
    arguments = (*command.arguments, *_COMMON_FLAGS)
    if not batch.header:
        return arguments
    if toolchain.family == "clang":
        # Clang would reject a header made with -Os in a hot or cold batch, only because of that flag.
        unchecked = () if command.flags == batch.header.command.flags else ("-Xclang", "-fno-validate-pch")
        precompiled = header_file(batch.header, toolchain)
        return (*arguments, *unchecked, "-Xclang", "-include-pch", "-Xclang", precompiled)
    return (*arguments, "-fpch-preprocess", "-include", _header_source(batch.header))


def write_graph(
    workspace: Workspace, batches: Sequence[Batch], skipped: Sequence[Unit], nvcc_jobs: int
) -> None:
    work, toolchain = workspace.root, workspace.toolchain
    launcher = _quote([str(toolchain.ccache)]) + " " if toolchain.ccache else ""
    # Without /proc, a precompiled header holds the path of this folder, and is useless in another.
    fixed_cwd = [] if workspace.host == "linux" else [work.as_posix()]
    set_cwd = "" if fixed_cwd else f"PWD={_PORTABLE_CWD} "
    maps = [
        f"-ffile-prefix-map={cwd}{suffix}"
        for cwd in fixed_cwd
        for suffix in ("=.", f"/{SOURCES}/=", f"/./{SOURCES}/=")
    ]
    lines = [
        "pool nvcc",
        f"  depth = {nvcc_jobs}",
        "rule ortbuild_compile",
        f"  command = {set_cwd}CCACHE_NAMESPACE=$reads {launcher}$arguments $",
        f"      {_quote(maps)} -MD -MT $out -MF $out.d -o $out -c $in",
        "  depfile = $out.d",
        "  deps = gcc",
        "  description = Compiling $out",
    ]
    users: dict[Header, list[Batch]] = {}
    for batch in batches:
        if batch.header:
            users.setdefault(batch.header, []).append(batch)
    for header, header_users in users.items():
        text = "".join(f"#include <{name}>\n" for name in header.includes)
        _write_if_changed(work / _header_source(header), text)
        arguments = (*header.command.arguments, *_COMMON_FLAGS, *_header_flags(toolchain))
        lines += _edge(header_file(header, toolchain), _header_source(header), arguments, [], header_users)
        lines.append(_cache_namespace(header.reachable_paths.union(fixed_cwd)))
    # Ninja starts equal candidates in the order of the file. Small ones last keep every core busy to the end.
    for batch in sorted(batches, key=weight, reverse=True):
        if len(batch.members) > 1:
            _write_if_changed(work / source_of(batch), unity_text(batch))
        headers = [header_file(batch.header, toolchain)] if batch.header else []
        arguments = compile_arguments(batch, toolchain)
        lines += _edge(object_of(batch), source_of(batch), arguments, headers, [batch])
        lines.append(_cache_namespace(batch.reachable_paths))
        if batch.members[0].unit.language == "cuda":
            lines.append("  pool = nvcc")
    replacements = {
        _escape(member.unit.object): _escape(object_of(batch))
        for batch in batches
        for member in batch.members
    }
    replacements |= {_escape(unit.object): "" for unit in skipped}
    cmake_lines = (work / "build.ninja").read_text(encoding="utf-8").splitlines()
    is_native = supports_batches(toolchain, workspace.host) and not toolchain.emscripten
    lines += _replace_objects(_relative_links(cmake_lines, work) if is_native else cmake_lines, replacements)
    write_text(work / NINJA_FILE, "\n".join(lines) + "\n")


def weight(batch: Batch) -> int:
    """Roughly proportional to the time that a batch takes."""
    if batch.members[0].unit.language == "cuda":
        return 100
    if batch.members[0].unit.language != "c++":
        return 1
    return 20 + sum(5 + member.size // 4000 + member.names.macro_calls // 2 for member in batch.members)


def _header_flags(toolchain: Toolchain) -> tuple[str, ...]:
    clang = ("-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp")
    return (*(clang if toolchain.family == "clang" else ()), "-x", "c++-header")


def _header_source(header: Header) -> str:
    return f"{_BATCH_FOLDER}/{header.name}.h"


def header_file(header: Header, toolchain: Toolchain) -> str:
    return _header_source(header) + (".pch" if toolchain.family == "clang" else ".gch")


def _edge(
    output: str, source: str, arguments: Sequence[str], headers: list[str], users: list[Batch]
) -> list[str]:
    targets = sorted({member.unit.target for batch in users for member in batch.members})
    generated = " ".join(_escape(f"cmake_object_order_depends_target_{target}") for target in targets)
    implicit = "".join(f" | {_escape(header)}" for header in headers)
    return [
        f"build {_escape(output)}: ortbuild_compile {_escape(source)}{implicit} || {generated}",
        f"  arguments = {_quote(arguments)}",
    ]


def _cache_namespace(paths: frozenset[str]) -> str:
    """ccache checks the headers that it saw last time, and would miss a new one that hides one of them."""
    return f"  reads = {hash_value(sorted(paths))[:16]}"


def _replace_objects(lines: Iterable[str], replacements: dict[str, str]) -> Iterator[str]:
    """Swap objects among the inputs of CMake's edges. A batch across targets joins each one's archive."""
    for line in lines:
        words = _WORD.findall(line) if line.startswith("build ") else []
        rule = next((index for index, word in enumerate(words) if word.endswith(":")), len(words))
        if replacements.keys().isdisjoint(words[rule:]):
            yield line
            continue
        kept, placed = words[:rule], {""}
        for word in words[rule:]:
            if word not in replacements:
                kept.append(word)
            elif replacements[word] not in placed:
                kept.append(replacements[word])
                placed.add(replacements[word])
        yield " ".join(kept)


def _relative_links(lines: Iterable[str], work: Path) -> Iterator[str]:
    """A PDB keeps the linker's command, and a DLL a hash of its PDB. So that must not name the folder."""
    is_link = False
    for line in lines:
        if line == f"include {_RULES}":
            yield from _relative_links((work / _RULES).read_text(encoding="utf-8").splitlines(), work)
            continue
        if line.startswith(("rule ", "build ")):
            is_link = bool(_LIBRARY_LINK.search(line))
        is_command = is_link and line.startswith(("  command =", "  LINK_", "  ARCH_FLAGS", "  LANGUAGE_"))
        yield line.replace(f"{work.as_posix()}/", "./") if is_command else line


def _quote(arguments: Sequence[str]) -> str:
    return shlex.join(arguments).replace("$", "$$")


def _escape(path: str) -> str:
    return re.sub(r"([$ :])", r"$\1", path)


def _write_if_changed(path: Path, text: str) -> None:
    """An untouched file keeps its timestamp, so Ninja does not rebuild from it."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)
