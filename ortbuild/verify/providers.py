"""Whether nodes really run on a provider, and whether an application can fall back to the CPU without it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import Check, ep_check, unverified, why_no_builtin_models, worst_status
from ortbuild.recipe.tables import EpRow, ep_rows
from ortbuild.util.errors import summarize
from ortbuild.util.files import rename
from ortbuild.verify.cases import Sample
from ortbuild.verify.convolution import convolutional_case, transposing_case
from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import first_difference
from ortbuild.verify.values import (
    COARSE,
    LibraryError,
    NotRegistered,
    Placement,
    ProfilingRunner,
    Refused,
    Tolerance,
)

FALLBACK = "fallback"
_CAUSE = re.compile(r"with error: (.+)|(CUDA failure \d+: [^;]+)")
_LINK_ERROR = re.compile(r"undefined symbol|libonnxruntime\w*\.so: cannot open")
_EXCUSED = {
    "nothing": (),
    "registration": ("registration",),
    "session": ("registration", "session"),
    "placement": ("registration", "session", "placement"),
}


def check_placement(
    name: str,
    record: Record,
    runner: ProfilingRunner,
    model: bytes | Path,
    sample: Sample,
    tolerance: Tolerance = Tolerance(),  # noqa: B008
) -> Check:
    """Whether the profile shows nodes on the runner's provider, and the outputs are the expected ones."""
    provider = dict(zip(record.eps, record.providers, strict=True))[runner.provider]
    try:
        with runner.open(model, profile=True) as session:
            outputs = runner.run(session, sample.feeds)
            placement = runner.placement(session)
    except LibraryError as error:
        return Check(name, "failed", f"on {provider}: {error}")
    if sample.expected and (
        mismatch := first_difference(session.outputs, outputs, sample.expected, tolerance)
    ):
        return Check(name, "failed", f"{sample.name} on {provider}: {mismatch}")
    if not placement.nodes[provider]:
        return Check(name, "failed", _describe_placement(placement, provider), reason="no-nodes")
    device = runner.describe_device() if isinstance(runner, Runner) else None
    return Check(
        name, "passed", _describe_placement(placement, provider) + (f", on {device}" if device else "")
    )


def _describe_placement(placement: Placement, provider: str) -> str:
    nodes = placement.nodes
    elsewhere = {name for other, names in placement.operators.items() if other != provider for name in names}
    detail = f"{nodes[provider]} of {nodes.total()} nodes ran on {provider}"
    if nodes[provider] and elsewhere:
        detail += f" (elsewhere: {summarize(sorted(elsewhere), 12)})"
    return f"{detail}, with {placement.copies} copy nodes" if placement.copies else detail


def _case_for(record: Record) -> tuple[bytes, Sample]:
    return transposing_case() if "reduced" in record.features else convolutional_case()


def check_provider(record: Record, runner: Runner, ep: str) -> Check:
    """On that provider a convolutional model gives numpy's answers, and the profile shows nodes there. A
    failure is unverified only if missing hardware or a vendor's library can explain it. GPUs multiply in
    fewer bits, so a value may be off by 0.5% of its tensor's largest. CoreML must pass in both of its
    formats. In a reduced build, a provider other than CUDA only opens a session.
    """
    name = ep_check(ep)
    if ep not in record.eps:
        return Check(name, "unverified", f"the build has no {ep} provider")
    row = ep_rows(record.own_rows).get(ep)
    if not row or (ep != "cpu" and not row.append and not record.is_plugin):
        return Check(name, "unverified", "this ortbuild does not know how to ask for it")
    results = []
    # Provider options take the place of flags.
    modes = {} if runner.options.options_for(ep) else row.append_flags
    for mode, flags in (modes or {"": 0}).items():
        with runner.using(ep), runner.with_flags(flags):
            check = _check_mode(record, runner, row)
        results.append(replace(check, detail=f"{mode}: {check.detail}") if mode else check)
    worst = next(check for check in results if check.status == worst_status(results))
    return replace(worst, detail="; ".join(check.detail for check in results))


