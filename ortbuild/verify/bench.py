"""Time several builds on one model.

A round is one run of each, in rotating order, so that other load on the machine meets all alike. Several
sets of processes take turns, since where a process's memory happens to lie can shift it for its whole life.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ortbuild.util.errors import CheckFailed
from ortbuild.util.reporter import Reporter
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import (
    LibraryError,
    ModelRunner,
    Placement,
    PlacingRunner,
    Session,
    UnsupportedValue,
    Value,
)

_FEWEST_ROUNDS = 3
_FIRST_RUNS = 3
# An engine starts on quickly made code, and replaces what turns out to be hot.
_ENGINE_WARM_UP_SECONDS = 1.5


@dataclass(frozen=True)
class Candidate:
    name: str
    runner: ModelRunner
    model: Path


@dataclass(frozen=True)
class Timing:
    name: str
    session_ms: float
    first_run_ms: float
    median_ms: float
    quartiles_ms: tuple[float, float]
    ratio: float
    """The median over rounds of its time against the first contender's, so below 1 is faster."""
    ratio_quartiles: tuple[float, float]
    rounds: int


@dataclass
class _Seconds:
    sessions: list[float] = field(default_factory=list)
    first_runs: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)


def time_candidates(
    contenders: Sequence[Candidate],
    inputs: Callable[[Session], Mapping[str, Value]],
    reporter: Reporter,
    *,
    seconds: float,
    threads: int,
    sets: int = 4,
) -> list[Timing]:
    """`inputs` gives the feeds for a session. `seconds` is for all rounds together."""
    # CPU time stands still while another program has the core, but only a native process can tell it.
    # Another provider may work on threads of its own, or on a GPU.
    cpu = threads == 1 and all(
        isinstance(c.runner, Runner) and c.runner.provider == "cpu" for c in contenders
    )
    taken = [_Seconds() for _ in contenders]
    for done in range(sets):
        reporter.progress(done, sets)
        with ExitStack() as stack:
            timers = [
                stack.enter_context(_warmed(each, inputs, its, cpu))
                for each, its in zip(contenders, taken, strict=True)
            ]
            rounds, deadline = 0, time.monotonic() + seconds / sets
            while rounds < _FEWEST_ROUNDS or time.monotonic() < deadline:
                for turn in range(len(timers)):
                    index = (rounds + turn) % len(timers)
                    taken[index].runs.append(timers[index]())
                rounds += 1
    return [_summary(each.name, its, taken[0]) for each, its in zip(contenders, taken, strict=True)]


def place(contender: Candidate, inputs: Callable[[Session], Mapping[str, Value]]) -> Placement | None:
    """In a session of its own, as a profile slows every run."""
    runner = contender.runner
    if not isinstance(runner, PlacingRunner) or runner.provider == "cpu":
        return None
    with _blaming(contender), runner, runner.open(contender.model, profile=True) as session:
        runner.run(session, inputs(session))
        return runner.placement(session)


@contextmanager
def _warmed(
    contender: Candidate, inputs: Callable[[Session], Mapping[str, Value]], taken: _Seconds, cpu: bool
) -> Iterator[Callable[[], float]]:
    """A fresh process with the model open. Yields what times one run."""
    with contender.runner as runner, ExitStack() as stack:
        with _blaming(contender):
            runner.load()
            started = time.perf_counter()
            session = stack.enter_context(runner.open(contender.model))
            taken.sessions.append(time.perf_counter() - started)
            feeds = inputs(session)

        def timer() -> float:
            with _blaming(contender):
                return runner.time(session, feeds, cpu=cpu)

        runs = [timer() for _ in range(_FIRST_RUNS)]
        taken.first_runs.append(runs[0])
        deadline = time.monotonic() + _ENGINE_WARM_UP_SECONDS - sum(runs)
        while not isinstance(runner, Runner) and time.monotonic() < deadline:
            timer()
        yield timer


@contextmanager
def _blaming(contender: Candidate) -> Iterator[None]:
    try:
        yield
    except (LibraryError, UnsupportedValue) as error:
        raise CheckFailed(
            "model-failed",
            f"{contender.name} cannot run {contender.model}: {error}",
            "Leave out that build, or give the model inputs that suit it.",
        ) from error


def _summary(name: str, taken: _Seconds, first: _Seconds) -> Timing:
    # A page's clock moves in steps, and can show no time at all for a tiny model.
    ratios = [max(its, 1e-6) / max(other, 1e-6) for its, other in zip(taken.runs, first.runs, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    session, first_run, run = (
        1000 * statistics.median(s) for s in (taken.sessions, taken.first_runs, taken.runs)
    )
    fast, _, slow = (1000 * each for each in statistics.quantiles(taken.runs, n=4))
    return Timing(name, session, first_run, run, (fast, slow), middle, (low, high), len(ratios))
