"""Fetch, patch, compile and pack an archive. The build id covers this module and all that it imports."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ortbuild.archive.join import join
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.compile import native, wasm
from ortbuild.compile.compiler import CompileOptions
from ortbuild.compile.configure import configure
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.workspace import SOURCES, open_workspace, stop_orphans
from ortbuild.pipeline.identity import generated_context
from ortbuild.pipeline.layout import lay_out, lay_out_symbols
from ortbuild.pipeline.options import BuildOptions
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan
from ortbuild.size.report import write_summary
from ortbuild.sources.custom import copy_custom_ops
from ortbuild.sources.fetch import fetch
from ortbuild.sources.tree import prepare_tree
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
        cache, reporter, staging = self.cache, self.reporter, self._empty_staging()
        stop_orphans(self.work)
        tree = self._install_and_prepare(plan, record, tools)
        workspace = open_workspace(self.work, tools.toolchain, self.log, self.host)
        copy_custom_ops(plan, workspace.sources)
        trim(plan, tree)
        jobs, context = self.options.jobs or default_jobs(), generated_context(record)
        options = CompileOptions(record.unity, jobs, context, bool(plan.reduction), self.shared_cache)
        with reporter.step("Configuring"):
            configured = configure(plan, tree, workspace, tools.sdks)
        if tools.toolchain.emscripten:
            binaries = wasm.build_binaries(plan, configured, workspace, cache, reporter, options)
        else:
            binaries = native.build_binaries(
                plan, configured, workspace, cache, reporter, options, tools.sdks
            )
        lay_out_symbols(binaries, staging / "symbols")
        self._pack(lay_out(plan, record, tree, binaries, staging / "archive", reporter), staging)
        return asdict(binaries.statistics)

    def join(self, record: Record, slices: Sequence[Path]) -> None:
        staging = self._empty_staging()
        self._pack(join(record, slices, staging), staging)

    def _empty_staging(self) -> Path:
        remove(self.work / "staging")
        return self.work / "staging"

    def _install_and_prepare(self, plan: Plan, record: Record, tools: Tools) -> Mapping[str, Path]:
        """A fresh machine waits about as long for its toolchain as for the sources, so both go on at once."""
        cache, reporter = self.cache, self.reporter

        def prepare(progress: Reporter) -> Mapping[str, Path]:
            fetched = fetch(plan.sources, cache, progress, self.options.bundle)
            return prepare_tree(plan, fetched, self.work / SOURCES, progress, record.sources)

        if all(pins.prefix(cache).exists() for pins in tools.pins):
            tools.install(cache, reporter, self.log)
            return prepare(reporter)
        tree = background.start(lambda: prepare(NotesOnly(reporter)))
        try:
            tools.install(cache, reporter, self.log)
        except Exception:
            tree.exception()  # It must not outlast the lock on its folder.
            raise
        with reporter.step("Fetch, unpack and patch sources"):
            return tree.result()

    def _pack(self, record: Record, staging: Path) -> None:
        with self.reporter.step("Packing"):
            write_summary(record, staging / "archive", staging / "symbols")
            write_archive(staging / "archive", record, staging / "packed")
            write_symbols(staging / "symbols", record, staging / "packed")
            seal(staging / "packed", (staging / "packed").iterdir())
            remove(self.entry)
            shutil.move(staging / "packed", self.entry)
