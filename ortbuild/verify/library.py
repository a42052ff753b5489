"""The checks of anyone's shared library, which has no build record."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ortbuild.binary.formats import parse_binary, read_binary
from ortbuild.checks.result import Check, unverified
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.tables import arch_name, platform_row
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.known_answers import check_known_answers
from ortbuild.verify.launch import open_runner
from ortbuild.verify.loading import check_load, check_unload
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import Tolerance


def verify_library(
    library: Path,
    cache: Cache,
    reporter: Reporter,
    options: RunOptions,
    *,
    models: Sequence[Path] = (),
    inputs: Sequence[Path] = (),
    conformance: bool = False,
    reference: Path | None = None,
    tolerance: Tolerance | None = None,
) -> tuple[Check, ...]:
    # These import onnx.
    from ortbuild.verify.conformance import check_conformance
    from ortbuild.verify.inputs import user_models
    from ortbuild.verify.models import check_model

    if options.ep != "cpu" or options.browser or options.web_package or options.runtime:
        message = f"{library} is not an archive, so it runs only on the CPU provider of this host."
        raise InputError("usage", message, "Leave out --ep, --browser, --web-package and --runtime.")
    given = user_models(models, inputs)
    names = ["load", "known-answers", "unload", *(model.name for model in given)]
    names += ["conformance"] * conformance
    if not _is_for_host(library):
        return tuple(
            unverified(names, "it is not a shared library for this host's platform and architecture")
        )
    with cache.scratch(f"verify-{library.absolute()}", reporter) as scratch, ExitStack() as stack:
        baseline = None
        if reference:
            baseline = stack.enter_context(open_runner(reference, scratch / "reference", options, cache))
        runner = stack.enter_context(Runner(library, options))
        if (load := check_load(None, runner)).status == "failed":
            return (load, *unverified(names[1:], "the library was not loaded"))
        # One that was built without exceptions aborts on a broken model, and that is no fault.
        checks = [load, check_known_answers(runner, has_exceptions=False), check_unload(runner)]
        for model in given:
            with reporter.step(f"Run {model.model.path}"):
                checks.append(check_model(model, runner, baseline, tolerance or Tolerance()))
        if conformance:
            checks.append(check_conformance(None, runner, baseline, cache, reporter, scratch))
    return tuple(checks)


def _is_for_host(library: Path) -> bool:
    host = BuildHost.current()
    formats, machine = platform_row(host.platform).formats, arch_name(host.arch, "binary")
    parts = parse_binary(read_binary(library, str(library)), str(library))
    return any(part.kind != "object" and part.format in formats and part.machine == machine for part in parts)
