"""Fetch, patch, compile and pack an archive. The build id covers this module and all that it imports."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ortbuild.archive.join import join
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.compile import native, wasm
from ortbuild.compile.binaries import Binaries
from ortbuild.compile.compiler import CompileOptions, RecurringFailure
from ortbuild.compile.configure import configure
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.workspace import SOURCES, Workspace, open_workspace, stop_orphans
from ortbuild.pipeline.fallback import leave_out_culprits
from ortbuild.pipeline.identity import generated_context
from ortbuild.pipeline.layout import lay_out, lay_out_symbols
from ortbuild.pipeline.options import BuildOptions
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import PROTOC, RUNTIME, Plan
from ortbuild.size.report import write_summary
from ortbuild.sources.custom import copy_custom_ops
from ortbuild.sources.fetch import fetch
from ortbuild.sources.fetch_content import FetchContent
from ortbuild.sources.fit import check_emscripten, check_options
from ortbuild.sources.tree import SourceTree
from ortbuild.sources.trim import trim
from ortbuild.stores.shared import SharedCache
from ortbuild.toolchains.readiness import Tools
from ortbuild.util import background
from ortbuild.util.cache import Cache
from ortbuild.util.files import remove, seal
from ortbuild.util.reporter import NotesOnly, Reporter


@dataclass(frozen=True)
class ArchiveMaker:
    options: BuildOptions
    host: BuildHost
    cache: Cache
    shared_cache: SharedCache | None
    reporter: Reporter
    work: Path
    entry: Path
    """The folder in the cache that gets the archive and its symbols. The caller has locked it, and `work`."""
    log: Path

    def compile(self, plan: Plan, record: Record, tools: Tools) -> dict[str, int]:
        """Returns the statistics of the compile."""
        reporter, staging = self.reporter, self._empty_staging()
        stop_orphans(self.work)
        tree = self._install_and_prepare(plan, record, tools)
        workspace = open_workspace(self.work, tools.toolchain, self.log, self.host, online=plan.online)
        copy_custom_ops(plan, workspace.sources)
        check_options(plan, tree.folder(RUNTIME), reporter)
        check_emscripten(tools.toolchain.identity.get("emscripten"), tree.folder(RUNTIME), reporter)
        while True:
            try:
                binaries = self._build_binaries(tree, record, workspace, tools)
                break
            except RecurringFailure as failure:
                leave_out_culprits(failure, tree, reporter)
        lay_out_symbols(binaries, staging / "symbols")
        self._pack(lay_out(plan, record, tree, binaries, staging / "archive", reporter), staging)
        return asdict(binaries.statistics)

    def join(self, record: Record, slices: Sequence[Path]) -> None:
        staging = self._empty_staging()
        self._pack(join(record, slices, staging), staging)

    def _build_binaries(
        self, tree: SourceTree, record: Record, workspace: Workspace, tools: Tools
    ) -> Binaries:
        plan, cache, reporter = tree.plan, self.cache, self.reporter
        dependencies = FetchContent(tree, self.host, cache, reporter, self.options.bundle)
        if PROTOC in tree.sources:
            tree.patch(PROTOC, ())
        with reporter.step("Configuring"):
            configured = configure(plan, tree.folders, workspace, tools.sdks, dependencies.answer)
            dependencies.note_unused()
            for name in configured.unsupported:
                reporter.note(f"CMake has turned {name} off, as this compiler or target cannot have it")
        trim(plan, tree.folders, reporter)
        jobs, context = self.options.jobs or default_jobs(), generated_context(record)
        options = CompileOptions(record.unity, jobs, context, bool(plan.reduction), self.shared_cache)
        if tools.toolchain.emscripten:
            return wasm.build_binaries(plan, configured, workspace, cache, reporter, options)
        return native.build_binaries(plan, configured, workspace, cache, reporter, options, tools.sdks)

    def _empty_staging(self) -> Path:
        remove(self.work / "staging")
        return self.work / "staging"

    def _install_and_prepare(self, plan: Plan, record: Record, tools: Tools) -> SourceTree:
        """A fresh machine waits about as long for its toolchain as for the sources, so both go on at once."""
        cache, reporter = self.cache, self.reporter
        tree = SourceTree(plan, self.work / SOURCES, reporter, record.sources)

        def prepare(progress: Reporter) -> None:
            tree.prepare(fetch(plan.sources, cache, progress, self.options.bundle), progress)

        if all(pins.prefix(cache).exists() for pins in tools.pins):
            tools.install(cache, reporter, self.log)
            prepare(reporter)
            return tree
        preparing = background.start(lambda: prepare(NotesOnly(reporter)))
        try:
            tools.install(cache, reporter, self.log)
        except Exception:
            preparing.exception()  # It must not outlast the lock on its folder.
            raise
        with reporter.step("Fetch, unpack and patch sources"):
            preparing.result()
        return tree

    def _pack(self, record: Record, staging: Path) -> None:
        with self.reporter.step("Packing"):
            write_summary(record, staging / "archive", staging / "symbols")
            write_archive(staging / "archive", record, staging / "packed")
            write_symbols(staging / "symbols", record, staging / "packed")
            seal(staging / "packed", (staging / "packed").iterdir())
            remove(self.entry)
            shutil.move(staging / "packed", self.entry)
