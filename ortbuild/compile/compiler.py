"""Compile a configured tree: plan the batches, run them, and split those that clash."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ortbuild.compile import ccache, nvcc
from ortbuild.compile.batches import Batch, plan_batches
from ortbuild.compile.commands import header_step, object_of, syntax_check_arguments
from ortbuild.compile.emcc import without_emcc
from ortbuild.compile.failures import Failure, RecurringFailure, first_error
from ortbuild.compile.graph import NINJA_FILE, weight, write_graph
from ortbuild.compile.includes import IncludeGraph
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.ninja import direct_inputs_of, inputs_of, run_ninja
from ortbuild.compile.optimization import with_goals
from ortbuild.compile.optional_sources import OptionalSources, undefined_symbols
from ortbuild.compile.outside import header_folders
from ortbuild.compile.profile import ProfileFlags
from ortbuild.compile.splits import ClashCache, blame, split
from ortbuild.compile.tuning import is_optional, is_unused, unmatched
from ortbuild.compile.units import Command, Unit, read_units
from ortbuild.compile.workspace import SOURCES, Workspace
from ortbuild.stores.shared import SharedCache
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, disk_full, summarize
from ortbuild.util.reporter import Reporter

_UNBATCHED_WEIGHT = 25


@dataclass(frozen=True)
class CompileOptions:
    unity: bool
    jobs: int
    context: str
    """See `ClashCache.context`."""
    reduced: bool = False
    shared_cache: SharedCache | None = None
    outside: Mapping[str, str] = field(default_factory=dict)
    """The digest of each input that the flags name outside the work folder, by path."""
    first: tuple[str, ...] = ()
    """Objects that have failed before. They come first, so that an error of their own is reported at once."""
    loop_options: tuple[str, ...] = ()
    profile: ProfileFlags = field(default_factory=ProfileFlags)


@dataclass(frozen=True)
class Statistics:
    files: int
    compiles: int
    cache_hits: int
    clashes: int
    """Batches that failed in this run and were split."""

    def __str__(self) -> str:
        return f"{self.files} files in {self.compiles} compiles, {self.cache_hits} cached"


def _amounts(batches: Collection[Batch], unbatched: Collection[str]) -> tuple[int, int]:
    """Their weight, and their number of source files."""
    files = sum(len(batch.members) for batch in batches) + len(unbatched)
    return sum(map(weight, batches)) + _UNBATCHED_WEIGHT * len(unbatched), files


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
        context = " ".join([options.context, *sorted(options.outside.values())])
        self._splits = ClashCache(cache, options.shared_cache, graph, workspace.toolchain, context)
        self._outside = options.outside
        self._reporter = reporter
        self._unity = options.unity
        self._jobs = options.jobs
        self._batches: dict[str, Batch] = {}
        self._clashes = 0
        self._done: set[str] = set()
        self._killed: Failure | None = None
        self._failed_once: set[str] = set()
        inputs = set(inputs_of(workspace, targets))
        is_msvc = workspace.toolchain.family == "msvc"
        units = () if workspace.is_plain else read_units(workspace.root, inputs, is_msvc=is_msvc)
        objects = {name for name in inputs if name.endswith((".o", ".obj"))}
        # CMake's own rules compile these.
        self._unbatched = objects - {unit.object for unit in units}
        if missing := unmatched((unit.target for unit in units), workspace.sources):
            reporter.note(
                f"Nothing in this source matches these of our tuning patterns: {summarize(missing, 8)}"
            )
        if workspace.toolchain.emscripten:
            units = without_emcc(units, workspace)
        units = with_goals(units, workspace.toolchain.family, options.loop_options)
        units = tuple(map(options.profile.added_to, units))
        self._unused = [unit for unit in units if options.unity and is_unused(unit)]
        self._optional = OptionalSources(filter(is_optional, units) if options.reduced else (), graph)
        self._nvcc_jobs = default_jobs(nvcc.BYTES_PER_JOB)
        skipped = {unit.object for unit in (*self._unused, *self._optional.remaining)}
        self._add([unit for unit in units if unit.object not in skipped])
        self._environment = ccache.start(workspace, cache)
        if first := [name for name in options.first if name in objects]:
            self._build(lambda: first)

    @property
    def statistics(self) -> Statistics:
        batches = self._batches.values()
        headers = {batch.header for batch in batches if batch.header}
        _, files = _amounts(batches, self._unbatched)
        compiles = len(batches) + len(headers) + len(self._unbatched)
        return Statistics(files, compiles, ccache.hits(self._workspace), self._clashes)

    def make(self, *targets: str) -> None:
        self._build(lambda: targets, stale=targets)

    def make_inputs_of(self, target: str) -> None:
        self._build(lambda: direct_inputs_of(self._workspace, target))

    def add_unused(self) -> None:
        """In batches of their own, so that the other objects stay those of a build without them."""
        units, self._unused = self._unused, []
        self._add(units)

    def _add(self, units: Sequence[Unit]) -> None:
        self._schedule(plan_batches(units, self._splits.graph, unity=self._unity))

    def _schedule(self, batches: Iterable[Batch]) -> None:
        self._batches |= {object_of(batch): batch for batch in self._splits.split_known_failures(batches)}

    def _build(self, targets: Callable[[], Sequence[str]], stale: Sequence[str] = ()) -> None:
        is_last_attempt = False
        while True:
            self._killed = None
            skipped = [*self._unused, *self._optional.remaining]
            batches = list(self._batches.values())
            write_graph(self._workspace, batches, skipped, self._nvcc_jobs, self._listings)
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
                    "Give the build at least 3 GB of free memory, or pass `--no-unity`, which needs less. "
                    f"The full log is {self._workspace.log}",
                )
            if self._killed:
                self._jobs = max(1, self._jobs // 2)
                is_last_attempt = self._jobs == 1
                self._reporter.note(f"A compiler was killed; carrying on with {self._jobs} at a time")

    def _listings(self, command: Command) -> list[str]:
        folders = header_folders(command, self._workspace) if self._outside else ()
        return [self._outside.get(folder, "") for folder in folders]

    def _on_done(self, output: str) -> None:
        self._done.add(output)
        done = [batch for name, batch in self._batches.items() if name in self._done]
        work, files = _amounts(done, self._done & self._unbatched)
        all_work, all_files = _amounts(self._batches.values(), self._unbatched)
        self._reporter.progress(work, all_work, f"{files} of {all_files} files")

    def _on_failure(self, failure: Failure) -> None:
        output = failure.output_file
        self._done.discard(output)
        if process.says_disk_full(failure.text):
            raise disk_full(self._workspace.root / output)
        batch = self._batches.get(output)
        if failure.killed:
            self._killed = failure
        elif failure.in_machine:
            raise self._error(output, failure)
        elif not (failure.in_source or failure.in_symbols or output in self._failed_once):
            self._failed_once.add(output)  # Only a second run shows whether it follows from the inputs.
        elif batch and not batch.is_standalone:
            self._split(batch, failure)
        elif batch:
            raise self._compile_error(batch, 0, failure)
        elif units := self._take_optional_sources(failure):
            self._reporter.note(f"{output} needs {len(units)} more files")
            self._add(units)
        elif self._unused and failure.lacks_symbols:
            self._reporter.note("The link has undefined symbols; compiling the usually unused sources")
            self.add_unused()
        elif not self._drop_header(failure):
            objects = (output,) if output in self._unbatched else ()
            raise self._error(output, failure, lambda: self._makes(output), objects)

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
        # The compiler's own words are in the log. Here they would look like a failed build.
        self._reporter.note(f"Splitting the batch {batch.name}, as its files clash")

    def _drop_header(self, failure: Failure) -> bool:
        """Stop using a header that fails to precompile. If it has a real error, its batches then show it."""
        toolchain = self._workspace.toolchain
        users = [
            self._batches.pop(name)
            for name, batch in list(self._batches.items())
            if batch.header and header_step(batch.header, toolchain).output == failure.output_file
        ]
        self._schedule(replace(user, header=None) for user in users)
        return bool(users)

    def _check_alone(self, batch: Batch, position: int) -> None:
        """Report a real error before every batch has been split for it."""
        if (failure := self._compile_alone(batch, position)) and failure.in_source:
            raise self._compile_error(batch, position, failure)

    def _compile_alone(self, batch: Batch, position: int) -> Failure | None:
        member = batch.members[position]
        finished = process.run(
            syntax_check_arguments(Batch((member,)), self._workspace.toolchain),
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
        if failure and failure.in_machine:
            raise self._error(failure.output_file, failure)
        return not failure

    def _compile_error(self, batch: Batch, position: int, failure: Failure) -> BuildError:
        unit = batch.members[position].unit
        return self._error(
            unit.source, failure, lambda: self._passes(self._compile_alone(batch, position)), (unit.object,)
        )

    def _error(
        self,
        name: str,
        failure: Failure,
        compiles_now: Callable[[], bool] | None = None,
        objects: tuple[str, ...] = (),
    ) -> BuildError:
        log = f"The full log is {self._workspace.log}"
        if failure.hit_file_size_limit:
            message = f"Building {name} went over the limit on the size of a file."
            return BuildError("file-size-limit", message, f"Raise it, as with `ulimit -f unlimited`. {log}")
        message = f"Building {name} failed:\n{first_error(failure.text)}"
        if failure.in_machine:
            return BuildError("compile-failed", message, f"Fix that on this machine, and run it again. {log}")
        advice = "Fix it in the source or with a patch, then run the command again."
        error = RecurringFailure(
            "compile-failed", message, f"{advice} Paths are below {self._workspace.root}. {log}"
        )
        error.compiles_now = compiles_now if failure.in_source else None
        error.objects, error.in_symbols = objects, failure.in_symbols
        return error
