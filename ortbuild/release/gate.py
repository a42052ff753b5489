"""Whether the receipts of an archive allow it to be published."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ortbuild.checks.receipt import SUFFIX, parse_receipt
from ortbuild.checks.result import Check, why_no_builtin_models
from ortbuild.release.model import Entry
from ortbuild.util.errors import Problem

NO_RECEIPT = "receipt"


def gather_receipts(places: Iterable[Path]) -> dict[str, list[Check]]:
    """By sha256, the checks of every receipt among these files and folders."""
    found: dict[str, list[Check]] = defaultdict(list)
    for file in {
        file.resolve() for at in places for file in (at.glob(f"*{SUFFIX}") if at.is_dir() else [at])
    }:
        if receipt := parse_receipt(file):
            found[receipt.sha256] += receipt.checks
    return found


def obstacles(
    entry: Entry, receipts: Mapping[str, Sequence[Check]], allowed: Collection[str]
) -> Iterator[Problem]:
    """A failure on any machine blocks. An unverified check needs a machine on which it passed."""
    checks = sorted(
        receipts.get(entry.sha256, ()), key=lambda check: (check.name, check.status, check.detail)
    )
    advice = "Run `ortbuild verify --receipt` on a machine that can, and pass that file to --receipts"
    if not checks and NO_RECEIPT not in allowed:
        yield Problem(
            "check-unverified", f"{entry.label} has no receipt.", f"{advice}. Or pass `--allow {NO_RECEIPT}`."
        )
    passed = {_name(check) for check in checks if check.status == "passed"}
    blocking = {
        (_name(check), check.status): check
        for check in checks
        if check.status == "failed" or (_name(check) not in passed and _applies(check, entry, passed))
    }
    for (name, status), check in blocking.items():
        if not {name.lower(), name.partition(":")[0]} & set(allowed):
            verb, cure = ("failed", "Mend the cause") if status == "failed" else ("is unverified", advice)
            message = f"The check {name} of {entry.label} {verb}: {check.detail}"
            yield Problem(f"check-{status}", message, f"{cure}. Or pass `--allow {name}`.")


def _name(check: Check) -> str:
    """A model's check is named by its path, which differs between machines."""
    return re.sub(r"^model:.*[/\\]", "model:", check.name)


def _applies(check: Check, entry: Entry, passed: Collection[str]) -> bool:
    """No machine could pass the rest."""
    kind, _, subject = check.name.partition(":")
    if kind == "ep" and subject not in entry.eps:
        return False
    has_run = any(name.startswith("model:") for name in passed)
    skip = why_no_builtin_models(entry.features)
    return not (has_run and skip and check.reason == skip.reason)
