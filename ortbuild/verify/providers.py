"""Whether nodes really run on a provider, and whether a host that asks in vain can go on without it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import Check, ep_check, unverified, why_no_builtin_models
from ortbuild.recipe.tables import tables
from ortbuild.util.errors import some
from ortbuild.verify.cases import Sample
from ortbuild.verify.convolution import convolutional_case, transposing_case
from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import first_difference
from ortbuild.verify.values import COARSE, LibraryError, Placement, PlacingRunner, Refused, Tolerance

FALLBACK = "fallback"
_CAUSE = re.compile(r"with error: (.+)|(CUDA failure \d+: [^;]+)")
_OUR_FAULT = re.compile(r"undefined symbol|libonnxruntime\w*\.so: cannot open")


def check_placement(
    name: str,
    record: Record,
    runner: PlacingRunner,
    model: bytes | Path,
    sample: Sample,
    tolerance: Tolerance = Tolerance(),  # noqa: B008
) -> Check:
    """Whether the profile shows nodes on the runner's provider, and any expected answers come out."""
    provider = dict(zip(record.eps, record.providers, strict=True))[runner.provider]
    try:
        with runner.open(model, profile=True) as session:
            outputs = runner.run(session, sample.feeds)
            placement = runner.placement(session)
    except LibraryError as error:
        return Check(name, "failed", f"on {provider}: {error}")
    if sample.expected and (wrong := first_difference(session.outputs, outputs, sample.expected, tolerance)):
        return Check(name, "failed", f"{sample.name} on {provider}: {wrong}")
    if not placement.nodes[provider]:
        return Check(name, "failed", describe(placement, provider), reason="no-nodes")
    return Check(name, "passed", describe(placement, provider))


def describe(placement: Placement, provider: str) -> str:
    nodes = placement.nodes
    elsewhere = {name for other, names in placement.operators.items() if other != provider for name in names}
    return (
        f"{nodes[provider]} of {nodes.total()} nodes ran on {provider}"
        + f" (elsewhere: {some(sorted(elsewhere), 12)})" * bool(nodes[provider] and elsewhere)
        + f", with {placement.copies} copy nodes" * bool(placement.copies)
    )


def _case_for(record: Record) -> tuple[bytes, Sample]:
    return transposing_case() if "reduced" in record.features else convolutional_case()


def check_provider(record: Record, runner: Runner, ep: str) -> Check:
    """One that needs hardware or a vendor's library is unverified where it cannot start."""
    name, needs = ep_check(ep), record.user_needs.get(ep)
    if ep not in record.eps:
        return Check(name, "unverified", f"the build has no {ep} provider")
    if ep not in tables().eps:
        return Check(name, "unverified", "this ortbuild does not know how to ask for it")
    if (skip := why_no_builtin_models(record.features)) and not tables().eps[ep].reducible:
        return unverified([name], *skip)[0]
    model, sample = _case_for(record)
    with runner.on(ep):
        try:
            with runner.open(model):
                pass
        except LibraryError as error:
            is_excused = needs and isinstance(error, Refused) and not _OUR_FAULT.search(str(error))
            return (
                Check(name, "unverified", f"it does not start here: {_cause(error)}")
                if is_excused
                else Check(name, "failed", str(error))
            )
        check = check_placement(name, record, runner, model, sample, COARSE if needs else Tolerance())
    if needs and check.reason == "no-nodes":
        return replace(check, status="unverified", detail=f"{check.detail}. It needs: {'; '.join(needs)}")
    return check


def check_fallback(record: Record, top: Path, runner: Runner, asked: str) -> Check:
    """Ask for a provider that the build lacks, and for each with its library or its GPU taken away."""
    lacking = next(name for name in (asked, "qnn", "coreml", "xnnpack") if name not in record.eps)
    case = _case_for(record)
    said = [_falls_back(runner, case, lacking)]
    for ep, row in ((ep, tables().eps[ep]) for ep in record.eps if ep in tables().eps):
        files = [top / name for name in record.libraries if any(its.target in name for its in row.libraries)]
        if files:
            # A new process, as this one may have loaded the library already.
            with runner, _set_aside(files[0]):
                runner.stop()
                said.append(_falls_back(runner, case, ep, f" without {files[0].name}"))
        if row.memory:
            with runner.without_devices():
                said.append(_falls_back(runner, case, ep, " with no GPU", quoting=True))
    failures = [detail for ok, detail in said if not ok]
    return Check(
        FALLBACK, "failed" if failures else "passed", "; ".join(failures or (detail for _, detail in said))
    )


def _falls_back(
    runner: Runner, case: tuple[bytes, Sample], ep: str, circumstance: str = "", *, quoting: bool = False
) -> tuple[bool, str]:
    model, sample = case
    asking = f"asking for {ep}{circumstance}"
    try:
        with runner.on(ep), runner.open(model):
            return False, f"{asking} gives no error"
    except Refused as error:
        reason = f" ({_cause(error)})" * quoting
    except LibraryError as error:
        return False, f"{asking} should give an error, but {error}"
    try:
        with runner.on("cpu"), runner.open(model) as session:
            wrong = first_difference(
                session.outputs, runner.run(session, sample.feeds), sample.expected or [], Tolerance()
            )
    except LibraryError as error:
        wrong = str(error)
    if wrong:
        return False, f"after {asking}, on the CPU: {wrong}"
    return True, f"{asking} gives an error{reason}, and then the CPU gives the right answers"


def _cause(error: LibraryError) -> str:
    """Upstream puts files, lines and C++ signatures around it."""
    found = _CAUSE.search(str(error))
    return (found[1] or found[2]).strip() if found else str(error)


@contextmanager
def _set_aside(file: Path) -> Iterator[None]:
    aside = file.rename(file.with_name("set-aside"))
    try:
        yield
    finally:
        aside.rename(file)
