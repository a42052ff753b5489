"""Run CMake on upstream's project, and check that it kept the options of the Plan."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbuild.compile import nvcc
from ortbuild.compile.failures import Failure, RecurringFailure
from ortbuild.compile.flags import tuned_flags, unrecorded_options
from ortbuild.compile.outside import ask_cmake_for_its_inputs
from ortbuild.compile.secrets import refuse_compiled_secrets
from ortbuild.compile.units import relative_to_work
from ortbuild.compile.workspace import SDK_LINKS, Workspace
from ortbuild.recipe.bindings import BINDINGS
from ortbuild.recipe.model import FLAG_VARIABLE
from ortbuild.recipe.plan import PROTOC, RUNTIME, Flags, Plan
from ortbuild.recipe.tables import platform_row
from ortbuild.sources.custom import CUSTOM_OPS, custom_folders
from ortbuild.toolchains.protoc import toolchain_protoc
from ortbuild.toolchains.sdks import Sdk, cmake_options
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process
from ortbuild.util.errors import BuildError, Problem
from ortbuild.util.files import remove, write_bytes, write_text
from ortbuild.util.programs import CMAKE, EXE, NINJA
from ortbuild.util.secrets import scrub

_ISOLATION = {
    "CMAKE_FIND_USE_CMAKE_SYSTEM_PATH": "OFF",
    "CMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH": "OFF",
    "CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH": "OFF",
    "CMAKE_FIND_USE_PACKAGE_REGISTRY": "OFF",
    # Upstream would compile in the commit of whichever repository encloses the cache.
    "CMAKE_DISABLE_FIND_PACKAGE_Git": "ON",
}
MODULES = Path(__file__).with_name("modules")
_PROMPT = "Asking ortbuild for a dependency"
_REQUEST_OPTIONS = {
    "ORTBUILD_MODULES": MODULES.as_posix(),
    "ORTBUILD_PROMPT": _PROMPT,
    "ORTBUILD_PYTHON": Path(sys.executable).as_posix(),
    # Upstream leaves out some patches unless it finds this program. It is never run.
    "Patch_EXECUTABLE": "patch",
}
_PATCH_RELEASES = 6
_TRUE = {"ON", "1", "TRUE", "YES", "Y"}
_FALSE = {"OFF", "0", "FALSE", "NO", "N", ""}
_FLAG_VARIABLES = {
    "CFLAGS": "CMAKE_C_FLAGS",
    "CXXFLAGS": "CMAKE_CXX_FLAGS",
    "LDFLAGS": "CMAKE_SHARED_LINKER_FLAGS",
}

Provide = Callable[[Sequence[str]], Path | None]
"""Gives a dependency's folder, for the arguments that CMake declared it with."""


@dataclass(frozen=True)
class Configured:
    outputs: tuple[str, ...]
    """A shared library and its soname or import library; a module's glue; or a wasm library and its test."""
    headers: tuple[Path, ...]
    providers: tuple[str, ...]
    """The libraries of providers that are built apart from the main one."""
    bindings: Mapping[str, str]
    """The native module of each binding."""
    unsupported: tuple[str, ...]
    """The optional options that CMake turned off."""
    notes: tuple[str, ...]
    """What the hook expected of the source, and did not find."""

    def linked(self, workspace: Workspace) -> list[str]:
        """The targets that need all the others."""
        main = self.outputs[-1 if workspace.toolchain.emscripten else 0]
        return [main, *self.providers, *self.bindings.values()]