def _check_mode(record: Record, runner: Runner, row: EpRow) -> Check:
    name, needs = ep_check(runner.provider), record.user_needs.get(runner.provider)
    excused = _EXCUSED[row.unmet_needs_stop] if needs else ()
    if record.is_plugin:
        # One that needs no device must run here, unless a device is asked for.
        excused = _EXCUSED["session"] if record.devices or runner.options.device else ()
    model, sample = _case_for(record)
    try:
        with runner.open(model):
            pass
    except LibraryError as error:
        step = "registration" if isinstance(error, NotRegistered) else "session"
        if step in excused and isinstance(error, Refused) and not _LINK_ERROR.search(str(error)):
            return Check(name, "unverified", f"it does not start here: {_cause(error)}")
        return Check(name, "failed", str(error))
    if (skip := why_no_builtin_models(record.features)) and not row.reducible:
        return unverified([name], *skip)[0]
    check = check_placement(name, record, runner, model, sample, COARSE if needs else Tolerance())
    if needs and "placement" in excused and check.reason == "no-nodes":
        return replace(check, status="unverified", detail=f"{check.detail}. It needs: {'; '.join(needs)}")
    return check


def check_fallback(record: Record, top: Path, runner: Runner, requested: str) -> Check:
    """Asking for a provider that is not in the build, or whose library or GPU is taken away, gives an error.
    The same process then gives the right answers on the CPU.
    """
    absent = next(name for name in (requested, "qnn", "coreml", "xnnpack") if name not in record.eps)
    case = _case_for(record)
    results = [_falls_back(runner, case, absent)]
    rows = ep_rows(record.own_rows)
    for ep, row in ((ep, rows[ep]) for ep in record.eps if ep in rows and rows[ep].append):
        files = [top / name for name in record.libraries if any(lib.target in name for lib in row.libraries)]
        if files:
            # A new process, as this one may have loaded the library already.
            with runner, _hidden(files[0]):
                runner.stop()
                results.append(_falls_back(runner, case, ep, f" without {files[0].name}"))
        if row.memory:
            with runner.without_devices():
                results.append(_falls_back(runner, case, ep, " with no GPU", quote_error=True))
    return _fallback_result(results)


def check_plugin_fallback(record: Record, top: Path, runner: Runner) -> Check:
    """Register the plugin while its library is missing."""
    library = top / record.library
    with runner, _hidden(library):
        runner.stop()
        return _fallback_result(
            [_falls_back(runner, _case_for(record), record.eps[0], f" without {library.name}")]
        )


def _fallback_result(results: list[tuple[bool, str]]) -> Check:
    if failures := [detail for ok, detail in results if not ok]:
        return Check(FALLBACK, "failed", "; ".join(failures))
    return Check(FALLBACK, "passed", "; ".join(detail for _, detail in results))


def _falls_back(
    runner: Runner, case: tuple[bytes, Sample], ep: str, condition: str = "", *, quote_error: bool = False
) -> tuple[bool, str]:
    model, sample = case
    request = f"asking for {ep}{condition}"
    try:
        with runner.using(ep), runner.open(model):
            return False, f"{request} gives no error"
    except Refused as error:
        reason = f" ({_cause(error)})" if quote_error else ""
    except LibraryError as error:
        return False, f"{request} should give an error, but {error}"
    try:
        with runner.using("cpu"), runner.open(model) as session:
            outputs = runner.run(session, sample.feeds)
            mismatch = first_difference(session.outputs, outputs, sample.expected or [], Tolerance())
    except LibraryError as error:
        mismatch = str(error)
    if mismatch:
        return False, f"after {request}, on the CPU: {mismatch}"
    return True, f"{request} gives an error{reason}, and then the CPU gives the right answers"


def _cause(error: LibraryError) -> str:
    """The message without the files, lines and C++ signatures that upstream puts around it."""
    found = _CAUSE.search(str(error))
    return (found[1] or found[2]).strip() if found else str(error)


@contextmanager
def _hidden(file: Path) -> Iterator[None]:
    moved = rename(file, file.with_name("set-aside"))
    try:
        yield
    finally:
        rename(moved, file)
