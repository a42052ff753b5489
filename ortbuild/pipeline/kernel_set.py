"""What a model is checked against: the kernels of an archive, or of a build that is yet to be made."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.archive.read import read_member, read_record
from ortbuild.archive.record import Record
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.checkout import read_deps
from ortbuild.recipe.deps import parse_deps
from ortbuild.recipe.kernels import KERNELS_FILE, Kernel
from ortbuild.recipe.plan import RUNTIME, Plan, Selection
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.rows import OwnRows
from ortbuild.recipe.tables import ep_rows
from ortbuild.sources.fetch import fetch
from ortbuild.sources.registries import read_kernels
from ortbuild.sources.releases import pinned_recipe
from ortbuild.sources.tree import SourceTree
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
    own_rows: OwnRows
    archive: Path | None = None
    onnx: str = ""
    """The version of its ONNX, or the URL that it comes from."""


def of_archive(archive: Path) -> KernelSet:
    record = read_record(archive)
    try:
        listed = read_member(archive, f"{record.stem}/{KERNELS_FILE}") or b"{}"
        kernels = TypeAdapter(dict[str, list[Kernel]]).validate_json(listed)
    except ValidationError:
        kernels = {}
    onnx = next((source.version for source in record.sources if source.name == "onnx"), "")
    return replace(_kernel_set(record, kernels), archive=archive, onnx=onnx)


def of_selection(selection: Selection, host: BuildHost, cache: Cache, reporter: Reporter) -> KernelSet:
    """It fetches the runtime alone, so a source set will do that lacks the providers' dependencies."""
    recipe = pinned_recipe(selection, reporter)
    plan = resolve_recipe(recipe, replace(selection, source=None), host)
    if plan.models or plan.ops_configs:
        raise InputError(
            "usage",
            "A reduced build's kernels are known only once it is built.",
            "Pass its archive to --against.",
        )
    source_alone = Selection(source=selection.source, source_dir=selection.source_dir)
    runtime_only = replace(plan, sources=resolve_recipe(recipe, source_alone, host).sources[:1])
    with cache.scratch(f"kernels-{os.getpid()}", reporter) as scratch:
        tree = SourceTree(runtime_only, scratch, reporter)
        tree.prepare(fetch(runtime_only.sources, cache, reporter, None), reporter)
        onnx = parse_deps(read_deps(runtime := tree.folder(RUNTIME))).get("onnx")
        return replace(_kernel_set(plan, read_kernels(plan, runtime)), onnx=onnx.url if onnx else "")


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


def _kernel_set(build: Plan | Record, kernels: Mapping[str, list[Kernel]]) -> KernelSet:
    if "cpu" not in kernels:
        raise InputError(
            "no-kernel-list",
            f"The kernels of {build.variant} are unknown, as ortbuild cannot read its source's list of them.",
            "Run the model in it: `ortbuild verify ARCHIVE --model MODEL`.",
        )
    rows = ep_rows(build.own_rows)
    known = {ep: kernels[ep] for ep in build.eps if ep in kernels and ep in rows}
    return KernelSet(build.variant, build.eps, build.features, known, build.own_rows)