def configure(
    plan: Plan,
    tree: Mapping[str, Path],
    workspace: Workspace,
    sdks: Mapping[str, Sdk],
    provide: Provide,
    link_flags: Sequence[str] = (),
) -> Configured:
    bindings = [name for name in BINDINGS if name in plan.features]
    hook_options = {
        "CMAKE_PROJECT_onnxruntime_INCLUDE": Path(__file__).with_name("hook.cmake").as_posix(),
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_SUPPRESS_REGENERATION": "ON",
        "CMAKE_SKIP_RPATH": "ON",
        "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",
        "ORTBUILD_PLAIN": str(workspace.is_plain),
        "ORTBUILD_WATCHED": ";".join(plan.cmake),
        "ORTBUILD_UNVERSIONED_SONAME": str("unversioned-soname" in plan.features),
        "ORTBUILD_LTO": str("lto" in plan.features),
        "ORTBUILD_LIBRARIES": ";".join(plan.libraries),
        "ORTBUILD_BINDINGS": ";".join(bindings),
        "ORTBUILD_EARLIER_VERSIONS": ",".join(_earlier_versions(plan)),
        "ORTBUILD_PLUGIN": plan.plugin_target or "",
        "ORTBUILD_AVAILABILITY": str(platform_row(plan.platform).is_apple and workspace.toolchain.lld),
        "ORTBUILD_COMPILE_OPTIONS": ";".join(unrecorded_options(plan, workspace)),
        "ORTBUILD_CUSTOM_OPS_DIR": (workspace.sources / CUSTOM_OPS).as_posix(),
        "ORTBUILD_CUSTOM_OPS": ";".join(custom_folders(plan)),
    }
    for ops in plan.custom_ops:
        hook_options[f"ORTBUILD_CUSTOM_FLAGS_{ops.name}"] = _for_ninja(process.command_line(ops.flags))
    for need in plan.needs:
        if need.cmake:
            sdk = sdks[need.name]
            hook_options |= cmake_options(need.cmake, sdk, _link_sdk(sdk, workspace))
    flags = tuned_flags(plan, workspace.toolchain, plain=workspace.is_plain, link=link_flags)
    values = variables(plan, tree, workspace, flags)
    values |= nvcc.variables(workspace.toolchain, sdks, flags, plan.cmake.get("CMAKE_CUDA_FLAGS", ""))
    ask_cmake_for_its_inputs(workspace.root)
    run_cmake(tree, workspace, hook_options | values, provide)
    refuse_compiled_secrets(plan.cmake, workspace)

    effective = {
        name: value for name, _, value in (line.partition("=") for line in _read_report(workspace, "options"))
    }
    overridden = _overridden_options(plan.cmake, effective)
    if problems := [problem for name, problem in overridden.items() if name not in plan.optional_cmake]:
        raise BuildError.of(problems)
    outputs, providers, modules = (
        tuple(relative_to_work(line, workspace.root) for line in _read_report(workspace, name))
        for name in ("library", "providers", "bindings")
    )
    headers = tuple(map(Path, _read_report(workspace, "headers")))
    by_binding, notes = dict(zip(bindings, modules, strict=True)), tuple(_read_report(workspace, "notes"))
    return Configured(outputs, headers, providers, by_binding, tuple(overridden), notes)


def _earlier_versions(plan: Plan) -> list[str]:
    """Every release whose API this one serves, which includes its own later patch releases."""
    newest = plan.api_version - plan.snapshot if "earlier-versions" in plan.features else 0
    versions = (f"1.{minor}.{patch}" for minor in range(1, newest + 1) for patch in range(_PATCH_RELEASES))
    return [version for version in versions if version != plan.version]


def variables(plan: Plan, tree: Mapping[str, Path], workspace: Workspace, flags: Flags) -> dict[str, str]:
    """The Plan's options, with the paths of tools."""
    toolchain = workspace.toolchain
    paths = {
        "CMAKE_MAKE_PROGRAM": NINJA,
        **{f"{package}_EXECUTABLE": Path(sys.executable) for package in ("Python", "Python3", "PYTHON")},
        **_tool_paths(toolchain),
    }
    # Without a prebuilt protobuf compiler, upstream's project builds its own.
    protoc = tree[PROTOC] / f"bin/protoc{EXE}" if PROTOC in tree else toolchain_protoc(plan, toolchain)
    if protoc:
        paths["ONNX_CUSTOM_PROTOC_EXECUTABLE"] = protoc
    values = _ISOLATION | {name: path.as_posix() for name, path in paths.items()} | toolchain.cmake_variables
    if toolchain.emscripten:
        # A probe that links would first compile debug versions of the system libraries.
        values["CMAKE_TRY_COMPILE_TARGET_TYPE"] = "STATIC_LIBRARY"
    values |= plan.cmake
    driver = () if toolchain.emscripten else toolchain.driver_flags
    linker = () if toolchain.emscripten else toolchain.all_link_flags
    static_runtime = ["-static-libstdc++"] if platform_row(plan.platform).glibc else []
    for name, words in {
        "CMAKE_C_FLAGS": (*driver, *flags.compile),
        "CMAKE_CXX_FLAGS": (*driver, *flags.compile, *flags.cxx),
        "CMAKE_ASM_FLAGS": driver,
        "CMAKE_SHARED_LINKER_FLAGS": (*linker, *flags.link),
        "CMAKE_MODULE_LINKER_FLAGS": (*linker, *flags.link),
        # Emscripten's program is the product. A native one is a probe, or a tool that runs during the build.
        "CMAKE_EXE_LINKER_FLAGS": flags.link if toolchain.emscripten else (*linker, *static_runtime),
    }.items():
        line = process.command_line(words)
        values[name] = f"{line if 'LINKER' in name else _for_ninja(line)} {plan.cmake.get(name, '')}".strip()
    return values


def _for_ninja(compile_flags: str) -> str:
    """CMake escapes link flags for Ninja, but not these."""
    return compile_flags.replace("$", "$$")


