"""Compile a configured tree: plan the batches, run them, and split those that clash."""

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
from ortbuild.compile.tuning import is_optional, is_unused, unmatched
from ortbuild.compile.units import Unit, read_units
from ortbuild.compile.workspace import SOURCES, Workspace, supports_batches
from ortbuild.stores.shared import SharedCache
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, disk_full, summarize
from ortbuild.util.reporter import Reporter


@dataclass(frozen=True)
class CompileOptions:
    unity: bool
    jobs: int
    context: str
    """See `ClashCache.context`."""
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


class RecurringFailure(BuildError):
    """A failure that follows from the sources, and so would happen on any machine."""

    compiles_now: Callable[[], bool] | None = None
    """For one file's failure: try that file again, in the tree as it is by then."""


def _count_files(batches: Iterable[Batch]) -> int:
    return sum(len(batch.members) for batch in batches)


class Compilation:
    def __init__(
        self,
        workspace: Workspace,
        targets: Sequence[str],
        cache: Cache,
        reporter: Reporter,
        options: CompileOptions,
    ) -> None:
        """Plan the batches for everything that `targets` depend on."""
        graph = IncludeGraph(workspace.root, SOURCES)
        self._workspace = workspace
        self._splits = ClashCache(cache, options.shared_cache, graph, workspace.toolchain, options.context)
        self._reporter = reporter
        self._unity = options.unity
        self._jobs = options.jobs
        self._batches: dict[str, Batch] = {}
        self._clashes = 0
        self._done: set[str] = set()
        self._killed: Failure | None = None
        inputs = set(inputs_of(workspace, targets))
        batched = supports_batches(workspace.toolchain, workspace.host)
        # Otherwise CMake's own rules compile each file.
        self._unbatched = set() if batched else {name for name in inputs if name.endswith((".o", ".obj"))}
        units = read_units(workspace.root, inputs) if batched else ()
        if missing := unmatched((unit.target for unit in units), workspace.sources):
            reporter.note(
                f"Nothing in this source matches these of our tuning patterns: {summarize(missing, 8)}"
            )
        if workspace.toolchain.emscripten:
            units = without_emcc(units, workspace)
        self._unused = [unit for unit in units if options.unity and is_unused(unit)]
        self._optional = OptionalSources(filter(is_optional, units) if options.reduced else (), graph)
        self._nvcc_jobs = default_jobs(nvcc.BYTES_PER_JOB)
        skipped = {unit.object for unit in (*self._unused, *self._optional.remaining)}
        self._add([unit for unit in units if unit.object not in skipped])
        self._environment = ccache.start(workspace, cache) if batched else {}

    @property
    def statistics(self) -> Statistics:
        batches = self._batches.values()
        headers = {batch.header for batch in batches if batch.header}
        files = _count_files(batches)
        compiles = len(batches) + len(headers) + len(self._unbatched)
        return Statistics(files + len(self._unbatched), compiles, ccache.hits(self._workspace), self._clashes)

    def make(self, *targets: str) -> None:
        self._build(lambda: targets, stale=targets)

    def make_inputs_of(self, target: str) -> None:
        self._build(lambda: direct_inputs_of(self._workspace, target))

    def _add(self, units: Sequence[Unit]) -> None:
        self._schedule(plan_batches(units, self._splits.graph, unity=self._unity))

    def _schedule(self, batches: Iterable[Batch]) -> None:
        self._batches |= {object_of(batch): batch for batch in self._splits.split_known_failures(batches)}

    def _build(self, targets: Callable[[], Sequence[str]], stale: Sequence[str] = ()) -> None:
        is_last_attempt = False
        while True:
            self._killed = None
            skipped = [*self._unused, *self._optional.remaining]
            write_graph(self._workspace, list(self._batches.values()), skipped, self._nvcc_jobs)
            # The step that bundles a wasm library names no inputs, so Ninja would keep an old one.
            for name in stale:
                (self._workspace.root / name).unlink(missing_ok=True)
            arguments = ["-f", NINJA_FILE, "-j", str(self._jobs), *targets()]
            environment = self._environment | dict.fromkeys(("EMCC_CORES", "BINARYEN_CORES"), str(self._jobs))
            with ccache.remote_storage(self._splits.shared) as remote:
                environment |= remote
                if run_ninja(self._workspace, arguments, environment, self._on_done, self._on_failure):
                    return
            if self._killed and is_last_attempt:
                raise BuildError(
                    "compiler-killed",
                    f"The compiler was killed while making {self._killed.output_file}, even as the only job.",
                    "Give the build at least 3 GB of free memory. If the compiler crashed, try `--no-unity`. "
                    f"The full log is {self._workspace.log}",
                )
            if self._killed:
                self._jobs = max(1, self._jobs // 2)
                is_last_attempt = self._jobs == 1
                self._reporter.note(f"A compiler was killed; carrying on with {self._jobs} at a time")

    def _on_done(self, output: str) -> None:
        self._done.add(output.replace("\\", "/"))
        if self._unbatched:
            count, total = len(self._done & self._unbatched), len(self._unbatched)
            self._reporter.progress(count, total, f"{count} of {total} files")
            return
        done = [batch for name, batch in self._batches.items() if name in self._done]
        files, all_files = _count_files(done), _count_files(self._batches.values())
        total = sum(map(weight, self._batches.values()))
        self._reporter.progress(sum(map(weight, done)), total, f"{files} of {all_files} files")

    def _on_failure(self, failure: Failure) -> None:
        self._done.discard(failure.output_file)
        if process.says_disk_full(failure.text):
            raise disk_full(self._workspace.root / failure.output_file)
        batch = self._batches.get(failure.output_file)
        if failure.killed:
            self._killed = failure
        elif batch and failure.in_source and not batch.is_standalone:
            self._split(batch, failure)
        elif batch:
            raise self._error(source_of(batch), failure, lambda: self._passes(self._compile_alone(batch, 0)))
        elif units := self._take_optional_sources(failure):
            self._reporter.note(f"{failure.output_file} needs {len(units)} more files")
            self._add(units)
        elif self._unused and "undefined" in failure.text:
            self._reporter.note("The link has undefined symbols; compiling the usually unused sources")
            units, self._unused = self._unused, []
            self._add(units)
        elif not (failure.in_source and self._drop_header(failure)):
            raise self._error(failure.output_file, failure, lambda: self._makes(failure.output_file))

    def _take_optional_sources(self, failure: Failure) -> list[Unit]:
        has_optional_sources = any(unit.target in failure.output_file for unit in self._optional.remaining)
        symbols = undefined_symbols(failure.text) if has_optional_sources else []
        return self._optional.take(symbols) if symbols else []

    def _split(self, batch: Batch, failure: Failure) -> None:
        blamed = blame(batch, failure.text)
        self._check_alone(batch, blamed[0] if blamed else 0)
        self._splits.store(batch, blamed)
        del self._batches[failure.output_file]
        self._schedule(split(batch, blamed))
        self._clashes += 1
        self._reporter.note(f"Splitting the batch {batch.name}: {first_error(failure.text).splitlines()[0]}")

    def _drop_header(self, failure: Failure) -> bool:
        """Stop using a header that fails to precompile. If it has a real error, its batches then show it."""
        toolchain = self._workspace.toolchain
        users = [
            self._batches.pop(name)
            for name, batch in list(self._batches.items())
            if batch.header and header_file(batch.header, toolchain) == failure.output_file
        ]
        self._schedule(replace(user, header=None) for user in users)
        return bool(users)

    def _check_alone(self, batch: Batch, position: int) -> None:
        """Report a real error before every batch has been split for it."""
        if (failure := self._compile_alone(batch, position)) and failure.in_source:
            raise self._error(
                failure.output_file, failure, lambda: self._passes(self._compile_alone(batch, position))
            )

    def _compile_alone(self, batch: Batch, position: int) -> Failure | None:
        member = batch.members[position]
        arguments = compile_arguments(Batch((member,)), self._workspace.toolchain)
        finished = process.run(
            [*arguments, "-fsyntax-only", member.unit.source],
            cwd=self._workspace.root,
            env=self._workspace.environment,
            log=self._workspace.log,
        )
        return None if finished.ok else Failure(member.unit.source, finished.status, finished.output)

    def _makes(self, target: str) -> bool:
        arguments = ["-f", NINJA_FILE, "-j", str(self._jobs), target]
        failures: list[Failure] = []
        run_ninja(self._workspace, arguments, self._environment, lambda _: None, failures.append)
        return all(list(map(self._passes, failures)))

    def _passes(self, failure: Failure | None) -> bool:
        """A compiler that is killed says nothing of the sources, so that ends the build."""
        if failure and not failure.in_source:
            raise self._error(failure.output_file, failure)
        return not failure

    def _error(
        self, name: str, failure: Failure, compiles_now: Callable[[], bool] | None = None
    ) -> BuildError:
        error = (RecurringFailure if failure.in_source or failure.in_symbols else BuildError)(
            "compile-failed",
            f"Building {name} failed:\n{first_error(failure.text)}",
            f"Fix it in the source or with a patch, then run the command again. Paths are below "
            f"{self._workspace.root}. The full log is {self._workspace.log}",
        )
        if isinstance(error, RecurringFailure) and failure.in_source:
            error.compiles_now = compiles_now
        return error
