"""`--optimize-for`: run the models in an instrumented runtime for this host, and keep the profile.

Each model runs at every optimization level, and on one thread and on two, as an application may choose any.
The lower levels also run the kernels that other processors use in place of x86's blocked convolutions.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.read import unpack_archive
from ortbuild.pipeline.checked_archive import build_archive
from ortbuild.pipeline.model_check import refuse_too_new
from ortbuild.pipeline.options import BuildOptions
from ortbuild.pipeline.reduce import reference
from ortbuild.pipeline.reduce.compare import run_reference
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.profile import PROFILE_SUFFIX, pack_profile
from ortbuild.toolchains.profdata import find_profdata
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError
from ortbuild.util.files import hash_file, hash_value, is_sealed, replacing, seal, write_bytes
from ortbuild.util.reporter import Reporter, counter
from ortbuild.verify.cases import data_sets
from ortbuild.verify.inputs import UserModel, hash_model, user_models
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LEVELS, Level, LibraryError

# Counting makes a kernel some ten times slower.
_TIMEOUT_SECONDS = 1800.0
# What never runs is compiled for size. So this covers what an application may choose, and below the level
# `all` also the kernels that other processors run in place of x86's blocked convolutions.
_LEVELS_BY_THREADS: dict[int, Sequence[Level]] = {1: ["extended", "all"], 2: list(LEVELS)}
_FILE = f"counts{PROFILE_SUFFIX}"


def instrumented_plan(plan: Plan, selection: Selection, host: BuildHost) -> Plan:
    """Without the features that only make it slower to build."""
    features = tuple(
        name for name in plan.features if name not in ("lto", "firefox", "breakpad", "debug-info")
    )
    full = reference.reference_plan(replace(plan, features=features), selection, host)
    return replace(full, instrumented=True, variant=f"{full.variant}-instrumented")


@contextmanager
def trained_profile(
    plan: Plan, selection: Selection, options: BuildOptions, host: BuildHost, cache: Cache, reporter: Reporter
) -> Iterator[Path]:
    """Counts vary a little from run to run. The cache keeps them, so that the same command gives one id."""
    everything = user_models(plan.all_models, options.inputs)
    given = [each for each in everything if any(map(each.model.path.samefile, plan.optimize_for))]
    full_plan, offline = instrumented_plan(plan, selection, host), bool(options.bundle)
    # A missing SDK must not wait for the instrumented runtime to be built.
    check_readiness(plan, host, cache, options.toolchain, options.sdks, offline=offline).require()
    refuse_too_new([each.model for each in given], full_plan, cache, reporter, options.bundle)
    for each in given:
        if not each.inputs and not data_sets(each.model.path):
            reporter.note(
                f"{each.model.path} is profiled on generated inputs. Real ones fit better: see --inputs"
            )
    with cache.scratch(f"profile-{os.getpid()}", reporter) as scratch:
        options = reference.reference_options(plan, options, host, scratch)
        (tools,) = check_readiness(
            full_plan, host, cache, options.toolchain, options.sdks, offline=offline
        ).require()
        reporter.note("An instrumented runtime for this host comes first, to learn what the models run")
        full = build_archive(full_plan, options, host, cache, reporter)
        if full.plain:
            message = "This source builds only as a plain compile, which cannot be profiled."
            raise BuildError(
                "profile-failed", message, f"Leave out --optimize-for, or see what failed in {full.log}"
            )
        inputs = [full.id, hash_file(Path(__file__)), sorted(map(hash_file, options.inputs))]
        key = hash_value([*inputs, sorted(map(_hash_with_test_data, given))])[:32]
        with cache.locked("profiles", key, reporter) as entry:
            if not is_sealed(entry):
                tools.install(cache, reporter)
                with reporter.step("Profile the models"):
                    counts = _count(full.archive, given, find_profdata(tools.toolchain), scratch, reporter)
                with replacing(entry) as folder:
                    write_bytes(folder / _FILE, pack_profile(counts, full_plan.version))
                    seal(folder, [folder / _FILE])
            yield entry / _FILE


def _hash_with_test_data(given: UserModel) -> list[str]:
    files = (file for folder in data_sets(given.model.path) for file in sorted(folder.iterdir()))
    return [hash_model(given.model), *map(hash_file, filter(Path.is_file, files))]


def _count(
    archive: Path, given: Sequence[UserModel], profdata: Path, scratch: Path, reporter: Reporter
) -> bytes:
    record, top = unpack_archive(archive, scratch)
    starting = counter(reporter, len(given) * sum(map(len, _LEVELS_BY_THREADS.values())))
    # The library would read a `%` in a folder's name as a pattern, so it gets the folder to work in.
    raw = [f"{threads}.profraw" for threads in _LEVELS_BY_THREADS]
    for name, (threads, levels) in zip(raw, _LEVELS_BY_THREADS.items(), strict=True):
        variables = {"LLVM_PROFILE_FILE": name}
        options = RunOptions(threads=threads, seconds=_TIMEOUT_SECONDS, variables=variables, folder=scratch)
        with Runner(top / record.library, options) as runner:
            for number, each in enumerate(given):
                run_reference(runner, each, levels, scratch / f"seeded-{threads}-{number}", starting)
            try:
                runner.unload()  # It writes the counts as it exits.
            except LibraryError as error:
                raise _no_counts(str(error)) from error
    finished = process.run([profdata, "merge", "--text", *raw, "-o", "counts.txt"], cwd=scratch)
    if not finished.ok:
        raise _no_counts(finished.output.strip())
    return (scratch / "counts.txt").read_bytes()


def _no_counts(cause: str) -> BuildError:
    message = f"The instrumented runtime left no usable counts: {cause}"
    return BuildError("profile-failed", message, "Check that llvm-profdata and clang come from one release.")
