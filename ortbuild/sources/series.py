"""Patch one source: first as the runtime's CMake files say, then with the recipe's series."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ortbuild.recipe.plan import Patch, Plan, Source
from ortbuild.sources.declarations import CommandLine, as_patch
from ortbuild.sources.diff import parse_patch, read_patch
from ortbuild.sources.fit import cmake_code
from ortbuild.sources.patching import PatchResult, apply_patch
from ortbuild.util import process
from ortbuild.util.errors import BuildError, InputError, source_changed
from ortbuild.util.files import hash_file, shipped

_NAMED_PATCH = re.compile(r"\$\{(?:PROJECT|CMAKE)_SOURCE_DIR\}/([\w./+-]+\.(?:patch|diff))\b")


def apply_upstream(
    source: Source, folder: Path, runtime: Path, commands: Sequence[CommandLine]
) -> Iterator[PatchResult]:
    if source.upstream_patches is not None:
        commands = [("patch", str(runtime / name)) for name in source.upstream_patches]
    for command in commands:
        if not (patch := as_patch(command)):
            _run(command, source, folder)
            continue
        file = (folder / patch.file).resolve()
        name = (
            file.relative_to(runtime.resolve()).as_posix()
            if file.is_relative_to(runtime.resolve())
            else file.name
        )
        if not file.is_file():
            raise BuildError(
                "patch-missing",
                f"ONNX Runtime's tree has no patch {name}, which is named for {source.name}.",
                f"List the right ones as `upstream_patches` under [dependencies.{source.name}].",
            )
        yield _apply_upstream(file, name, source, folder, patch.strip)


def apply_likely_upstream(source: Source, folder: Path, runtime: Path) -> Iterator[PatchResult]:
    """Without CMake: of the patches that its files name, those that fit this dependency."""
    if source.upstream_patches is not None:
        yield from apply_upstream(source, folder, runtime, ())
        return
    for name in dict.fromkeys(f"cmake/{path}" for path in _NAMED_PATCH.findall(cmake_code(runtime))):
        with suppress(InputError, FileNotFoundError):  # It may be another dependency's. A build would say.
            changes = parse_patch(read_patch(runtime / name), name, lenient=True)
            if any(change.old and (folder / change.old).is_file() for change in changes):
                result = _apply_upstream(runtime / name, name, source, folder, 1)
                yield from [result] if result.status == "applies" else []


def apply_series(
    plan: Plan, source: str, folder: Path, without: Collection[str] = ()
) -> Iterator[PatchResult]:
    """It carries on past a patch that has drifted."""
    present = {patch.name for patch in plan.patches if patch.name not in without}
    for patch in plan.patches:
        if patch.source != source or patch.name in without:
            continue
        if missing := [name for name in patch.after if name not in present]:
            detail = f"it builds on {missing[0]}, which is left out"
            result = PatchResult(patch.name, source, False, "drifted", detail=detail, kind=patch.kind)
        else:
            result = _apply(patch, folder)
        if result.status == "drifted":
            present.discard(patch.name)
        yield result


def _apply(patch: Patch, folder: Path) -> PatchResult:
    if hash_file(patch.path) != patch.sha256:
        raise source_changed(patch.path)
    # Ours are for C++ and CMake, whose formatter aligns whole blocks anew when one line changes.
    is_ours = patch.path.parent == shipped("patches")
    data = read_patch(patch.path)
    return apply_patch(
        data, folder, name=patch.name, source=patch.source, kind=patch.kind, ignore_white_space=is_ours
    )


def _apply_upstream(file: Path, name: str, source: Source, folder: Path, strip: int) -> PatchResult:
    return apply_patch(
        read_patch(file),
        folder,
        name=name,
        source=source.name,
        upstream=True,
        ignore_white_space=True,
        strip=strip,
        skip=source.skip,
    )


def _run(command: CommandLine, source: Source, folder: Path) -> None:
    """A step that is no patch, such as `cmake -E copy` or a script."""
    words = [word.replace("<SOURCE_DIR>", folder.as_posix()) for word in command]
    finished = process.run(words, cwd=folder)
    if not finished.ok:
        raise BuildError(
            "patch-failed",
            f"The source's command for patching {source.name} failed: {process.command_line(words)}\n"
            + finished.output[-1000:].rstrip(),
            f"Fix it with a patch, or replace it by `upstream_patches` in [dependencies.{source.name}].",
        )
