"""The whole flow, from a Plan to a checked archive."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ortbuild.archive.attestations import write_attestations
from ortbuild.archive.read import SUFFIX, read_record, symbols_of
from ortbuild.archive.record import Record
from ortbuild.checks.receipt import add_to_receipt, read_receipt, write_receipt
from ortbuild.checks.result import Check, problems
from ortbuild.compile.workspace import SOURCES, check_location, open_workspace, stop_orphans, takes_batches
from ortbuild.pipeline.identity import generated_context, identify, identify_joined
from ortbuild.pipeline.shared_builds import download_build, upload_build
from ortbuild.pipeline.signing import Signer, prepare_signer
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import LocalFolder, Plan
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.sources.pins import pin_sources
from ortbuild.toolchains.readiness import Tools, check_readiness
from ortbuild.util import background
from ortbuild.util.cache import Cache
from ortbuild.util.errors import CheckFailed
from ortbuild.util.files import hash_file, is_sealed, remove, remove_leftovers, replacing, seal, write_text
from ortbuild.util.reporter import NotesOnly, Reporter
from ortbuild.verify.options import RunOptions


@dataclass(frozen=True)
class BuildOptions:
    out: Path = Path("dist")
    toolchain: str | None = None
    sdks: tuple[str, ...] = ()
    """As `--sdk` takes them."""
    jobs: int | None = None
    unity: bool = True
    bundle: Path | None = None
    keep_work: bool = False
    sign: bool = True
    """Whether to run the recipe's signing command, if it has one."""


@dataclass(frozen=True)
class BuildResult:
    id: str
    variant: str
    archive: Path
    symbols: Path
    checks: tuple[Check, ...]
    cached: bool
    log: Path
    compile: dict[str, int] | None
    """What the compile stage did, if it ran."""
    models: tuple[Path, ...] = ()
    """Those that were converted to .ort for it."""


Gate = Callable[[Path, RunOptions], Sequence[Check]]
"""Further checks of an archive, which no cache remembers."""

_Made = TypeVar("_Made")
_Maker = Callable[[Path, Path], tuple[Record, dict[str, int] | None]]
"""Given a work folder and a log, fills `archive` and `symbols` below its `staging`."""


def build(
    plan: Plan,
    options: BuildOptions,
    host: BuildHost,
    cache: Cache,
    reporter: Reporter,
    gate: Gate | None = None,
) -> BuildResult:
    check_location(cache.root)
    offline = bool(options.bundle)
    tools = check_readiness(plan, host, cache, options.toolchain, options.sdks, offline=offline).require()
    signer = prepare_signer(plan.signing) if plan.signing and options.sign else None
    _make_out_folder(options.out, plan)
    plan = lock_plan(plan, cache, reporter, options.bundle)
    run = _Run(options, host, cache, reporter)
    with ExitStack() as held:
        parts = [its.fitted(part) for part, its in zip(plan.slices or (plan,), tools, strict=True)]
        records = [run.identify(*pair) for pair in zip(parts, tools, strict=True)]
        results = [
            held.enter_context(run.compiled(*each)) for each in zip(parts, records, tools, strict=True)
        ]
        result = results[0]
        # Of several toolchains, the one whose programs this host can run is the most use to the checks.
        nearest = min(tools, key=lambda each: each.toolchain.cross)
        if plan.slices:
            result = held.enter_context(run.joined(identify_joined(plan, records), results, nearest))
        if signer:
            result = held.enter_context(run.signed(result, signer, nearest))
        if gate:
            result = run.gated(result, gate, nearest)
        archive, symbols = (deliver(file, options.out) for file in (result.archive, result.symbols))
    add_to_receipt(archive, result.checks)
    write_attestations(archive, reused=result.cached and not signer)
    return replace(result, archive=archive, symbols=symbols)


def deliver(file: Path, out: Path) -> Path:
    delivered = out.absolute() / file.name
    if not delivered.is_file() or hash_file(delivered) != hash_file(file):
        remove_leftovers(delivered)
        with replacing(delivered) as scratch:
            shutil.copyfile(file, scratch)
    return delivered


