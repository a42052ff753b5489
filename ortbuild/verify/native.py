"""The checks that run a native archive."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import (
    NOT_APPLICABLE,
    PLUGINS,
    RUNTIME_CHECKS,
    Check,
    ep_check,
    loads_plugins,
    unverified,
    why_no_builtin_models,
)
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.bindings.checks import check_bindings
from ortbuild.verify.consumer import CONSUMER, NO_COMPILER, check_consumer, with_compiler
from ortbuild.verify.emulation import emulate, why_not_native
from ortbuild.verify.hosts import HOSTS, check_hosts
from ortbuild.verify.known_answers import check_known_answers
from ortbuild.verify.launch import shared_library
from ortbuild.verify.loading import check_load, check_plugins, check_providers, check_unload
from ortbuild.verify.options import RunOptions
from ortbuild.verify.processor import check_processor
from ortbuild.verify.runner import Runner


def check_names(record: Record, options: RunOptions) -> tuple[str, ...]:
    plugins = [PLUGINS] * loads_plugins(record.api_version, record.features)
    return (*RUNTIME_CHECKS, *plugins, *record.bindings, *_provider_checks(record, options))


def _provider_checks(record: Record, options: RunOptions) -> list[str]:
    eps = _other_providers(record, options)
    return [*map(ep_check, eps), *(["fallback"] if eps else [])]


def check_standard(
    record: Record, top: Path, options: RunOptions, cache: Cache, reporter: Reporter
) -> tuple[list[Check], Runner | str]:
    """The checks that could run; and a runner if the build loads, or else why the rest cannot run."""
    if reason := why_not_native(record):
        emulated = emulate(record, options, cache, reporter, top.parent)
        if isinstance(emulated, str):
            # With the toolchain that made the build, a program can at least be linked.
            linked = [check_consumer(record, top, options, reason)] if options.toolchain else []
            return _not_linkable(record) or linked, reason + emulated
        options = emulated
    options = with_compiler(record, options, cache)
    # These mostly wait for CMake, so they run in parallel with the others.
    with ThreadPoolExecutor(1) as pool:
        consumer = pool.submit(_check_programs, record, top, options)
        checks, runner = _check_library(record, top, options)
        checks += [*check_bindings(record, top, options, cache), *consumer.result()]
    return checks, runner


def _check_programs(record: Record, top: Path, options: RunOptions) -> list[Check]:
    if skipped := _not_linkable(record):
        return skipped
    if not options.compiler:
        return unverified([CONSUMER, HOSTS], NO_COMPILER)
    consumer = check_consumer(record, top, options)
    return [consumer, check_hosts(record, top, options, consumer)]


def _not_linkable(record: Record) -> list[Check]:
    names = [CONSUMER, HOSTS] if record.imported and not record.has_cmake_package else []
    return unverified(names, "its package has no headers or import library to link with", NOT_APPLICABLE)


def _other_providers(record: Record, options: RunOptions) -> list[str]:
    return [ep for ep in dict.fromkeys((*record.eps, options.ep)) if ep != "cpu"]


def _check_library(record: Record, top: Path, options: RunOptions) -> tuple[list[Check], Runner | str]:
    library = shared_library(record, top, options.compiler)
    if isinstance(library, Check):
        return [library], "the library was not loaded"
    with Runner(library, replace(options, own_rows=record.own_rows), record.api_version) as runner:
        runner.provider = "cpu"
        load = check_load(record, runner)
        # Under qemu, a library may have failed to load because of the processor.
        is_worth_trying = load.status == "passed" or options.emulator
        checks = [load, *([check_processor(record, library, options, top.parent)] if is_worth_trying else [])]
        if load.status == "failed":
            return checks, "the library was not loaded"
        checks.append(check_providers(record, runner.load().providers))
        if loads_plugins(record.api_version, record.features):
            header = top / "include/onnxruntime/onnxruntime_c_api.h"
            checks.append(check_plugins(library, options, top.with_name("plugin"), header))
        eps = _other_providers(record, options)
        skip = why_no_builtin_models(record.features)
        if skip and ("minimal" in record.features or record.eps == ("cpu",)):
            checks += unverified(["known-answers", *_provider_checks(record, options)], *skip)
            return [*checks, check_unload(runner)], runner
        if skip:
            checks += unverified(["known-answers"], *skip)
        else:
            checks.append(check_known_answers(runner, has_exceptions="no-exceptions" not in record.features))
        if eps:
            # It imports `onnx`, which takes longer than all the other checks.
            from ortbuild.verify.providers import check_fallback, check_provider

            checks += [check_provider(record, runner, ep) for ep in eps]
            checks += [check_unload(runner), check_fallback(record, top, runner, options.ep)]
        else:
            checks.append(check_unload(runner))
    if any((check.name, check.status) == (ep_check(options.ep), "passed") for check in checks):
        runner.provider = options.ep
    return checks, runner
