"""Compile a configured tree: plan the batches, run them, and split those that clash."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ortbuild.compile import ccache, nvcc
from ortbuild.compile.batches import Batch, plan_batches
from ortbuild.compile.emcc import without_emcc
from ortbuild.compile.graph import (
    NINJA_FILE,
    compile_arguments,
    header_file,
    object_of,
    source_of,
    weight,
    write_graph,
)
from ortbuild.compile.includes import IncludeGraph
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.ninja import Failure, direct_inputs_of, first_error, inputs_of, run_ninja
from ortbuild.compile.optional_sources import OptionalSources, undefined_symbols
from ortbuild.compile.splits import ClashCache, blame, split
from ortbuild.compile.tuning import is_optional, is_unused
from ortbuild.compile.units import Unit, read_units
from ortbuild.compile.workspace import SOURCES, Workspace, takes_batches
from ortbuild.stores.shared import SharedCache
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, disk_full
from ortbuild.util.reporter import Reporter


@dataclass(frozen=True)
class CompileOptions:
    unity: bool
    jobs: int
    context: str
    """As in `ClashCache`."""
    reduced: bool = False
    shared_cache: SharedCache | None = None


@dataclass(frozen=True)
class Statistics:
    files: int
    compiles: int
    cache_hits: int
    clashes: int
    """Batches that failed in this run and were split."""

    def __str__(self) -> str:
        return f"{self.files} files in {self.compiles} compiles, {self.cache_hits} cached"


class Compilation:
    def __init__(
        self,
        workspace: Workspace,
        targets: Sequence[str],
        cache: Cache,
        reporter: Reporter,
        settings: CompileOptions,
    ) -> None:
        """Plan all that `targets` need."""
        unity, graph = settings.unity, IncludeGraph(workspace.root, SOURCES)
        self._workspace = workspace
        self._memory = ClashCache(cache, settings.shared_cache, graph, workspace.toolchain, settings.context)
        self._reporter = reporter
        self._unity = unity
        self._jobs = settings.jobs
        self._batches: dict[str, Batch] = {}
        self._clashes = 0
        self._done: set[str] = set()
        self._killed: Failure | None = None
        inputs = set(inputs_of(workspace, targets))
        batched = takes_batches(workspace.toolchain, workspace.host)
        # Otherwise CMake's own rules compile each file.
        self._plain = set() if batched else {name for name in inputs if name.endswith((".o", ".obj"))}
        units = read_units(workspace.root, inputs) if batched else ()
        if workspace.toolchain.emscripten:
            units = without_emcc(units, workspace)
        self._left_out = [unit for unit in units if unity and is_unused(unit)]
        self._suppliers = OptionalSources(
            (unit for unit in units if settings.reduced and is_optional(unit)), graph
        )
        self._nvcc_jobs = default_jobs(nvcc.BYTES_PER_JOB)
        idle = {unit.object for unit in (*self._left_out, *self._suppliers.waiting)}
        self._add([unit for unit in units if unit.object not in idle])
        self._environment = ccache.start(workspace, cache) if batched else {}

    @property
    def statistics(self) -> Statistics:
        batches = self._batches.values()
        headers = {batch.header for batch in batches if batch.header}
        files = sum(len(batch.members) for batch in batches)
        plain = len(self._plain)
        return Statistics(
            files + plain, len(batches) + len(headers) + plain, ccache.hits(self._workspace), self._clashes
        )

    def make(self, *targets: str) -> None:
        self._until_built(lambda: targets, made_anew=targets)

    def make_inputs_of(self, target: str) -> None:
        self._until_built(lambda: direct_inputs_of(self._workspace, target))

    def _add(self, units: Sequence[Unit]) -> None:
        self._schedule(plan_batches(units, self._memory.graph, unity=self._unity))

    def _schedule(self, batches: Iterable[Batch]) -> None:
        self._batches |= {object_of(batch): batch for batch in self._memory.apply(batches)}

    def _until_built(self, targets: Callable[[], Sequence[str]], made_anew: Sequence[str] = ()) -> None:
        last_chance = False
        while True:
            self._killed = None
            idle = [*self._left_out, *self._suppliers.waiting]
            write_graph(self._workspace, list(self._batches.values()), idle, self._nvcc_jobs)
            # The step that bundles a wasm library names no inputs, so Ninja would keep an old one.
            for name in made_anew:
                (self._workspace.root / name).unlink(missing_ok=True)
            arguments = ["-f", NINJA_FILE, "-j", str(self._jobs), *targets()]
            environment = self._environment | dict.fromkeys(("EMCC_CORES", "BINARYEN_CORES"), str(self._jobs))
            with ccache.sharing(self._memory.shared) as remote:
                if run_ninja(
                    self._workspace, arguments, environment | remote, self._on_done, self._on_failure
                ):
                    return
            if self._killed and last_chance:
                raise BuildError(
                    "compiler-killed",
                    f"The compiler was killed while making {self._killed.output_file}, even as the only job.",
                    "Give the build at least 3 GB of free memory. If the compiler crashed, try `--no-unity`. "
                    f"The full log is {self._workspace.log}",
                )
            if self._killed:
                self._jobs = max(1, self._jobs // 2)
                last_chance = self._jobs == 1
                self._reporter.note(f"A compiler was killed; carrying on with {self._jobs} at a time")

    def _on_done(self, output: str) -> None:
        self._done.add(output.replace("\\", "/"))
        if self._plain:
            count, total = len(self._done & self._plain), len(self._plain)
            self._reporter.progress(count, total, f"{count} of {total} files")
            return
        done = [batch for name, batch in self._batches.items() if name in self._done]
        files, all_files = (
            sum(len(batch.members) for batch in some) for some in (done, self._batches.values())
        )
        total = sum(map(weight, self._batches.values()))
        self._reporter.progress(sum(map(weight, done)), total, f"{files} of {all_files} files")

    def _on_failure(self, failure: Failure) -> None:
        self._done.discard(failure.output_file)
        if process.says_disk_full(failure.text):
            raise disk_full(self._workspace.root / failure.output_file)
        batch = self._batches.get(failure.output_file)
        if failure.killed:
            self._killed = failure
        elif batch and failure.in_source and not batch.plain:
            self._split(batch, failure)
        elif batch:
            raise self._error(source_of(batch), failure.text)
        elif units := self._supply(failure):
            self._reporter.note(f"{failure.output_file} needs {len(units)} more files")
            self._add(units)
        elif self._left_out and "undefined" in failure.text:
            self._reporter.note("The link lacks symbols; compiling the sources that are usually not needed")
            units, self._left_out = self._left_out, []
            self._add(units)
        elif not (failure.in_source and self._drop_header(failure)):
            raise self._error(failure.output_file, failure.text)

    def _supply(self, failure: Failure) -> list[Unit]:
        is_theirs = any(unit.target in failure.output_file for unit in self._suppliers.waiting)
        symbols = undefined_symbols(failure.text) if is_theirs else []
        return self._suppliers.take(symbols) if symbols else []

    def _split(self, batch: Batch, failure: Failure) -> None:
        blamed = blame(batch, failure.text)
        self._compile_alone(batch, blamed[0] if blamed else 0)
        self._memory.remember(batch, blamed)
        del self._batches[failure.output_file]
        self._schedule(split(batch, blamed))
        self._clashes += 1
        self._reporter.note(f"Splitting the batch {batch.name}: {first_error(failure.text).splitlines()[0]}")

    def _drop_header(self, failure: Failure) -> bool:
        """A fork's headers may not go together. If one is simply broken, its users will say so."""
        toolchain = self._workspace.toolchain
        users = [
            self._batches.pop(name)
            for name, batch in list(self._batches.items())
            if batch.header and header_file(batch.header, toolchain) == failure.output_file
        ]
        self._schedule(replace(user, header=None) for user in users)
        return bool(users)

    def _compile_alone(self, batch: Batch, position: int) -> None:
        """Tell a real error from a clash now, and not after splitting every batch down to single files."""
        member = batch.members[position]
        arguments = compile_arguments(Batch((member,)), self._workspace.toolchain)
        finished = process.run(
            [*arguments, "-fsyntax-only", member.unit.source],
            cwd=self._workspace.root,
            env=self._workspace.environment,
            log=self._workspace.log,
        )
        if not finished.ok and Failure(member.unit.source, finished.status, finished.output).in_source:
            raise self._error(member.unit.source, finished.output)

    def _error(self, name: str, output: str) -> BuildError:
        return BuildError(
            "compile-failed",
            f"Building {name} failed:\n{first_error(output)}",
            f"Mend it in the source or with a patch, then run the command again. Paths are below "
            f"{self._workspace.root}. The full log is {self._workspace.log}",
        )
