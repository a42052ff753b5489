"""Link against an unpacked archive, as an application would."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import Check
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.tables import platform_row, tables
from ortbuild.toolchains import msvc, sdks
from ortbuild.util.cache import Cache
from ortbuild.util.errors import MissingTool
from ortbuild.util.process import Completed, clean_environment, command_line, run
from ortbuild.util.programs import CMAKE, NINJA
from ortbuild.util.units import version_numbers
from ortbuild.verify.options import LIBRARY_VARIABLES, RunOptions
from ortbuild.verify.runner import describe_exit

NO_COMPILER = "it needs a C compiler, and none of cc, clang and gcc is on PATH"
_PROJECT = Path(__file__).with_name("example")
_FOLDER = "consumer"
CONSUMER = "cmake-consumer"
_BUILD_TIMEOUT = 600
_ERROR = re.compile(r"\berror\b|undefined (reference|symbols)", re.IGNORECASE)


def find_compiler() -> tuple[str, ...] | None:
    return next(((found,) for name in ("cc", "clang", "gcc") if (found := shutil.which(name))), None)


def with_compiler(record: Record, options: RunOptions, cache: Cache) -> RunOptions:
    """Unless one is given: Visual Studio's for a build of MSVC's, as that is on no PATH, or else any."""
    host = BuildHost.current()
    if not options.compiler and host.platform == "windows" and "mingw" not in record.features:
        with suppress(MissingTool):
            sdk = sdks.find("msvc", tables().sdks["msvc"], None, host, cache, pinned=False, offline=True)
            toolchain = msvc.probe(record, sdk, host)
            return replace(options, compiler=toolchain.c_command, toolchain=toolchain)
    return replace(options, compiler=options.compiler or find_compiler())


def link_static(library: Path, compiler: Sequence[str], shared: Path) -> Check | None:
    """Make a static library loadable, naming no C++ runtime. Returns the `load` check if that fails."""
    whole = ("-Wl,--whole-archive", library, "-Wl,--no-whole-archive", "-Wl,--no-undefined")
    system = ("-lpthread", "-ldl", "-lm", "-lrt")
    try:
        linked = run([*compiler, "-shared", "-o", shared, *whole, *system], timeout=_BUILD_TIMEOUT)
        if linked.ok:
            return None
        empty = run([*compiler, "-shared", "-o", shared, "-xc", os.devnull], timeout=_BUILD_TIMEOUT)
    except MissingTool as error:
        return Check("load", "unverified", str(error))
    if not empty.ok:
        return Check("load", "unverified", f"{compiler[0]} cannot link any library: {_cause(empty)}")
    return Check("load", "failed", f"it does not link by itself: {_cause(linked)}")


def compiler_variables(options: RunOptions) -> dict[str, str]:
    assert options.compiler
    compiler, *flags = options.compiler
    cross = options.toolchain.cmake_variables if options.toolchain else {}
    base = {"CMAKE_C_COMPILER": Path(compiler).as_posix(), "CMAKE_C_FLAGS": command_line(flags)}
    # MSVC's default is a debug build, which uses the debug C runtime.
    return base | {"CMAKE_BUILD_TYPE": "Release", "CMAKE_TRY_COMPILE_CONFIGURATION": "Release"} | cross


def build_project(
    project: Path, build: Path, variables: Mapping[str, object], env: Mapping[str, str]
) -> str | None:
    """Configure and build a CMake project. Returns the first error, if there is one."""
    finished = _configure(project, build, variables, env)
    finished = _build(build, env) if finished.ok else finished
    return None if finished.ok else _cause(finished)


def build_consumer(
    project: Path,
    record: Record,
    top: Path,
    build: Path,
    variables: Mapping[str, object],
    env: Mapping[str, str],
) -> Check | None:
    """Build a CMake project that finds the package at `top`. Returns the check if that fails."""
    version = ".".join(map(str, version_numbers(record.version)))
    defined = {"PACKAGE": top.as_posix(), "REQUIRED_VERSION": version, **variables}
    configured = _configure(project, build, defined, env)
    if not (build / "compiler-works").exists():
        return Check(CONSUMER, "unverified", f"the compiler cannot build any program: {_cause(configured)}")
    if not configured.ok:
        return Check(CONSUMER, "failed", f"find_package failed: {_cause(configured)}")
    built = _build(build, env)
    return None if built.ok else Check(CONSUMER, "failed", f"the program does not build: {_cause(built)}")


def check_consumer(record: Record, top: Path, options: RunOptions, cannot_run: str = "") -> Check:
    """A C program builds with `find_package(onnxruntime)`, runs, and sees the record's API version."""
    build = top.with_name(_FOLDER)
    settings = options.toolchain.environment if options.toolchain else {}
    runtime = {name: value for name, value in record.cmake.items() if name == "CMAKE_MSVC_RUNTIME_LIBRARY"}
    variables = compiler_variables(options) | runtime
    if failure := build_consumer(_PROJECT, record, top, build, variables, settings):
        return failure
    if cannot_run:
        return Check(CONSUMER, "unverified", f"a C program finds the package and links, but {cannot_run}")
    if record.import_library:
        # Windows looks beside the program first, and has another ONNX Runtime in System32.
        shutil.copy(top / record.library, build)
    result, fault = run_program(record, top, options, "consumer")
    if fault:
        return Check(CONSUMER, "failed", f"the program {fault}")
    if f"ORT_API_VERSION={record.api_version}" not in result.output.split():
        return Check(
            CONSUMER, "failed", f"the record says API {record.api_version}, the header {_cause(result)}"
        )
    return Check(CONSUMER, "passed", "a C program finds the package, links and runs")


