"""The checks that no worker will be able to run, and that would so stop a release after all its builds."""

from collections.abc import Iterator, Sequence

from ortbuild.checks.result import (
    PLUGIN_CHECKS,
    PLUGINS,
    RUNTIME_CHECKS,
    ep_check,
    loads_plugins,
    why_no_builtin_models,
)
from ortbuild.pipeline.ci.jobs import Job, gpu_providers
from ortbuild.recipe.bindings import BINDINGS
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.plan import PLUGIN, Plan
from ortbuild.recipe.tables import browser_api, platform_row, tables
from ortbuild.release.gate import Allowed
from ortbuild.stores.locations import is_github
from ortbuild.util.errors import Problem


def release_blockers(recipe: Recipe, job: Job, workers: Sequence[str]) -> Iterator[Problem]:
    """`workers` are the kinds that will verify it."""
    allowed = Allowed(unverified=recipe.ci.allow)
    for names, cause, remedy in (*_unverified(job, workers), *_unmeasured(recipe, job)):
        if names := [name for name in dict.fromkeys(names) if not allowed.covers(name, "unverified")]:
            listed = ", ".join(f'"{name}"' for name in names)
            yield Problem(
                "check-unverified",
                f"A release of {job.name} would be refused: {cause}, so {listed} would be unverified.",
                f"{remedy}. Or add {listed} to `allow` under [ci].",
            )


def _unverified(job: Job, workers: Sequence[str]) -> Iterator[tuple[list[str], str, str]]:
    plan, leave_out = job.plan, "Leave the variant out of `variants`"
    eps = [ep for ep in plan.eps if ep != "cpu"]
    yield left_to_the_final_link(plan), "much of a static library depends on the final link", leave_out
    if PLUGIN in plan.features and not plan.verify_with:
        yield [*PLUGIN_CHECKS, *map(ep_check, eps)], "it has no runtime to load in", "Give it `verify_with`"
        return
    if plan.platform != "wasm" and not _can_run(plan, workers):
        names = [
            *(PLUGIN_CHECKS if PLUGIN in plan.features else RUNTIME_CHECKS),
            *[PLUGINS] * loads_plugins(plan.api_version, plan.features),
            *(name for name in BINDINGS if name in plan.features),
            *map(ep_check, eps),
            *["fallback"] * bool(eps),
            *["model"] * bool(plan.models),
        ]
        yield names, f"no worker runs {plan.platform} {plan.arch}", leave_out
        return
    if why_no_builtin_models(plan.features) and not plan.models:
        names = ["known-answers", *["load", "providers"] * (plan.platform == "wasm")]
        yield names, "it has no model that it can run", "Give the variant its `models`"
    if plan.platform == "wasm":
        if any(map(browser_api, eps)) and not plan.models:
            yield ["providers"], "no worker has a browser with a GPU", leave_out
        return
    for ep in eps:
        provider = tables(plan.own_rows).eps[ep]
        has_worker = any(ep in gpu_providers(plan, worker) for worker in workers)
        if provider.worker and provider.unmet_needs_stop != "nothing" and not has_worker:
            arch = workers[0].rpartition("-")[2]
            kind = f"{plan.platform}-{provider.worker}-{arch}"
            yield [ep_check(ep)], f"no worker has a GPU for {ep}", f"Name a runner in `runners.{kind}`"


def _unmeasured(recipe: Recipe, job: Job) -> Iterator[tuple[list[str], str, str]]:
    if recipe.ci.publish and not (recipe.ci.released or is_github(recipe.ci.publish)):
        names = [f"budget:{budget.text}" for budget in job.plan.budgets if budget.growth]
        yield names, "no earlier release can be read", "Set `released` to the manifest's URL"


def left_to_the_final_link(plan: Plan) -> list[str]:
    """The audit's checks that a static library cannot pass."""
    row, is_elf = platform_row(plan.platform), "ELF" in platform_row(plan.platform).formats
    applies = {
        "glibc": row.glibc,
        "minimum-os": row.api_levels or row.is_windows,
        "exports": not is_elf,
        "hardening": "hardening" in plan.features,
    }
    is_static = "static" in plan.features and plan.platform != "wasm"
    return [name for name, holds in applies.items() if holds and is_static]


def _can_run(plan: Plan, workers: Sequence[str]) -> bool:
    """A worker with Linux may have qemu or Wine."""
    if plan.platform == "linux" or (plan.platform, plan.arch) == ("windows", "x86_64"):
        return True
    kinds = [(worker.partition("-")[0], worker.rpartition("-")[2]) for worker in workers]
    return any(platform == plan.platform and plan.arch in (arch, "universal") for platform, arch in kinds)
