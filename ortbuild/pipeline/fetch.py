"""Fetch a selection's sources without building it: into the cache, into a bundle, or to try its patches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.pipeline.reduce.reference import reference_plan
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.deps import worth_bundling
from ortbuild.recipe.plan import Plan, Selection, Source
from ortbuild.sources.bundle import BUNDLE, write_bundle
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.sources.parallel import CONNECTIONS, run_parallel
from ortbuild.sources.patching import PatchResult
from ortbuild.sources.releases import pinned_plan
from ortbuild.sources.tree import check_patches, patched_sources
from ortbuild.util.cache import Cache
from ortbuild.util.errors import DownloadError
from ortbuild.util.reporter import NotesOnly, Reporter


def fetch_sources(
    selection: Selection, bundle: Path | None, cache: Cache, reporter: Reporter
) -> tuple[Plan, Mapping[str, Path]]:
    """The Plan and its files. With models, its sources include those of the full runtime for this host.

    Only CMake can tell what a build needs, so a bundle also gets the spare sources.
    """
    plan = pinned_plan(selection, reporter)
    if bundle:
        BUNDLE.check_replaceable(bundle)
        bundle.parent.mkdir(parents=True, exist_ok=True)
    plan = lock_plan(plan, cache, reporter)
    if plan.all_models:
        full = lock_plan(reference_plan(plan, selection, BuildHost.current()), cache, reporter)
        plan = replace(plan, sources=tuple({s.name: s for s in (*plan.sources, *full.sources)}.values()))
    fetched = dict(fetch(plan.sources, cache, reporter))
    if bundle:
        spare = [source for source in worth_bundling(plan.spare_sources) if source.name not in fetched]
        if spare and plan.source_set == "git":
            fetched |= _fetch_spare(spare, cache, reporter)
            plan = replace(plan, sources=(*plan.sources, *(s for s in spare if s.name in fetched)))
        write_bundle(bundle, plan.sources, fetched)
    return plan, fetched


def _fetch_spare(sources: Sequence[Source], cache: Cache, reporter: Reporter) -> dict[str, Path]:
    """One that cannot be had is left out, as the build may well do without it."""
    fetched: dict[str, Path] = {}

    def attempt(source: Source) -> None:
        try:
            fetched.update(fetch([source], cache, NotesOnly(reporter)))
        except DownloadError as error:
            reporter.note(
                f"The bundle will lack {source.name}, which this build is not expected to need. {error}"
            )

    with reporter.step("Fetch the other dependencies that the source lists"):
        for done, source in enumerate(run_parallel(attempt, sources, CONNECTIONS), 1):
            reporter.progress(done, len(sources), source.name)
    return fetched


def try_patches(selection: Selection, cache: Cache, reporter: Reporter) -> tuple[Plan, Sequence[PatchResult]]:
    plan = lock_plan(pinned_plan(selection, reporter), cache, reporter)
    if plan.imports:
        return plan, ()
    return plan, check_patches(plan, fetch(patched_sources(plan), cache, reporter), reporter)
