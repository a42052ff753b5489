"""Fetch, patch, compile and pack an archive. The build id covers this module and all that it imports."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ortbuild.archive.join import join
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.compile import native, wasm
from ortbuild.compile.binaries import Binaries
from ortbuild.compile.compiler import CompileOptions
from ortbuild.compile.configure import Configured, configure
from ortbuild.compile.failures import RecurringFailure
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.optimization import loop_options, lto_options
from ortbuild.compile.outside import named_inputs, read_inputs
from ortbuild.compile.profile import prepare_profile
from ortbuild.compile.workspace import SOURCES, Workspace, claim, open_workspace, stop_orphans
from ortbuild.pipeline.fallback import leave_out_culprits, prepare_plain_compile
from ortbuild.pipeline.identity import generated_context
from ortbuild.pipeline.layout import lay_out, lay_out_symbols
from ortbuild.pipeline.options import BuildOptions
from ortbuild.pipeline.outside_inputs import InputList, OutsideInputs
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
class Packed:
    record: Record
    folder: Path
    """It holds the archive and its symbols, sealed."""
    statistics: dict[str, int] | None = None


@dataclass(frozen=True)
class ArchiveMaker:
    options: BuildOptions
    host: BuildHost
    cache: Cache
    shared_cache: SharedCache | None
    reporter: Reporter
    work: Path
    """The caller has locked it."""
    log: Path

    def compile(self, plan: Plan, keyed: Record, tools: Tools, listed: InputList) -> Packed:
        """`keyed` has the key for its id. What else the build reads goes into `listed` and the id."""
        reporter, staging = self.reporter, self._empty_staging()
        stop_orphans(self.work)
        claim(self.work, keyed.id)
        started, known = time.time(), dict(listed.local().digests)
        tree = self._install_and_prepare(plan, keyed, tools)
        workspace = open_workspace(self.work, tools.toolchain, self.log, self.host, online=plan.online)
        copy_custom_ops(plan, workspace.sources)
        check_options(plan, tree.folder(RUNTIME), reporter)
        check_emscripten(tools.toolchain.identity.get("emscripten"), tree.folder(RUNTIME), reporter)
        options = self._compile_options(plan, keyed, workspace)
        link = options.profile.link
        # Xcode's linker may have another LLVM than its clang.
        if "lto" in plan.features and workspace.toolchain.lld:
            link += lto_options(options.loop_options, plan.arch)
        while True:
            try:
                configured = self._configure(tree, workspace, tools, link)
                named = OutsideInputs.read(named_inputs(workspace, plan.cmake.values()))
                options = replace(options, outside=named.digests)
                binaries = self._build_binaries(tree.plan, configured, workspace, tools, options)
                break
            except RecurringFailure as failure:
                if workspace.is_plain:
                    raise
                if not leave_out_culprits(failure, tree, reporter):
                    prepare_plain_compile(failure, tree, reporter)
                    workspace, link = replace(workspace, is_plain=True), ()
                    options = replace(options, first=failure.objects)
        inputs = OutsideInputs.read({*named.digests, *read_inputs(workspace, configured.linked(workspace))})
        listed.store(inputs)
        inputs.check_unchanged(OutsideInputs({**named.digests, **known}), started)
        cmake = {**keyed.cmake, **dict.fromkeys(configured.unsupported, "OFF")}
        outcome = {"plain": workspace.is_plain, "cmake": cmake}
        record = inputs.identified(keyed, tools).model_copy(update=outcome)
        lay_out_symbols(binaries, staging / "symbols")
        record = lay_out(plan, record, tree, binaries, staging / "archive", reporter)
        return Packed(record, self._pack(record, staging), asdict(binaries.statistics))

    def join(self, record: Record, slices: Sequence[Path]) -> Packed:
        staging = self._empty_staging()
        record = join(record, slices, staging)
        return Packed(record, self._pack(record, staging))

    def _compile_options(self, plan: Plan, record: Record, workspace: Workspace) -> CompileOptions:
        return CompileOptions(
            record.unity,
            self.options.jobs or default_jobs(),
            generated_context(record),
            bool(plan.reduction),
            self.shared_cache,
            loop_options=loop_options(workspace, plan.arch, self.reporter),
            profile=prepare_profile(plan, workspace),
        )

    def _configure(
        self, tree: SourceTree, workspace: Workspace, tools: Tools, link: Sequence[str]
    ) -> Configured:
        reporter = self.reporter
        dependencies = FetchContent(tree, self.host, self.cache, reporter, self.options.bundle)
        if PROTOC in tree.sources:
            tree.patch(PROTOC, ())
        with reporter.step("Configuring"):
            configured = configure(tree.plan, tree.folders, workspace, tools.sdks, dependencies.answer, link)
            dependencies.note_unused()
            for name in configured.unsupported:
                reporter.note(f"CMake has turned {name} off, as this compiler or target cannot have it")
            for note in configured.notes:
                reporter.note(note)
        trim(tree.plan, tree.folders, reporter)
        return configured

    def _build_binaries(
        self, plan: Plan, configured: Configured, workspace: Workspace, tools: Tools, options: CompileOptions
    ) -> Binaries:
        cache, reporter = self.cache, self.reporter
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
            tools.install(cache, reporter)
            prepare(reporter)
            return tree
        preparing = background.start(lambda: prepare(NotesOnly(reporter)))
        try:
            tools.install(cache, reporter)
        except Exception:
            preparing.exception()  # It must not outlast the lock on its folder.
            raise
        with reporter.step("Fetch, unpack and patch sources"):
            preparing.result()
        return tree

    def _pack(self, record: Record, staging: Path) -> Path:
        with self.reporter.step("Packing"):
            write_summary(record, staging / "archive", staging / "symbols")
            write_archive(staging / "archive", record, staging / "packed")
            write_symbols(staging / "symbols", record, staging / "packed")
            seal(staging / "packed", (staging / "packed").iterdir())
        return staging / "packed"
