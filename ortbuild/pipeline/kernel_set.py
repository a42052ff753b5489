"""What a model is checked against: the kernels of an archive, or of a build that is yet to be made."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.archive.read import read_member, read_record
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import KERNELS_FILE, Kernel
from ortbuild.recipe.plan import RUNTIME, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.tables import tables
from ortbuild.sources.fetch import fetch
from ortbuild.sources.registries import read_kernels
from ortbuild.sources.tree import prepare_tree
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.emulation import why_not_native
from ortbuild.verify.launch import open_runner
from ortbuild.verify.options import RunOptions
from ortbuild.verify.values import LEVELS, LibraryError, ProfilingRunner


@dataclass(frozen=True)
class KernelSet:
    variant: str
    eps: tuple[str, ...]
    features: tuple[str, ...]
    kernels: Mapping[str, Sequence[Kernel]]
    """Of the providers whose operators are known, best first."""
    archive: Path | None = None


def of_archive(archive: Path) -> KernelSet:
    record = read_record(archive)
    try:
        listed = read_member(archive, f"{record.stem}/{KERNELS_FILE}") or b"{}"
        kernels = TypeAdapter(dict[str, list[Kernel]]).validate_json(listed)
    except ValidationError:
        kernels = {}
    return replace(_kernel_set(record.variant, record.eps, record.features, kernels), archive=archive)


def of_selection(selection: Selection, host: BuildHost, cache: Cache, reporter: Reporter) -> KernelSet:
    """It fetches the runtime alone, so a source set will do that lacks the providers' dependencies."""
    plan = resolve(replace(selection, source=None), host)
    if plan.models or plan.ops_configs:
        raise InputError(
            "usage",
            "A reduced build's kernels are known only once it is built.",
            "Pass its archive to --against.",
        )
    runtime_plan = resolve(
        Selection(selection.recipe, source=selection.source, source_dir=selection.source_dir), host
    )
    runtime_only = replace(plan, sources=runtime_plan.sources[:1])
    with cache.scratch(f"kernels-{os.getpid()}", reporter) as scratch:
        tree = prepare_tree(
            runtime_only, fetch(runtime_only.sources, cache, reporter, None), scratch, reporter
        )
        return _kernel_set(plan.variant, plan.eps, plan.features, read_kernels(plan, tree[RUNTIME]))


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
        with runner:
            for level in LEVELS:
                try:
                    with runner.open(model, level=level):
                        pass
                except LibraryError as error:
                    return True, f"at the optimization level {level}: {error}"
    return True, None


def _kernel_set(
    variant: str, eps: tuple[str, ...], features: tuple[str, ...], kernels: Mapping[str, list[Kernel]]
) -> KernelSet:
    if "cpu" not in kernels:
        raise InputError(
            "no-kernel-list",
            f"The kernels of {variant} are not known, as ortbuild cannot read its source's list of them.",
            "Run the model in it: `ortbuild verify ARCHIVE --model MODEL`.",
        )
    return KernelSet(
        variant, eps, features, {ep: kernels[ep] for ep in eps if ep in kernels and ep in tables().eps}
    )
