"""For each variant: where and how it is built, a digest of all that goes in, and where it is checked."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ortbuild.pipeline.build_logic import PACKAGE
from ortbuild.pipeline.reduce.reference import reference_plan
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.model import Table
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.tables import arch_row, platform_row, tables
from ortbuild.recipe.variants import matching
from ortbuild.sources.pins import pin_of
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import hash_file, hash_value

LINUX = "linux-x86_64"


@dataclass(frozen=True)
class Job:
    name: str
    plan: Plan
    worker: str
    """The kind that builds it, as `PLATFORM-ARCH`."""
    toolchain: str | None
    pinned: bool
    """Whether the digest covers the compiler and every SDK, so that it means one build."""
    digest: str
    sources: str | None
    """A digest of its bundle. None if a bundle cannot hold all that it downloads."""
    verify_workers: tuple[str, ...]
    """The kinds that verify it. Those with a GPU are `PLATFORM-gpu-ARCH` and `PLATFORM-gpu-amd-ARCH`."""

    @property
    def arguments(self) -> list[str]:
        """For `ortbuild build`, after `--recipe`."""
        flags = {"--variant": self.name, "--source": self.source, "--toolchain": self.toolchain}
        return [word for flag, value in flags.items() if value for word in (flag, value)]

    @property
    def source(self) -> str | None:
        return None if self.plan.imports else self.plan.source_set


def jobs_of(recipe: Recipe, patterns: Sequence[str] = ()) -> list[Job]:
    jobs: list[Job] = []
    problems: list[Problem] = []
    for name in matching(recipe, patterns or recipe.ci.variants):
        try:
            jobs.append(job_of(recipe, name))
        except InputError as error:
            problems += [Problem(each.code, f"{name}: {each.message}", each.next) for each in error.problems]
    if problems:
        raise InputError.of(problems)
    return jobs


def job_of(recipe: Recipe, name: str) -> Job:
    """The same on every host."""
    if recipe.release:
        message = f"The recipe {recipe.name} pins no commit, so its jobs might build different ones."
        raise InputError(
            "bad-recipe", message, f"Run `ortbuild recipe update --to {recipe.release}`, or `ortbuild init`."
        )
    name, shared = name.strip().lower(), tables(recipe.own_rows)
    named = recipe.variants[name].source if name in recipe.variants else None
    selection = Selection(recipe.reference, variant=name, source=named or recipe.source or "git")
    worker = _builder(resolve_recipe(recipe, selection, _host(LINUX)))
    plans = [plan := resolve_recipe(recipe, selection, _host(worker))]
    if plan.all_models:
        plans.append(reference_plan(plan, selection, _host(worker)))
    sdks = {need.name: shared.sdks[need.name] for need in plan.needs}
    uses_conda = worker == LINUX and not plan.toolchain.compiler and not sdks.keys() & {"android-ndk", "msvc"}
    is_native = f"{plan.platform}-{plan.arch}" == worker
    is_all_pinned = (uses_conda or bool(plan.imports)) and not plan.toolchain.sdks
    is_all_pinned &= all(not row.markers or (is_native and worker in row.wheels) for row in sdks.values())
    installed = None if is_all_pinned else recipe.ci.toolchains.get(worker)
    rows = [row.model_dump(mode="json") for row in (*sdks.values(), *(shared.eps[ep] for ep in plan.eps))]
    inputs = [
        _portable(list(map(asdict, plans)), recipe.path.parent),
        rows,
        worker,
        installed,
        recipe.ci.xz,
        _ortbuild_hash(),
    ]
    # Until it is locked, only the selection tells which of a commit's dependencies are fetched.
    pins = [
        [
            sorted(map(pin_of, (*each.sources, *each.spare_sources))),
            [s.name for s in each.sources],
            each.locked or each.variant,
        ]
        for each in plans
    ]
    return Job(
        name=name,
        plan=plan,
        worker=worker,
        toolchain="conda" if uses_conda and not plan.imports else None,
        pinned=is_all_pinned or installed is not None,
        digest=hash_value(inputs),
        sources=None if plan.online else hash_value([worker, pins]),
        verify_workers=tuple(k for k in _verify_workers(plan, worker) if recipe.ci.runners.get(k) != [])
        or (worker,),
    )


def runner_of(recipe: Recipe, worker: str, *, hosted_only: bool = False) -> list[str]:
    """GitHub's labels. There are none for a kind that GitHub does not host and the recipe does not name."""
    platform, _, arch = worker.partition("-")
    hosted = platform_row(platform).runners.get(arch)
    return (not hosted_only and recipe.ci.runners.get(worker)) or ([hosted] if hosted else [])


def github_workers(recipe: Recipe, job: Job, *, hosted_only: bool = False) -> list[str]:
    """Those of the kinds that verify it for which there is a runner, or else the one that builds it."""
    return [kind for kind in job.verify_workers if runner_of(recipe, kind, hosted_only=hosted_only)] or [
        job.worker
    ]


def gpu_providers(plan: Plan, worker: str) -> list[str]:
    kind = worker.partition("-")[2].rpartition("-")[0]
    return [ep for ep in plan.eps if tables(plan.own_rows).eps[ep].worker == kind]


def _host(worker: str) -> BuildHost:
    platform, arch = worker.split("-")
    return BuildHost(platform, arch)


def _builder(plan: Plan) -> str:
    """Linux, unless it takes an SDK that comes with another system, and the recipe names none."""
    sdks = (
        tables(plan.own_rows).sdks[need.name] for need in plan.needs if need.name not in plan.toolchain.sdks
    )
    if plan.imports and plan.signing:
        # Its signing tools come with the platform's SDK.
        sdks = (tables().sdks[name] for name in platform_row(plan.platform).needs)
    return next((sdk.worker for sdk in sdks if sdk.worker), LINUX)


def _verify_workers(plan: Plan, builder: str) -> tuple[str, ...]:
    if not platform_row(plan.platform).runners:
        return (builder,)
    arches = arch_row(plan.arch).runs_on or [plan.arch]
    kinds = dict.fromkeys(f"-{kind}" for ep in plan.eps if (kind := tables(plan.own_rows).eps[ep].worker))
    return tuple(f"{plan.platform}{kind}-{arch}" for arch in arches for kind in ("", *kinds))


def _portable(value: object, folder: Path) -> object:
    """With each file as its hash, and with no trace of where the recipe is or how it is worded."""
    if isinstance(value, Path):
        if not value.is_file():
            raise InputError(
                "unreadable-file", f"There is no file {value}.", "Commit it, or leave the variant out."
            )
        return hash_file(value)
    if isinstance(value, str):
        return (
            value.replace(folder.as_uri(), ".")
            .replace(str(folder), ".")
            .replace(folder.as_posix(), ".")
            .replace("\\", "/")
        )
    if isinstance(value, Table):
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {key: _portable(each, folder) for key, each in value.items() if key != "recipe_files"}
    return [_portable(each, folder) for each in value] if isinstance(value, list | tuple) else value


@functools.cache
def _ortbuild_hash() -> str:
    """The shipped recipes and patches are not among it: a Plan holds those that count."""
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*") if path.is_file()}
    code = (name for name in files if not name.startswith("data/") and "__pycache__" not in name)
    return hash_value({name: hash_file(files[name]) for name in code})
