"""The checks that every WebAssembly archive gets."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ortbuild.archive.record import Record
from ortbuild.archive.wasm import INDEX, describe_build
from ortbuild.binary.wasm import parse_wasm
from ortbuild.checks.result import Check, unverified, why_no_builtin_models, worst_status
from ortbuild.recipe.tables import browser_api
from ortbuild.size.compress import LEVELS, compressed_sizes
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.consumer import CONSUMER
from ortbuild.verify.convolution import convolutional_case
from ortbuild.verify.known_answers import MODEL, check_known_answers
from ortbuild.verify.options import RunOptions
from ortbuild.verify.providers import check_placement
from ortbuild.verify.values import Crashed, LibraryError, Refused
from ortbuild.verify.web.engines import NO_NODE
from ortbuild.verify.web.launch import link_consumer, web_options
from ortbuild.verify.web.runner import WebRunner

_NEEDS = {"simd": "simd", "relaxed-simd": "relaxedSimd", "threads": "sharedMemory", "jspi": "jspi"}
"""The loader's name for what each feature needs of an engine."""


def check_names(record: Record, _options: RunOptions) -> tuple[str, ...]:
    return ("module" if record.glue else CONSUMER, "load", "providers", "known-answers")


def check_standard(
    record: Record, top: Path, options: RunOptions, cache: Cache, _reporter: Reporter
) -> tuple[list[Check], WebRunner | str]:
    """The checks that could run; and a runner if the build loads, or else why the rest cannot run."""
    web = web_options(options, cache, record.features)
    folder = top / "lib" if record.glue else link_consumer(record, top, options, cache)
    if isinstance(folder, Check):
        return [folder], "no program was linked"
    linked = Check(CONSUMER, "passed", "a C program finds the package, and Emscripten links it")
    checks = [_check_module(record, top) if record.glue else linked]
    if checks[0].status == "failed":
        return checks, "the module is not what the record says"
    if not web:
        return checks, NO_NODE
    with WebRunner(folder, web, provider=options.ep, seconds=options.seconds) as runner:
        try:
            capabilities = runner.load()
        except Crashed as error:
            return checks, f"the engine does not start: {error}"
        except Refused as error:
            return [*checks, Check("load", "failed", str(error))], "the loader does not load"
        if missing := [name for name in record.features if name in _NEEDS and not capabilities[_NEEDS[name]]]:
            return checks, f"{capabilities['engine']} lacks {' and '.join(missing)}"
        if skip := why_no_builtin_models(record.features):
            return [*checks, *unverified(("load", "providers", "known-answers"), *skip)], runner
        checks.append(_check_load(record, runner, capabilities["engine"], options))
        if checks[-1].status == "failed":
            return checks, "the module was not loaded"
        catches = bool(record.wasm and record.wasm.exceptions.startswith("caught"))
        with runner.using("cpu"):
            answers = check_known_answers(runner, has_exceptions=catches)
        checks += [_check_providers(record, runner, capabilities, options), answers]
        return checks, _why_unavailable(options.ep, capabilities, options) or runner


def _why_unavailable(ep: str, capabilities: Mapping[str, Any], options: RunOptions) -> str | None:
    """Why the provider cannot run here, if it cannot."""
    if not (api := browser_api(ep)):
        return None
    if not (options.browser and options.web_package):
        return f"{ep} needs --browser and --web-package"
    return None if capabilities[api.capability] else f"{capabilities['engine']} has no {api.description} here"


def _check_module(record: Record, top: Path) -> Check:
    """A WebAssembly module is whole, has shared memory only with `threads`, and is named by its glue.
    `builds.json` has the hashes of both.
    """
    assert record.glue
    module = top / record.library
    data = module.read_bytes()
    try:
        shared = parse_wasm(data, record.library).shared_memory
        listed = json.loads((module.parent / INDEX).read_bytes())["builds"]
        glue = (top / record.glue).read_bytes()
    except (InputError, OSError, ValueError, KeyError, TypeError) as error:
        return Check("module", "failed", f"it, its glue or {INDEX} cannot be read: {error}")
    if shared != ("threads" in record.features):
        return Check(
            "module", "failed", f"its memory is {'' if shared else 'not '}shared, against its features"
        )
    if module.name.encode() not in glue:
        return Check("module", "failed", f"{record.glue} does not name {module.name}")
    if listed != json.loads(json.dumps([describe_build(record, top, "")])):
        return Check("module", "failed", f"{INDEX} does not list this pair of files")
    sizes = compressed_sizes([data], {codec: LEVELS[codec] for codec in ("gzip", "brotli")})
    packed = ", ".join(f"{size:,} with {codec} {LEVELS[codec]}" for codec, size in sizes.items())
    return Check("module", "passed", f"{module.name} is paired with its glue: {len(data):,} bytes, {packed}")


def _check_load(record: Record, runner: WebRunner, engine: str, options: RunOptions) -> Check:
    try:
        with runner.using("cpu"), runner.open(MODEL.read_bytes()):
            threads = runner.choice["threads"]
    except LibraryError as error:
        return Check("load", "failed", str(error))
    if "threads" in record.features and threads != options.threads:
        return Check("load", "failed", f"it started {threads} of {options.threads} threads in {engine}")
    launcher = "onnxruntime-web" if options.web_package else "the loader"
    noun = "threads" if threads > 1 else "thread"
    return Check("load", "passed", f"{launcher} starts it in {engine}, on {threads} {noun}")


def _check_providers(
    record: Record, runner: WebRunner, capabilities: Mapping[str, Any], options: RunOptions
) -> Check:
    """A module cannot list its providers, so each has to run something."""
    found = []
    for ep in record.eps:
        if reason := _why_unavailable(ep, capabilities, options):
            found.append(Check("providers", "unverified", reason))
        else:
            with runner.using(ep):
                found.append(check_placement("providers", record, runner, *convolutional_case()))
    details = "; ".join(check.detail for check in found)
    return Check("providers", worst_status(found), f"a convolutional model: {details}")
