"""From a Plan to a delivered archive that has passed its checks, out of a cache if one has it."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ortbuild.archive.containers import ZSTD
from ortbuild.archive.read import read_record, symbols_of
from ortbuild.archive.record import Record
from ortbuild.checks.receipt import read_receipt, write_receipt
from ortbuild.checks.result import Check, problems
from ortbuild.compile.workspace import check_location, is_portable
from ortbuild.pipeline.delivery import check_deliverable, deliver_build, passing
from ortbuild.pipeline.identity import identify, identify_joined
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.outside_inputs import InputList
from ortbuild.pipeline.shared_builds import download_build, open_shared_cache, upload_build
from ortbuild.pipeline.signer import prepare_signer
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import LocalFolder, Plan
from ortbuild.sources.fetch import keep_patched_paths, lock_plan
from ortbuild.sources.patching import without_fallback
from ortbuild.sources.pins import pin_sources
from ortbuild.stores.shared import SharedCache
from ortbuild.toolchains.readiness import Tools, check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, InputError
from ortbuild.util.files import (
    hash_value,
    is_sealed,
    remove,
    seal,
    write_text,
)
from ortbuild.util.reporter import Reporter
from ortbuild.verify.options import RunOptions

if TYPE_CHECKING:
    from ortbuild.pipeline.make import ArchiveMaker, Packed

ExtraChecks = Callable[[Path, RunOptions], Sequence[Check]]
"""Further checks of an archive, which no cache remembers."""


def build_archive(
    plan: Plan,
    options: BuildOptions,
    host: BuildHost,
    cache: Cache,
    reporter: Reporter,
    extra_checks: ExtraChecks | None = None,
) -> BuildResult:
    check_location(cache.root, host)
    offline = bool(options.bundle)
    tools = check_readiness(plan, host, cache, options.toolchain, options.sdks, offline=offline).require()
    signer = prepare_signer(plan.signing) if plan.signing and options.sign else None
    _make_out_folder(options.out, plan)
    plan = lock_plan(plan, cache, reporter, options.bundle)
    run = _Run(options, host, cache, open_shared_cache(options, reporter), reporter)
    with ExitStack() as stack:
        parts = [
            keep_patched_paths(part_tools.filter_patches(part))
            for part, part_tools in zip(plan.slices or (plan,), tools, strict=True)
        ]
        keyed = [
            identify(part, pin_sources(part), part_tools, unity=options.unity)
            for part, part_tools in zip(parts, tools, strict=True)
        ]
        if not signer and not plan.slices:
            check_deliverable(options.out / f"{keyed[0].stem}{ZSTD.suffix}", xz=options.xz)
        results = [stack.enter_context(run.compiled(*each)) for each in zip(parts, keyed, tools, strict=True)]
        result = results[0]
        # Of several toolchains, the one whose programs this host can run is the most use to the checks.
        check_tools = min(tools, key=lambda each: each.toolchain.cross)
        if plan.slices:
            whole = identify_joined(plan, [read_record(part.archive) for part in results])
            result = stack.enter_context(run.joined(whole, results, check_tools))
        result = _with_fallbacks(result, plan, reporter)

        def check_further(archive: Path) -> Sequence[Check]:
            assert extra_checks
            check_tools.install(cache, reporter)
            return extra_checks(archive, _run_options(check_tools))

        verify = functools.partial(run.verify, tools=check_tools)
        return deliver_build(
            result, plan, options, signer, verify, extra_checks and check_further, cache, reporter
        )


def _with_fallbacks(result: BuildResult, plan: Plan, reporter: Reporter) -> BuildResult:
    """An archive from a cache says as much of its fallbacks as a new one, and is refused for them alike."""
    record, earlier = read_record(result.archive), "An earlier build of the same inputs found that."
    if record.plain:
        if not plan.fallback:
            message = f"This build works only as a plain compile, and fallback is off. {earlier}"
            raise BuildError("compile-failed", message, f"Allow fallback, or see what failed in {result.log}")
        reporter.note("This is a plain compile, as the tuned one fails. Its library may be larger and slower")
    if names := [patch.name for patch in record.skipped_patches if patch.is_fallback]:
        if not plan.fallback:
            raise without_fallback(names, earlier)
        reporter.note(f"This build goes without {', '.join(names)}")
    skipped = tuple(patch.model_dump() for patch in record.skipped_patches)
    return replace(result, skipped_patches=skipped, plain=record.plain)


def _run_options(tools: Tools) -> RunOptions:
    toolchain = tools.toolchain
    return RunOptions(
        compiler=toolchain.c_command,
        toolchain=toolchain,
        emscripten=toolchain.emscripten,
        library_path=tuple(folder for sdk in tools.sdks.values() for folder in sdk.library_folders),
    )


def _make_out_folder(out: Path, plan: Plan) -> None:
    """Inside a checkout that is being built, git must ignore it, or each archive would change the next id."""
    origin = plan.sources[0].origin
    if not out.exists() and isinstance(origin, LocalFolder) and out.resolve().is_relative_to(origin.path):
        write_text(out / ".gitignore", "*\n")
    out.mkdir(parents=True, exist_ok=True)


@dataclass(frozen=True)
class _Run:
    """Each archive that it yields has passed its checks, and stays in the cache until the block ends.

    One that is in the cache needs none of the modules that make one, and must not wait for them to load.
    """

    options: BuildOptions
    host: BuildHost
    cache: Cache
    shared_cache: SharedCache | None
    reporter: Reporter

    def compiled(self, plan: Plan, keyed: Record, tools: Tools) -> AbstractContextManager[BuildResult]:
        return self._cached(keyed, tools, lambda maker, listed: maker.compile(plan, keyed, tools, listed))

    @contextmanager
    def joined(self, record: Record, slices: Sequence[BuildResult], tools: Tools) -> Iterator[BuildResult]:
        archives = [part.archive for part in slices]
        counts = [part.compile for part in slices if part.compile]
        total = {name: sum(each[name] for each in counts) for name in counts[0]} if counts else None
        with self._cached(record, tools, lambda maker, _: maker.join(record, archives)) as result:
            yield replace(result, compile=total)

    @contextmanager
    def _cached(
        self, keyed: Record, tools: Tools, make: Callable[[ArchiveMaker, InputList], Packed]
    ) -> Iterator[BuildResult]:
        """`keyed` has the key for its id. The key's lock is taken first, and so orders the others."""
        cache, reporter, shared, key = self.cache, self.reporter, self.shared_cache, keyed.id[:16]
        with ExitStack() as locks:
            listed = InputList(locks.enter_context(cache.locked("inputs", key, reporter)), tools)
            log = locks.enter_context(cache.locked("logs", f"{keyed.variant}-{key}.log", reporter))

            @functools.cache
            def entry_of(build_id: str) -> Path:
                return locks.enter_context(cache.locked("builds", build_id[:16], reporter))

            def place(record: Record) -> tuple[Record, Path]:
                return record, entry_of(record.id) / f"{record.stem}{ZSTD.suffix}"

            record, archive = place(listed.local().identified(keyed, tools))
            cached = is_sealed(archive.parent) and archive.is_file() and symbols_of(archive).is_file()
            checks, statistics = read_receipt(archive) if cached else None, None
            if not cached and shared:
                record, archive = place((inputs := listed.shared(shared)).identified(keyed, tools))
                checks = self._take_shared(shared, record, archive, tools)
                if cached := bool(checks):
                    listed.store(inputs)
            if not cached:
                from ortbuild.pipeline.make import ArchiveMaker

                with cache.locked("work", self._work_name(keyed, tools), reporter) as work:
                    name = f"onnxruntime-{keyed.version}-{keyed.variant}"
                    reporter.note(
                        f"Building {name} with {tools.toolchain.identity['compiler']}; the log is {log}"
                    )
                    packed = make(
                        ArchiveMaker(self.options, self.host, cache, shared, reporter, work, log), listed
                    )
                    (record, archive), statistics = place(packed.record), packed.statistics
                    remove(archive.parent)
                    shutil.move(packed.folder, archive.parent)
                    checks = passing(archive, self.verify(archive, tools), work)
                    if not self.options.keep_work:
                        remove(work)
            elif not checks or problems(checks):
                tools.install(cache, reporter)
                checks = passing(archive, self.verify(archive, tools))
            if shared and shared.writes and (not cached or shared.lacks(f"builds/{record.id}")):
                with reporter.step("Writing to the shared cache"):
                    upload_build(shared, record.id, archive)
                    listed.share(shared)
            assert checks
            symbols = symbols_of(archive)
            yield BuildResult(record.id, record.variant, archive, symbols, checks, cached, log, statistics)

    def _work_name(self, keyed: Record, tools: Tools) -> str:
        """Where objects are bound to their folder, the builds for a target take turns in one."""
        if is_portable(tools.toolchain, self.host.platform):
            return keyed.id[:16]
        return hash_value([keyed.platform, keyed.arch, keyed.toolchain])[:16]

    def _take_shared(
        self, shared: SharedCache, record: Record, archive: Path, tools: Tools
    ) -> tuple[Check, ...] | None:
        """Its checks, as run here. One that fails them is a miss, and is not sealed into the local cache."""
        with self.reporter.step("Looking in the shared cache"):
            if not download_build(shared, record, archive):
                return None
        tools.install(self.cache, self.reporter)
        try:
            checks = self.verify(archive, tools)
            failures = [failure.message for failure in problems(checks)]
        except InputError as error:
            failures = [str(error)]
        if failures:
            self.reporter.note(f"Ignoring the archive in the shared cache. {failures[0]}")
            remove(archive.parent)
            return None
        seal(archive.parent, [archive, symbols_of(archive)])
        return checks

    def verify(self, archive: Path, tools: Tools) -> tuple[Check, ...]:
        from ortbuild.verify.suite import verify_archive

        checks = verify_archive(archive, self.cache, self.reporter, _run_options(tools))
        write_receipt(archive, checks)
        return checks
