"""Time one model on several builds, in each engine and on each provider that applies to them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ortbuild.archive.read import is_archive, read_record
from ortbuild.archive.record import Record
from ortbuild.model.read import read_model
from ortbuild.recipe.names import advice, canonical, providers_on
from ortbuild.recipe.tables import ep_rows
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.bench import Candidate, Timing, profile, time_candidates
from ortbuild.verify.launch import is_glue, open_runner
from ortbuild.verify.options import BROWSERS, RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LibraryError, ModelRunner, Placement, Session, Value

_ENGINES = ("node", *BROWSERS)


@dataclass(frozen=True)
class BenchOptions:
    """As the flags of `ortbuild bench`."""

    engines: Sequence[str] = ()
    eps: Sequence[str] = ()
    dimensions: Mapping[str, int] = field(default_factory=dict)
    batches: Sequence[int] = ()
    seconds: int = 10
    run: RunOptions = field(default_factory=lambda: RunOptions(threads=1))


class BenchResult(NamedTuple):
    batch: int | None
    timing: Timing
    placement: Placement | None
    """None on the CPU provider."""
    operators_ms: Mapping[str, float] | None
    """None if there is nothing to compare with."""
    device: str | None
    """Where a plugin computes."""


@dataclass(frozen=True)
class BenchReport:
    model: Path
    threads: int
    results: list[BenchResult]

    @property
    def document(self) -> dict[str, object]:
        results = [
            asdict(timing)
            | {
                "batch": batch,
                "placement": placed and placed.operators,
                "copy_nodes": placed and placed.copies,
                "operators_ms": operators_ms,
                "device": device,
            }
            for batch, timing, placed, operators_ms, device in self.results
        ]
        return {"model": str(self.model), "threads": self.threads, "results": results}


def bench(
    files: Sequence[Path], model: Path, options: BenchOptions, cache: Cache, reporter: Reporter
) -> BenchReport:
    from ortbuild.verify.models import first_sample  # It imports onnx.

    read_model(model)
    runs, threads, results = list(_runs(files, options)), options.run.threads, []
    with (
        cache.scratch(f"bench-{os.getpid()}", reporter) as scratch,
        reporter.step(f"Time {model}"),
        ExitStack() as stack,
    ):
        runners = [
            stack.enter_context(open_runner(file, scratch / str(index), run, cache))
            for index, (_, file, run) in enumerate(runs)
        ]
        devices = [_device_of(name, runner) for (name, _, _), runner in zip(runs, runners, strict=True)]
        candidates = [
            Candidate(f"{name} on {device}" if device else name, runner, model)
            for (name, _, _), runner, device in zip(runs, runners, devices, strict=True)
        ]
        for batch in dict.fromkeys(options.batches) or [None]:

            def inputs(session: Session, batch: int | None = batch) -> Mapping[str, Value]:
                return first_sample(model, session, options.dimensions, batch).feeds

            timings = time_candidates(candidates, inputs, reporter, seconds=options.seconds, threads=threads)
            for candidate, (_, _, run), timing, device in zip(
                candidates, runs, timings, devices, strict=True
            ):
                placed = profile(candidate, inputs) if run.ep != "cpu" or len(runs) > 1 else None
                operators_ms = placed.milliseconds if placed and len(runs) > 1 else None
                placed = placed if run.ep != "cpu" else None
                results.append(BenchResult(batch, timing, placed, operators_ms, device))
    return BenchReport(model, threads, results)


def _device_of(name: str, runner: ModelRunner) -> str | None:
    try:
        return runner.describe_device() if isinstance(runner, Runner) else None
    except LibraryError as error:
        raise InputError("unusable-library", f"Cannot run {name}: {error}.", "Leave it out.") from error


def _runs(files: Sequence[Path], options: BenchOptions) -> Iterator[tuple[str, Path, RunOptions]]:
    """Each file with each engine and provider that applies to it, and a name for that."""
    engines = list(dict.fromkeys(name.lower() for name in options.engines))
    if unknown := [name for name in engines if name not in _ENGINES]:
        raise InputError(
            "usage", f"There is no engine {unknown[0]!r}.", advice(unknown[0], {n: n for n in _ENGINES})
        )
    records = [read_record(file) if is_archive(file) else None for file in files]
    # A recipe's own provider has a row only in the archives that have it.
    own = {"eps": {k: v for each in records if each for k, v in each.own_rows.get("eps", {}).items()}}

    def offered(record: Record | None, ep: str) -> list[str]:
        names = providers_on(record.platform, ep, own) if record else ()
        return [name for name in names if record and name in record.eps][:1]

    for ep in options.eps:
        if canonical("ep", ep, own) != "cpu" and not any(offered(record, ep) for record in records):
            raise InputError("usage", f"No archive here has {ep}.", f"Leave out --ep {ep}.")
    pairs = list(zip(files, records, strict=True))
    runtimes = [
        file for file, each in pairs if not (is_glue(file) or (each and (each.wasm or each.is_plugin)))
    ]
    for file, record in pairs:
        name = f"{record.variant}-{record.id[:6]}" if record else str(file)
        if record and record.is_plugin:
            if not runtimes:
                raise InputError("usage", f"{file} is a plugin.", "Name a runtime before it.")
            yield name, file, replace(options.run, ep=record.eps[0], runtime=runtimes[0])
            continue
        requested = (each for ep in options.eps for each in offered(record, ep))
        suffixes = {"cpu": ""} | {ep: f" on {ep}" for ep in requested if ep != "cpu"}
        if not (is_glue(file) or (record and record.wasm)):
            for ep, suffix in suffixes.items():
                yield name + suffix, file, replace(options.run, ep=ep)
                if ep_rows(record.own_rows if record else {})[ep].memory:
                    yield f"{name}{suffix}, bound", file, replace(options.run, ep=ep, bound=True)
            continue
        package = None if record and not record.glue else options.run.web_package
        for engine in engines or ["node"]:
            run = replace(options.run, browser=None if engine == "node" else engine, web_package=package)
            for ep, suffix in suffixes.items():
                yield f"{name} in {engine}{suffix}", file, replace(run, ep=ep)
