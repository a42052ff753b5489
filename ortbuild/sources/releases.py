"""Look a release up among a repository's tags."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortbuild.recipe import releases
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import recipe_of, resolve_recipe
from ortbuild.sources.bundle import bundled_release
from ortbuild.util.errors import InputError, summarize
from ortbuild.util.reporter import Reporter
from ortbuild.util.units import version_numbers
from ortbuild.util.urls import redact


def list_releases(urls: Sequence[str]) -> dict[str, str]:
    """The commit of each version, newest first. A release candidate is no release."""
    from ortbuild.sources.git import list_refs  # A pinned recipe must not wait for the network's libraries.

    refs = list_refs(urls, "the releases", "--tags")
    tags = (re.fullmatch(r"refs/tags/v([0-9]{1,6}(?:\.[0-9]{1,6}){2})", name) for name in refs)
    commits = {tag[1]: refs[tag[0]] for tag in tags if tag}
    return {version: commits[version] for version in sorted(commits, key=version_numbers, reverse=True)}


def find_release(release: str, urls: Sequence[str], bundle: Path | None = None) -> tuple[str, str]:
    """Its version and commit. With a bundle, that one's, as there may be no network."""
    offered: Mapping[str, str] = bundled_release(bundle) if bundle else list_releases(urls)
    if not (version := releases.newest_among(release, offered)):
        place = f"The bundle {bundle}" if bundle else redact(urls[0])
        next = (
            f"It has {summarize(offered, 8)}."
            if offered
            else "Pin a commit with `ortbuild recipe update --to REF`."
        )
        raise InputError("unknown-ref", f"{place} has no release {release}.", next)
    return version, offered[version]


def newer_releases(recipe: Recipe) -> dict[str, str]:
    """As `list_releases`. A snapshot comes before the release whose number it has."""
    found = list_releases(recipe.git.urls)
    if not found:
        message = (
            f"{redact(recipe.git.urls[0])} has no tag such as v{recipe.version}, so its releases are unknown."
        )
        raise InputError(
            "unknown-ref", message, "Push upstream's tags there, or pass --recipe with a release."
        )
    pinned = version_numbers(recipe.version), not recipe.snapshot
    return {version: commit for version, commit in found.items() if (version_numbers(version), True) > pinned}


def pinned_recipe(selection: Selection, reporter: Reporter, bundle: Path | None = None) -> Recipe:
    recipe = recipe_of(selection)
    if recipe.release and not selection.source_dir:
        if not selection.variant or selection.variant.strip().lower() in recipe.variants:
            resolve_recipe(recipe, selection, BuildHost.current())  # Mistakes come before the network.
        version, commit = find_release(recipe.release, recipe.git.urls, bundle)
        reporter.note(f"The release {recipe.release} is v{version}, at commit {commit}")
        recipe = recipe.at_release(version, commit)
    if releases.is_newer_than_known(recipe.version):
        reporter.note(
            f"ONNX Runtime {recipe.version} is newer than this ortbuild, which knows of "
            f"{releases.newest_known()}. Trying it all the same"
        )
    return recipe


def pinned_plan(selection: Selection, reporter: Reporter, bundle: Path | None = None) -> Plan:
    return resolve_recipe(pinned_recipe(selection, reporter, bundle), selection, BuildHost.current())
