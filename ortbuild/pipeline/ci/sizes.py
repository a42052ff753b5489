"""Each variant's size beside that in the last release."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortbuild.archive.read import read_record
from ortbuild.checks.result import Check
from ortbuild.pipeline.budgets import record_budgets
from ortbuild.pipeline.ci.artifacts import MANIFEST, Artifacts
from ortbuild.pipeline.ci.jobs import Job
from ortbuild.recipe.load import Recipe
from ortbuild.release.file import MANIFEST_LIMIT, fetch_manifest, locate, parse_manifest
from ortbuild.release.model import Entry, Manifest
from ortbuild.size.budget import check_budget
from ortbuild.size.report import SizeChange, SizeReport, compare, measure
from ortbuild.stores.locations import is_github, open_store
from ortbuild.util.download import NotOnAnyMirror, download, web_transfer
from ortbuild.util.files import temporary_folder
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import is_web, redact


@dataclass(frozen=True)
class Growth:
    name: str
    report: SizeReport
    earlier: SizeReport | None
    change: SizeChange | None
    budgets: tuple[Check, ...]


def released_manifest(recipe: Recipe, default_store: str | None) -> str | None:
    """Its address. Only on GitHub does that follow from the store's."""
    store = recipe.ci.publish or default_store or ""
    return recipe.ci.released or (f"{open_store(store).label}/{MANIFEST}" if is_github(store) else None)


def _read_released(location: str, reporter: Reporter) -> tuple[Manifest, list[str]] | None:
    """As a client would, without the publisher's credentials. Also gives the bases for its URLs."""
    if is_web(location):
        try:
            return fetch_manifest(location)
        except NotOnAnyMirror as error:
            reporter.note(f"Taking this for the first release. {error}")
            return None
    folder, name = os.path.split(location)
    stored = open_store(folder or ".", token_variable=None).get(name, MANIFEST_LIMIT)
    return (parse_manifest(stored.data, redact(location)), [location]) if stored else None


def measure_all(
    jobs: Sequence[Job], artifacts: Artifacts, released: str | None, reporter: Reporter
) -> Iterator[Growth]:
    """Before the first release, there is no manifest at `released`."""
    entries: dict[str, Entry] = {}
    bases: list[str] = []
    if released and (found := _read_released(released, reporter)):
        manifest, bases = found[0].signed, found[1]
        entries = {entry.variant: entry for entry in manifest.entries if entry.id not in manifest.revoked_ids}
    for job in jobs:
        report, earlier = measure(artifacts.archive(job.name)), None
        if entry := entries.get(read_record(artifacts.archive(job.name)).variant):
            with temporary_folder() as scratch:
                file, urls = scratch / "archive", [str(locate(entry.url, base)) for base in bases]
                download(entry.label, urls, f"sha256:{entry.sha256}", file, web_transfer, None)
                earlier = measure(file)
        change = compare(report, earlier) if earlier else None
        budgets = tuple(check_budget(budget, report, earlier, change) for budget in job.plan.budgets)
        record_budgets(artifacts.archive(job.name), budgets)
        yield Growth(job.name, report, earlier, change, budgets)