def _tool_paths(toolchain: Toolchain) -> dict[str, Path]:
    if emscripten := toolchain.emscripten:
        return {
            "CMAKE_TOOLCHAIN_FILE": emscripten.cmake_file,
            "NODE_EXECUTABLE": emscripten.node,
            # With both named, upstream does not insist on an npm, which only some providers run.
            "NPM_CLI": emscripten.node.with_name("npm"),
            "ORTBUILD_AR": toolchain.programs["ar"],
        }
    if "CMAKE_TOOLCHAIN_FILE" in toolchain.cmake:
        return {}
    tools = {
        "CMAKE_C_COMPILER": toolchain.cc,
        "CMAKE_CXX_COMPILER": toolchain.cxx,
        "CMAKE_ASM_COMPILER": toolchain.cc,
        "CMAKE_AR": toolchain.programs["ar"],
        "CMAKE_RANLIB": toolchain.programs.get("ranlib"),
        "CMAKE_SYSROOT": None if "CMAKE_OSX_SYSROOT" in toolchain.cmake else toolchain.sysroot,
        # Not among the flags, which upstream compiles into the library as text.
        **{f"CMAKE_{language}_COMPILER_EXTERNAL_TOOLCHAIN": toolchain.gcc for language in ("C", "CXX")},
    }
    if toolchain.family == "clang":
        # For LTO, CMake would look for them only beside the compiler.
        tools |= {
            f"CMAKE_{language}_COMPILER_{tool}": tools[f"CMAKE_{tool}"]
            for language in ("C", "CXX")
            for tool in ("AR", "RANLIB")
        }
    return {name: path for name, path in tools.items() if path}


def run_cmake(
    tree: Mapping[str, Path], workspace: Workspace, values: Mapping[str, str], provide: Provide
) -> None:
    def answer() -> None:
        folder = provide(_read_report(workspace, "request"))
        write_text(workspace.root / "ortbuild-reply.txt", folder.as_posix() if folder else "")

    values = {**_REQUEST_OPTIONS, **values}
    environment = dict(workspace.environment)
    if workspace.toolchain.family == "msvc" or "CMAKE_TOOLCHAIN_FILE" in workspace.toolchain.cmake:
        # The cache variables would replace the flags that MSVC and the NDK start from. These add to them.
        environment |= {variable: values[name] for variable, name in _FLAG_VARIABLES.items()}
        values = {name: value for name, value in values.items() if not re.fullmatch(FLAG_VARIABLE, name)}
    # A run that was killed may have left half a CMake cache, or the failure of a killed probe in a whole one.
    command = [str(CMAKE), "--fresh", "-GNinja", f"-S{tree[RUNTIME] / 'cmake'}", f"-B{workspace.root}"]
    # CMake takes a pair of single quotes off a value, even if they belong to its first and last words.
    options = [
        f"-D{name}='{value}'" if value.startswith("'") else f"-D{name}={value}"
        for name, value in values.items()
    ]
    finished = process.run(
        [*command, "--compile-no-warning-as-error", "--no-warn-unused-cli", "-Wno-dev", *options],
        env=environment,
        log=workspace.log,
        prompts={_PROMPT: answer},
    )
    if not finished.ok:
        error = re.search(r"^CMake Error.*\n(?:(?:[ \t].*)?\n){0,12}", finished.output, re.MULTILINE)
        # A killed probe or a lack of resources need not happen again.
        in_machine = finished.status < 0 or Failure("", finished.status, finished.output).in_machine
        raise (BuildError if in_machine else RecurringFailure)(
            "configure-failed",
            "CMake failed:\n" + (error[0] if error else scrub(finished.output)[-1000:]).rstrip(),
            f"Fix that in the recipe or with a patch. The full log is {workspace.log}",
        )


def _read_report(workspace: Workspace, name: str) -> list[str]:
    file = workspace.root / f"ortbuild-{name}.txt"
    return file.read_text(encoding="utf-8").splitlines() if file.is_file() else []


def _overridden_options(planned: Mapping[str, str], effective: Mapping[str, str]) -> dict[str, Problem]:
    def is_kept(name: str, value: str) -> bool:
        actual = effective.get(name, "")
        if name.endswith("_FLAGS"):
            return value in actual
        both = {value.upper(), actual.upper()}
        return value == actual or both <= _TRUE or both <= _FALSE

    return {
        name: Problem(
            "option-overridden",
            f"The plan sets {name}={value}, but ONNX Runtime's CMake files changed it to "
            f"{effective.get(name) or 'nothing'}.",
            f"Find {name} in the source's cmake folder. Meet its conditions, or drop it from the recipe.",
        )
        for name, value in planned.items()
        if not is_kept(name, value)
    }


def _link_sdk(sdk: Sdk, workspace: Workspace) -> Path:
    """As an include folder, `/usr/include` would put the host's C library ahead of the sysroot's."""
    name = f"{SDK_LINKS}/{sdk.name}"
    if (files := sdk.own_files) is None:
        return workspace.link(name, sdk.root)
    remove(workspace.root / name)
    for file in files:
        if file.suffix == ".cmake":
            # A CMake package follows a link to itself back to /usr.
            write_bytes(workspace.root / name / file, (sdk.root / file).read_bytes())
        else:
            workspace.link(f"{name}/{file.as_posix()}", sdk.root / file)
    return workspace.root / name
