"""Whether a Plan fits the tree that was fetched for it."""

import re
from collections.abc import Iterator
from pathlib import Path

from ortbuild.recipe import checkout
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.tables import tables
from ortbuild.util.errors import InputError, Problem, nearest, summarize
from ortbuild.util.reporter import Reporter
from ortbuild.util.units import version_numbers

_PREFIX = "onnxruntime_"
_EMSDK = re.compile(r'"--emsdk_version",\s*default="([\d.]+)"')
_COMMENT = re.compile(r"(?m)^\s*#.*")


def cmake_code(runtime: Path) -> str:
    """All of the tree's CMake files, without the lines that are comments."""
    files = sorted(
        path for pattern in ("CMakeLists.txt", "*.cmake", "*.cmake.in") for path in runtime.rglob(pattern)
    )
    texts = (path.read_text(encoding="utf-8", errors="replace") for path in files if path.is_file())
    return _COMMENT.sub("", "\n".join(texts))


def check_version(plan: Plan, runtime: Path) -> None:
    version, api_version = checkout.read_versions(runtime)
    if (version, api_version) != (plan.version, plan.api_version):
        raise InputError(
            "wrong-version",
            f"The recipe {plan.recipe} says version {plan.version} with API {plan.api_version}, "
            f"but its source is {version} with API {api_version}.",
            f'Set version = "{version}" and api_version = {api_version} there.',
        )


def check_options(plan: Plan, runtime: Path, reporter: Reporter) -> None:
    """CMake takes any variable without a word, even one that nothing reads."""
    code = cmake_code(runtime)
    known = set(re.findall(rf"\b{_PREFIX}\w+", code))
    planned = [*plan.cmake, *(name for need in plan.needs for name in need.cmake)]
    unknown = [name for name in planned if name.lower().startswith(_PREFIX) and name not in known]
    if problems := list(_refusals(plan, unknown, re.findall(rf"(?i:option)\s*\(\s*({_PREFIX}\w+)", code))):
        raise InputError.of(problems)
    if unknown:
        reporter.note(f"This source does not read {summarize(unknown, 20)}, which ortbuild sets")
    rows = tables(plan.own_rows).eps
    for ep in plan.eps:
        if gone := [name for name in rows[ep].registries if not (runtime / "onnxruntime" / name).is_file()]:
            reporter.note(f"This source has no {', '.join(gone)}, so the list of {ep} kernels will lack them")


def check_emscripten(version: str | None, runtime: Path, reporter: Reporter) -> None:
    scripts = sorted(runtime.glob("tools/ci_build/build*.py")) if version else []
    asked = _EMSDK.search("".join(path.read_text(encoding="utf-8", errors="replace") for path in scripts))
    if version and asked and version_numbers(version) < version_numbers(asked[1]):
        reporter.note(
            f"This release is made with Emscripten {asked[1]}, and this build has {version}. "
            f"If it fails, run `emsdk install {asked[1]}`, activate that, and pass --toolchain emcc"
        )


def _refusals(plan: Plan, unknown: list[str], options: list[str]) -> Iterator[Problem]:
    shared = tables(plan.own_rows)
    switches = {shared.features[name].switch[0]: (f"feature {name}", None) for name in plan.features} | {
        shared.eps[name].switch[0]: (f"{name} provider", shared.eps[name].successor) for name in plan.eps
    }
    for name in unknown:
        if name in plan.own_cmake:
            short = {option.removeprefix(_PREFIX): option for option in options}
            match = nearest(name[len(_PREFIX) :], short)
            next = f"Did you mean {short[match]}?" if match else "Remove it."
            yield Problem("unknown-option", f"ONNX Runtime {plan.version} has no option {name}.", next)
        elif name in switches:
            what, successor = switches[name]
            next = f"Use --ep {successor}, which succeeds it." if successor else "Leave it out."
            message = f"This source has no {what}: its CMake files never read {name}."
            yield Problem("impossible-selection", message, f"{next} Or build a release or fork that has it.")
