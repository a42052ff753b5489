"""Compile a configured tree: plan the batches, run them, and split those that clash."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ortbuild import process
from ortbuild.cache import Cache
from ortbuild.compile import ccache
from ortbuild.compile.batches import Batch, plan_batches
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
from ortbuild.compile.ninja import Failure, first_error, inputs_of, run_ninja
from ortbuild.compile.splits import Memory, blame, split
from ortbuild.compile.tuning import is_unused
from ortbuild.compile.units import Unit, read_units
from ortbuild.compile.workspace import SOURCES, Workspace
from ortbuild.errors import BuildError, disk_full
from ortbuild.report import Reporter


@dataclass(frozen=True)
class Statistics:
    files: int
    compiles: int
    cache_hits: int
    clashes: int
    """Batches that failed in this run and were split."""


def compile_targets(
    workspace: Workspace,
    targets: Sequence[str],
    cache: Cache,
    reporter: Reporter,
    *,
    unity: bool,
    jobs: int,
    context: str,
) -> Statistics:
    """`context` is as in `Memory`."""
    units = read_units(workspace.root, set(inputs_of(workspace, targets)))
    memory = Memory(cache, IncludeGraph(workspace.root, SOURCES), workspace.toolchain, context)
    run = _Run(workspace, memory, reporter, unity=unity, jobs=jobs)
    run.left_out = [unit for unit in units if unity and is_unused(unit)]
    run.add([unit for unit in units if not (unity and is_unused(unit))])
    run.until_built(targets, ccache.start(workspace, cache))
    batches = run.batches.values()
    headers = {batch.header for batch in batches if batch.header}
    files = sum(len(batch.members) for batch in batches)
    return Statistics(files, len(batches) + len(headers), ccache.hits(workspace), run.clashes)


class _Run:
    def __init__(
        self, workspace: Workspace, memory: Memory, reporter: Reporter, *, unity: bool, jobs: int
    ) -> None:
        self.batches: dict[str, Batch] = {}
        self.left_out: list[Unit] = []
        self.clashes = 0
        self._workspace = workspace
        self._memory = memory
        self._reporter = reporter
        self._unity = unity
        self._jobs = jobs
        self._done: set[str] = set()
        self._killed: Failure | None = None

    def add(self, units: Sequence[Unit]) -> None:
        self._schedule(plan_batches(units, self._memory.graph, unity=self._unity))

    def _schedule(self, batches: Iterable[Batch]) -> None:
        self.batches |= {object_of(batch): batch for batch in self._memory.apply(batches)}

    def until_built(self, targets: Sequence[str], environment: dict[str, str]) -> None:
        last_chance = False
        while True:
            self._killed = None
            write_graph(
                self._workspace.root, list(self.batches.values()), self.left_out, self._workspace.toolchain
            )
            arguments = ["-f", NINJA_FILE, "-j", str(self._jobs), *targets]
            if run_ninja(self._workspace, arguments, environment, self._on_done, self._on_failure):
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
        self._done.add(output)
        done = [batch for name, batch in self.batches.items() if name in self._done]
        files, all_files = (
            sum(len(batch.members) for batch in some) for some in (done, self.batches.values())
        )
        total = sum(map(weight, self.batches.values()))
        self._reporter.progress(sum(map(weight, done)), total, f"{files} of {all_files} files")

    def _on_failure(self, failure: Failure) -> None:
        self._done.discard(failure.output_file)
        if process.says_disk_full(failure.text):
            raise disk_full(self._workspace.root / failure.output_file)
        batch = self.batches.get(failure.output_file)
        if failure.killed:
            self._killed = failure
        elif batch and failure.in_source and not batch.plain:
            self._split(batch, failure)
        elif batch:
            raise self._error(source_of(batch), failure.text)
        elif self.left_out and "undefined" in failure.text:
            self._reporter.note("The link lacks symbols; compiling the sources that are usually not needed")
            units, self.left_out = self.left_out, []
            self.add(units)
        elif not (failure.in_source and self._drop_header(failure)):
            raise self._error(failure.output_file, failure.text)

    def _split(self, batch: Batch, failure: Failure) -> None:
        blamed = blame(batch, failure.text)
        self._compile_alone(batch, blamed[0] if blamed else 0)
        self._memory.remember(batch, blamed)
        del self.batches[failure.output_file]
        self._schedule(split(batch, blamed))
        self.clashes += 1
        self._reporter.note(f"Splitting the batch {batch.name}: {first_error(failure.text).splitlines()[0]}")

    def _drop_header(self, failure: Failure) -> bool:
        """A fork's headers may not go together. If one is simply broken, its users will say so."""
        toolchain = self._workspace.toolchain
        users = [
            self.batches.pop(name)
            for name, batch in list(self.batches.items())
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
