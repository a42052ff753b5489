"""From a Plan to checked files in the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.checkout import DEPS_FILE, read_deps
from ortbuild.recipe.deps import git_sources, parse_deps
from ortbuild.recipe.plan import LocalFolder, Plan, Source
from ortbuild.recipe.slices import joined
from ortbuild.recipe.target import Target
from ortbuild.sources.contents import extracted_paths
from ortbuild.sources.diff import parse_patch, read_patch
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.util.unpack import is_below


def fetch(
    sources: Sequence[Source], cache: Cache, reporter: Reporter, bundle: Path | None = None
) -> Mapping[str, Path]:
    """Each source's checked download or local folder, by name. With a bundle, no network is used."""
    from ortbuild.sources.download_cache import DownloadCache

    folders = {
        source.name: source.origin.path for source in sources if isinstance(source.origin, LocalFolder)
    }
    with reporter.step(f"Fetch {sources[0].name if len(sources) == 1 else 'sources'}"):
        return DownloadCache(cache, reporter, bundle).fill(sources) | folders


def lock_plan(plan: Plan, cache: Cache, reporter: Reporter, bundle: Path | None = None) -> Plan:
    """Add the dependencies in the runtime's `deps.txt` to a Plan that is not locked yet."""
    if plan.locked:
        return plan
    if plan.slices:
        return joined(plan, [lock_plan(part, cache, reporter, bundle) for part in plan.slices])
    runtime = plan.sources[0]
    fetched = fetch([runtime], cache, reporter, bundle)[runtime.name]
    with extracted_paths(runtime, fetched, [DEPS_FILE]) as folder:
        pins = parse_deps(read_deps(folder))
    expected, spare = git_sources(pins, Target.of(plan), BuildHost.current(), plan.overrides)
    return replace(plan, sources=(runtime, *expected), spare_sources=spare, locked=True)


def keep_patched_paths(plan: Plan) -> Plan:
    """Unpack even a path that no build reads if a patch changes it, so that the patch is really tried."""

    def kept(source: Source) -> Source:
        patches = (patch for patch in plan.patches if patch.source == source.name and source.skip)
        changes = (change for patch in patches for change in parse_patch(read_patch(patch.path), patch.name))
        paths = {path for change in changes for path in change.paths}
        return replace(source, skip=tuple(s for s in source.skip if not any(is_below(p, [s]) for p in paths)))

    return replace(
        plan, sources=tuple(map(kept, plan.sources)), spare_sources=tuple(map(kept, plan.spare_sources))
    )
