"""Fetch a selection's sources without building it: into the cache, into a bundle, or to try its patches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.pipeline.reduce.reference import reference_plan
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.bundle import BUNDLE, write_bundle
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.sources.patching import PatchResult
from ortbuild.sources.tree import check_patches, patched_sources
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter


def fetch_sources(
    selection: Selection, bundle: Path | None, cache: Cache, reporter: Reporter
) -> tuple[Plan, Mapping[str, Path]]:
    """The Plan and its files. With models, its sources include those of the full runtime for this host."""
    plan = resolve(selection, BuildHost.current())
    if bundle:
        BUNDLE.check_replaceable(bundle)
        bundle.parent.mkdir(parents=True, exist_ok=True)
    plan = lock_plan(plan, cache, reporter)
    if plan.models:
        full = lock_plan(reference_plan(plan, selection, BuildHost.current()), cache, reporter)
        plan = replace(plan, sources=tuple({s.name: s for s in (*plan.sources, *full.sources)}.values()))
    fetched = fetch(plan.sources, cache, reporter)
    if bundle:
        write_bundle(bundle, plan.sources, fetched)
    return plan, fetched


def try_patches(selection: Selection, cache: Cache, reporter: Reporter) -> tuple[Plan, Sequence[PatchResult]]:
    plan = lock_plan(resolve(selection, BuildHost.current()), cache, reporter)
    return plan, check_patches(plan, fetch(patched_sources(plan), cache, reporter), reporter)
