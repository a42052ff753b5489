"""The checks that run a plugin's archive, in a runtime that the user names."""

from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.binary.formats import parse_binary
from ortbuild.checks.result import PLUGIN_CHECKS, Check, ep_check
from ortbuild.recipe.tables import ep_rows
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.emulation import why_not_native
from ortbuild.verify.launch import plugin_runner
from ortbuild.verify.loading import check_unload
from ortbuild.verify.options import RunOptions
from ortbuild.verify.providers import check_plugin_fallback, check_provider
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LibraryError, NotRegistered


def check_names(record: Record, _options: RunOptions) -> tuple[str, ...]:
    return (PLUGIN_CHECKS[0], ep_check(record.eps[0]), *PLUGIN_CHECKS[1:])


def check_standard(
    record: Record, top: Path, options: RunOptions, cache: Cache, _reporter: Reporter
) -> tuple[list[Check], Runner | str]:
    runner = why_not_native(record) or plugin_runner(record, top, options, cache)
    if isinstance(runner, str):
        return [], runner
    with runner:
        checks = [_check_registration(record, top, runner), check_plugin_fallback(record, top, runner)]
        if checks[0].status != "passed":
            return checks, "the plugin was not registered"
        checks += [provider := check_provider(record, runner, record.eps[0]), check_unload(runner)]
    return checks, runner if provider.status == "passed" else f"{provider.name} is {provider.status}"


def _check_registration(record: Record, top: Path, runner: Runner) -> Check:
    try:
        runner.register()
    except LibraryError as error:
        missing = [name for name in _vendor_libraries(record, top) if name in str(error)]
        if missing and isinstance(error, NotRegistered):
            return Check("load", "unverified", f"this host lacks {missing[0]}: see --library-path")
        return Check("load", "failed", str(error))
    return Check("load", "passed", f"version {runner.load().version} registers it")


def _vendor_libraries(record: Record, top: Path) -> list[str]:
    """Those that it needs of the user's machine."""
    row, library = ep_rows(record.own_rows).get(record.eps[0]), top / record.library
    needed = (name for part in parse_binary(library.read_bytes(), library.name) for name in part.needed)
    return [name for name in (row.links_among(needed) if row else ()) if not library.with_name(name).exists()]
