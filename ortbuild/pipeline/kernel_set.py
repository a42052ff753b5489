"""What a model is checked against: the kernels of an archive, or of a build that is yet to be made."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.archive.read import read_members, read_record
from ortbuild.archive.record import Record
from ortbuild.model.limits import Limits
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import KERNELS_FILE, Kernel
from ortbuild.recipe.plan import RUNTIME, Plan, Selection
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.rows import OwnRows
from ortbuild.recipe.tables import ep_rows
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.sources.model_limits import LIMITS_FILE, read_limits
from ortbuild.sources.registries import read_kernels
from ortbuild.sources.releases import pinned_recipe
from ortbuild.sources.series import apply_likely_upstream, apply_series
from ortbuild.sources.tree import SourceTree
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter, counter
from ortbuild.verify.emulation import why_not_native
from ortbuild.verify.launch import open_runner
from ortbuild.verify.options import RunOptions
from ortbuild.verify.values import LEVELS, LibraryError, ProfilingRunner

_ONNX = "onnx"


@dataclass(frozen=True)
class KernelSet:
    variant: str
    eps: tuple[str, ...]
    features: tuple[str, ...]
    kernels: Mapping[str, Sequence[Kernel]]
    """Of the providers whose operators are known, best first."""
    own_rows: OwnRows
    archive: Path | None = None
    onnx: str = ""
    """The version of its ONNX."""
    limits: Limits | None = None
    """From its sources, for every domain. An archive from an earlier ortbuild has none."""


def of_archive(archive: Path) -> KernelSet:
    record = read_record(archive)
    names = [f"{record.stem}/{name}" for name in (KERNELS_FILE, LIMITS_FILE)]
    members = read_members(archive, names.__contains__)
    kernels: dict[str, list[Kernel]] = {}
    limits = None
    with suppress(ValidationError):
        kernels = TypeAdapter(dict[str, list[Kernel]]).validate_json(members.get(names[0], b""))
    with suppress(ValidationError):
        limits = TypeAdapter(Limits).validate_json(members.get(names[1], b""))
    return replace(_kernel_set(record, kernels), archive=archive, onnx=onnx_version(record), limits=limits)


def of_selection(selection: Selection, host: BuildHost, cache: Cache, reporter: Reporter) -> KernelSet:
    """It fetches only the runtime and ONNX, so a source set may lack the providers' dependencies."""
    recipe = pinned_recipe(selection, reporter)
    plan = resolve_recipe(recipe, replace(selection, source=None), host)
    if plan.imports:
        raise _unknown_kernels(plan.variant, "it is imported")
    if plan.models or plan.ops_configs:
        raise InputError(
            "usage",
            "A reduced build's kernels are known only once it is built.",
            "Pass its archive to --against.",
        )
    source_alone = Selection(source=selection.source, source_dir=selection.source_dir)
    locked = lock_plan(resolve_recipe(recipe, source_alone, host), cache, reporter)
    with runtime_and_onnx(replace(plan, sources=locked.sources), cache, reporter) as folders:
        kernels = read_kernels(plan, folders[RUNTIME], reporter)
        return replace(_kernel_set(plan, kernels), onnx=onnx_version(locked), limits=read_limits(folders))


def onnx_version(build: Plan | Record) -> str:
    return next((source.version for source in build.sources if source.name == _ONNX), "")


@contextmanager
def runtime_and_onnx(
    plan: Plan, cache: Cache, reporter: Reporter, bundle: Path | None = None
) -> Iterator[Mapping[str, Path]]:
    """The folders of those two sources of a locked Plan, patched as a build would patch them."""
    plan = replace(plan, sources=tuple(each for each in plan.sources if each.name in (RUNTIME, _ONNX)))
    with cache.scratch(f"kernels-{os.getpid()}", reporter) as scratch:
        tree = SourceTree(plan, scratch, reporter)
        tree.prepare(fetch(plan.sources, cache, reporter, bundle), reporter)
        if onnx := tree.sources.get(_ONNX):
            list(apply_likely_upstream(onnx, tree.folder(_ONNX), tree.folder(RUNTIME)))
            list(apply_series(tree.plan, _ONNX, tree.folder(_ONNX)))
        yield {name: tree.folder(name) for name in tree.sources}


def try_loading(model: Path, archive: Path, cache: Cache, reporter: Reporter) -> tuple[bool, str | None]:
    """Whether this host could try, and any refusal. Only this shows what the optimizer asks for."""
    record = read_record(archive)
    if not record.wasm and why_not_native(record):
        return False, None
    with cache.scratch(f"trial-{os.getpid()}", reporter) as scratch:
        try:
            runner = open_runner(archive, scratch, RunOptions(), cache)
        except InputError:
            return False, None
        assert isinstance(runner, ProfilingRunner)
        with runner, reporter.step(f"Load {model}"):
            starting = counter(reporter, len(LEVELS))
            for level in LEVELS:
                starting(f"at the level {level}")
                try:
                    with runner.open(model, level=level):
                        pass
                except LibraryError as error:
                    return True, f"at the optimization level {level}: {error}"
    return True, None


def _kernel_set(build: Plan | Record, kernels: Mapping[str, list[Kernel]]) -> KernelSet:
    if "cpu" not in kernels:
        raise _unknown_kernels(build.variant, "ortbuild has no list of them from its source")
    rows = ep_rows(build.own_rows)
    known = {ep: kernels[ep] for ep in build.eps if ep in kernels and ep in rows}
    return KernelSet(build.variant, build.eps, build.features, known, build.own_rows)


def _unknown_kernels(variant: str, cause: str) -> InputError:
    advice = "Run the model in it: `ortbuild verify ARCHIVE --model MODEL`."
    return InputError("no-kernel-list", f"The kernels of {variant} are unknown, as {cause}.", advice)
