"""Load and unload the library as a browser does."""

from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import NOT_APPLICABLE, PLUGINS, Check, unverified
from ortbuild.util.units import version_numbers
from ortbuild.verify.capi import OLDEST_API
from ortbuild.verify.consumer import NO_COMPILER, build_project, compiler_variables
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LibraryError

_REGISTER = "RegisterExecutionProviderLibrary"
_EMPTY_PLUGIN = Path(__file__).with_name("empty_plugin")


def check_load(record: Record | None, runner: Runner) -> Check:
    """`dlopen` and `GetApi` work, the version is the record's, and a global thread pool starts through custom
    callbacks. A plugin must register, and a module start a session.
    """
    try:
        loaded = runner.load()
    except LibraryError as error:
        return Check("load", "failed", str(error))
    if record and version_numbers(loaded.version) != version_numbers(record.version):
        return Check("load", "failed", f"it says that it is version {loaded.version}, not {record.version}")
    if not loaded.threads:
        return Check("load", "failed", "its global thread pool ignored the host's thread callbacks")
    api_version = record.api_version if record else OLDEST_API
    steps = f"dlopen, GetApi({api_version}), global thread pools on the host's threads"
    where = f" under {emulator.name}" if (emulator := runner.options.emulator) else ""
    return Check("load", "passed", f"version {loaded.version}{where}: {steps}")


def check_providers(record: Record, available: tuple[str, ...]) -> Check:
    """The runtime lists exactly the record's providers, though an import may have more. In a module, each
    must run a model.
    """
    listed = ", ".join(available) or "none"
    # Another's build may have providers that ortbuild cannot ask for.
    counted = [name for name in available if name in record.providers] if record.imported else available
    if sorted(counted) != sorted(record.providers):
        return Check("providers", "failed", f"it has {listed}; the record says {', '.join(record.providers)}")
    return Check("providers", "passed", listed)


def check_plugins(library: Path, options: RunOptions, scratch: Path, header: Path | None = None) -> Check:
    """From 1.23, the runtime registers a plugin that has no providers. Size patches and flags can take away
    what only that runs.
    """
    # A fork may count its API versions on from an older release. The call would then be past its table's end.
    if header and header.is_file() and _REGISTER.encode() not in header.read_bytes():
        return unverified([PLUGINS], f"its C API has no {_REGISTER}", NOT_APPLICABLE)[0]
    if not options.compiler:
        return Check(PLUGINS, "unverified", NO_COMPILER)
    settings = options.toolchain.environment if options.toolchain else {}
    if cause := build_project(_EMPTY_PLUGIN, scratch, compiler_variables(options), settings):
        return Check(PLUGINS, "unverified", f"the compiler cannot build a plugin: {cause}")
    with Runner(library, replace(options, plugin=scratch / "empty.plugin")) as runner:
        try:
            runner.register()
        except LibraryError as error:
            return Check(PLUGINS, "failed", str(error))
    return Check(PLUGINS, "passed", "it registers a plugin")


def check_unload(runner: Runner) -> Check:
    """`ReleaseEnv` joins its threads, and the process exits with status 0."""
    try:
        runner.unload()
    except LibraryError as error:
        return Check("unload", "failed", str(error))
    return Check(
        "unload", "passed", "released before exit, it joins its threads, and the process ends cleanly"
    )