def _means(tools: Tools) -> RunOptions:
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
    reporter: Reporter

    def identify(self, plan: Plan, tools: Tools) -> Record:
        unity = self.options.unity and takes_batches(tools.toolchain, self.host.platform)
        return identify(plan, pin_sources(plan), tools, unity=unity)

    @contextmanager
    def compiled(self, plan: Plan, record: Record, tools: Tools) -> Iterator[BuildResult]:
        with self._cached(record, tools, partial(self._compile, plan, record, tools)) as result:
            yield result

    @contextmanager
    def joined(self, record: Record, slices: Sequence[BuildResult], tools: Tools) -> Iterator[BuildResult]:
        def make(work: Path, _log: Path) -> tuple[Record, None]:
            from ortbuild.archive.join import join

            return join(record, [part.archive for part in slices], work / "staging"), None

        counts = [part.compile for part in slices if part.compile]
        total = {name: sum(each[name] for each in counts) for name in counts[0]} if counts else None
        with self._cached(record, tools, make) as result:
            yield replace(result, compile=total)

    @contextmanager
    def signed(self, unsigned: BuildResult, signer: Signer, tools: Tools) -> Iterator[BuildResult]:
        """Never from the cache: a signature has a time in it, and its key may have changed."""
        with self.cache.locked("work", f"signing-{unsigned.id[:16]}", self.reporter) as work:
            remove(work)
            with self.reporter.step("Signing"):
                record, archive = signer.sign_archive(unsigned.archive, work)
            checks = self._passing(record, archive, self._verify(archive, tools), work)
            yield replace(unsigned, id=record.id, archive=archive, symbols=symbols_of(archive), checks=checks)
            remove(work)

    def gated(self, result: BuildResult, gate: Gate, tools: Tools) -> BuildResult:
        tools.install(self.cache, self.reporter, result.log)
        checks = (*result.checks, *gate(result.archive, _means(tools)))
        return replace(result, checks=self._passing(read_record(result.archive), result.archive, checks))

    @contextmanager
    def _cached(self, record: Record, tools: Tools, make: _Maker) -> Iterator[BuildResult]:
        name, cache, reporter = record.id[:16], self.cache, self.reporter
        statistics = None
        with (
            cache.locked("builds", name, reporter) as entry,
            cache.locked("work", name, reporter) as work,
            cache.locked("logs", f"{record.variant}-{name}.log", reporter) as log,
        ):
            archive = entry / f"{record.stem}{SUFFIX}"
            symbols = symbols_of(archive)
            cached = is_sealed(entry) and archive.is_file() and symbols.is_file()
            if not cached and cache.shared:
                with reporter.step("Looking in the shared cache"):
                    cached = download_build(cache.shared, record.id, archive)
            checks = read_receipt(archive) if cached else None
            if not checks or problems(checks):
                if not cached:
                    compiler = tools.toolchain.identity["compiler"]
                    reporter.note(f"Building {record.stem} with {compiler}; the log is {log}")
                    remove(work / "staging")
                    whole, statistics = make(work, log)
                    self._pack(whole, work / "staging", entry)
                tools.install(cache, reporter, log)
                checks = self._passing(record, archive, self._verify(archive, tools), work)
            if (
                cache.shared
                and cache.shared.writes
                and (not cached or cache.shared.lacks(f"builds/{record.id}"))
            ):
                with reporter.step("Writing to the shared cache"):
                    upload_build(cache.shared, record.id, archive)
            if not self.options.keep_work:
                remove(work)
            yield BuildResult(record.id, record.variant, archive, symbols, checks, cached, log, statistics)

    def _compile(
        self, plan: Plan, record: Record, tools: Tools, work: Path, log: Path
    ) -> tuple[Record, dict[str, int]]:
        from ortbuild.compile import native, wasm
        from ortbuild.compile.compiler import CompileOptions
        from ortbuild.compile.configure import configure
        from ortbuild.compile.jobs import default_jobs
        from ortbuild.pipeline.layout import lay_out, lay_out_symbols
        from ortbuild.sources.custom import copy_custom_ops
        from ortbuild.sources.tree import prepare_tree
        from ortbuild.sources.trim import trim

        cache, reporter = self.cache, self.reporter
        stop_orphans(work)

        def prepare(told: Reporter) -> Mapping[str, Path]:
            fetched = fetch(plan.sources, cache, told, self.options.bundle)
            return prepare_tree(plan, fetched, work / SOURCES, told, record.sources)

        tree = self._beside_install(tools, log, prepare)
        workspace = open_workspace(work, tools.toolchain, log, self.host)
        copy_custom_ops(plan, workspace.sources)
        trim(plan, tree)
        jobs = self.options.jobs or default_jobs()
        settings = CompileOptions(record.unity, jobs, generated_context(record), bool(plan.reduction))
        with reporter.step("Configuring"):
            configured = configure(plan, tree, workspace, tools.sdks)
        if tools.toolchain.emscripten:
            binaries = wasm.build_binaries(plan, configured, workspace, cache, reporter, settings)
        else:
            binaries = native.build_binaries(
                plan, configured, workspace, cache, reporter, settings, tools.sdks
            )
        lay_out_symbols(binaries, work / "staging/symbols")
        return lay_out(plan, record, tree, binaries, work / "staging/archive", reporter), asdict(
            binaries.statistics
        )

    def _beside_install(self, tools: Tools, log: Path, job: Callable[[Reporter], _Made]) -> _Made:
        """A fresh machine waits about as long for its toolchain as for the sources."""
        cache, reporter = self.cache, self.reporter
        if all(pins.prefix(cache).exists() for pins in tools.pins):
            tools.install(cache, reporter, log)
            return job(reporter)
        outcome = background.start(partial(job, NotesOnly(reporter)))
        try:
            tools.install(cache, reporter, log)
        except Exception:
            outcome.exception()  # It must not outlast the lock on its folder.
            raise
        with reporter.step("Fetch, unpack and patch sources"):
            return outcome.result()

    def _pack(self, record: Record, staging: Path, entry: Path) -> None:
        from ortbuild.archive.write import write_archive, write_symbols
        from ortbuild.size.report import write_summary

        with self.reporter.step("Packing"):
            write_summary(record, staging / "archive", staging / "symbols")
            write_archive(staging / "archive", record, staging / "packed")
            write_symbols(staging / "symbols", record, staging / "packed")
            seal(staging / "packed")
            remove(entry)
            shutil.move(staging / "packed", entry)

    def _verify(self, archive: Path, tools: Tools) -> tuple[Check, ...]:
        from ortbuild.verify.suite import verify_archive

        checks = verify_archive(archive, self.cache, self.reporter, _means(tools))
        write_receipt(archive, checks)
        return checks

    def _passing(
        self, record: Record, archive: Path, checks: tuple[Check, ...], work: Path | None = None
    ) -> tuple[Check, ...]:
        if failures := problems(checks):
            advice = (
                f"The archive was not delivered. Look into {archive}"
                + f" and the work folder {work}" * bool(work)
            )
            error = CheckFailed.of(replace(failure, next=advice) for failure in failures)
            error.document = {"id": record.id, "variant": record.variant, "checks": list(map(asdict, checks))}
            raise error
        return checks