def build_target(top: Path, target: str, options: RunOptions) -> str | None:
    """Build another program of the example, after `check_consumer`. Returns the first error, if any."""
    settings = options.toolchain.environment if options.toolchain else {}
    built = _build(top.with_name(_FOLDER), settings, "--target", target)
    return None if built.ok else _cause(built)


def run_program(
    record: Record, top: Path, options: RunOptions, name: str, *arguments: str
) -> tuple[Completed, str | None]:
    """Run a program of the example. Also returns how it failed, if it did."""
    build, emulator = top.with_name(_FOLDER), options.emulator
    program = build / (f"{name}.exe" if platform_row(record.platform).is_windows else name)
    environment = clean_environment() | LIBRARY_VARIABLES | dict(emulator.environment if emulator else {})
    command = [*(emulator.command if emulator else ()), str(program), *arguments]
    result = run(command, cwd=build, env=environment, timeout=options.seconds)
    if result.ok:
        return result, None
    cause = f"gave no answer in {options.seconds:g} s" if result.timed_out else describe_exit(result.status)
    return result, f"{cause}: {_cause(result)}".removesuffix(": ")


def _configure(
    project: Path, build: Path, variables: Mapping[str, object], env: Mapping[str, str]
) -> Completed:
    defined = {"CMAKE_MAKE_PROGRAM": NINJA.as_posix(), **variables}
    command: list[str | Path] = [CMAKE, "-GNinja", "-S", project, "-B", build]
    defines = [f"-D{name}={value}" for name, value in defined.items()]
    return run([*command, *defines], env=clean_environment() | dict(env), timeout=_BUILD_TIMEOUT)


def _build(build: Path, env: Mapping[str, str], *arguments: str) -> Completed:
    command: list[str | Path] = [CMAKE, "--build", build, *arguments]
    return run(command, env=clean_environment() | dict(env), timeout=_BUILD_TIMEOUT)


def _cause(finished: Completed) -> str:
    """The first error with the lines that explain it, or else the end of the output."""
    lines = [line for line in finished.output.splitlines() if line.strip()]
    first = next((index for index, line in enumerate(lines) if _ERROR.search(line)), -1)
    return " ".join(" ".join(lines[first:][:4]).split())[:500]
