"""Each variant's size beside that in the last release."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbuild.checks.result import Check
from ortbuild.pipeline.ci.artifacts import Artifacts
from ortbuild.pipeline.ci.jobs import Job
from ortbuild.release.file import MANIFEST_LIMIT, locate, parse_manifest
from ortbuild.release.model import Entry
from ortbuild.size.budget import check_budget
from ortbuild.size.report import SizeChange, SizeReport, compare, measure
from ortbuild.stores.locations import open_store
from ortbuild.stores.store import Stored
from ortbuild.util.download import download, web_transfer
from ortbuild.util.urls import is_web, redact


@dataclass(frozen=True)
class Growth:
    name: str
    report: SizeReport
    earlier: SizeReport | None
    change: SizeChange | None
    budgets: tuple[Check, ...]


def _read_released(location: str) -> Stored | None:
    """As a client would, with no token."""
    address, mark, query = (
        location.partition("#")[0].partition("?") if is_web(location) else (location, "", "")
    )
    folder, name = os.path.split(address)
    return open_store((folder or ".") + mark + query, token_variable=None).get(name, MANIFEST_LIMIT)


def measure_all(jobs: Sequence[Job], artifacts: Artifacts, released: str | None) -> Iterator[Growth]:
    """Before the first release, there is no manifest at `released`."""
    entries: dict[str, Entry] = {}
    if released and (stored := _read_released(released)):
        manifest = parse_manifest(stored.data, redact(released)).signed
        entries = {entry.variant: entry for entry in manifest.entries if entry.id not in manifest.revoked_ids}
    for job in jobs:
        report, earlier = measure(artifacts.archive(job.name)), None
        if released and (entry := entries.get(job.plan.variant)):
            with tempfile.TemporaryDirectory() as scratch:
                file, url = Path(scratch, "archive"), str(locate(entry.url, released))
                download(entry.label, [url], f"sha256:{entry.sha256}", file, web_transfer, None)
                earlier = measure(file)
        change = compare(report, earlier) if earlier else None
        budgets = tuple(check_budget(budget, report, earlier, change) for budget in job.plan.budgets)
        yield Growth(job.name, report, earlier, change, budgets)
