"""The build id: a hash of everything that can change an archive's bytes, and of nothing else."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version

from ortbuild.archive.masking import masked
from ortbuild.archive.record import CudaRecord, CustomOpsRecord, PatchRecord, Record, SourceRecord, WasmRecord
from ortbuild.archive.write import compressor_identity
from ortbuild.pipeline.build_logic import build_logic_hash
from ortbuild.recipe.cuda import oldest_driver
from ortbuild.recipe.plan import CUDA_TOOLKIT, RUNTIME, Flags, Plan, is_on
from ortbuild.recipe.processor_floor import with_toolchain_floors
from ortbuild.recipe.rows import rows_in_use
from ortbuild.recipe.tables import tables
from ortbuild.sources.pins import pin_source
from ortbuild.toolchains.readiness import Tools
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.files import hash_value
from ortbuild.util.secrets import redact_all

VERSIONED_LIBRARIES = ("cmake", "pycxxfilt", "lief")
"""Those whose output goes into an archive, besides the compressor. pyproject.toml pins each one."""


def identify(plan: Plan, pins: Sequence[SourceRecord], tools: Tools, *, unity: bool) -> Record:
    """The record of a build that is yet to be made. Its id is only the key, if it has outside inputs."""
    toolchain = tools.toolchain
    # MSVC has only an undocumented switch to keep paths out, so one that is left does not fail a DLL.
    skipped = ["build-paths"] if toolchain.family == "msvc" and "static" not in plan.features else []
    plugin = tables(plan.own_rows).eps[plan.eps[0]].plugin if plan.plugin_target else None
    record = Record(
        id="0" * 64,
        recipe=plan.recipe,
        version=plan.version,
        api_version=plan.api_version,
        snapshot=plan.snapshot,
        variant=plan.variant,
        platform=plan.platform,
        arch=plan.arch,
        eps=plan.eps[:1] if plugin else plan.eps,
        providers=plan.providers[:1] if plugin else plan.providers,
        devices=tuple(plugin.devices) if plugin else (),
        features=plan.features,
        requires=with_toolchain_floors(plan.arch, plan.requires, toolchain.requires),
        library="",
        user_needs=dict(plan.user_needs),
        audit=replace(plan.audit, skip=(*plan.audit.skip, *skipped)),
        wasm=_wasm(plan, toolchain),
        cuda=_cuda(plan, tools),
        custom_ops=tuple(
            CustomOpsRecord(
                name=ops.name,
                function=ops.function,
                files={file.name: file.sha256 for file in ops.files},
                flags=ops.flags,
            )
            for ops in plan.custom_ops
        ),
        operators=plan.reduction and plan.reduction.kernels,
        model_set=plan.model_set,
        profile=plan.profile.sha256 if plan.profile else None,
        source_set=plan.source_set,
        sources=tuple(pins),
        patches=tuple(PatchRecord(name=p.name, source=p.source, sha256=p.sha256) for p in plan.patches),
        own_rows=rows_in_use(plan.own_rows, plan.eps, plan.features),
        cmake=dict(sorted(plan.cmake.items())),
        toolchain=dict(toolchain.identity),
        sdks={name: sdk.identity for name, sdk in tools.sdks.items()},
        unity=unity,
    )
    # Which of the spare sources are used, and how upstream patches each, follows from the runtime's pin.
    unpacking = [
        [dict(s.take), s.skip, s.upstream_patches, s.licences] for s in (*plan.sources, *plan.spare_sources)
    ]
    unpacking += [[pin_source(source).model_dump(mode="json") for source in plan.spare_sources]]
    unpacking += [[redact_all({name: each.model_dump() for name, each in plan.overrides.items()})]]
    parts: list[object] = [
        plan.libraries,
        plan.plugin_target,
        [dict(need.cmake) for need in plan.needs],
        plan.reduction,
    ]
    parts += [[patch.kind, patch.after] for patch in plan.patches]
    parts += [
        [row.registries, row.reducible, row.operator_pattern]
        for name, row in tables(plan.own_rows).eps.items()
        if name in plan.eps
    ]
    inputs = [record.model_dump(mode="json"), asdict(plan.flags), unpacking, parts, _build_logic()]
    # The id covers each value whole. The record is published, so its URLs lose their credentials.
    published = redact_all(record.model_dump(mode="json", include={"cmake", "custom_ops", "own_rows"}))
    published["flags"] = _published_flags(plan, record)
    return Record.model_validate(dict(record) | published | {"id": hash_value(inputs)})


def identify_joined(plan: Plan, slices: Sequence[Record]) -> Record:
    """Likewise for a universal build."""
    ids = {part.variant: part.id for part in slices}
    return slices[0].model_copy(
        update={
            "id": hash_value([plan.variant, ids]),
            "variant": plan.variant,
            "arch": plan.arch,
            "features": plan.features,
            "model_set": plan.model_set,
            "requires": {**slices[0].requires, **plan.requires},
            "slices": ids,
            "cmake": redact_all(plan.cmake),
            "flags": _published_flags(plan, slices[0]),
            "slice_flags": {part.variant: part.flags for part in slices},
        }
    )


def generated_context(record: Record) -> str:
    """A hash of what the headers outside the source tree follow from: the toolchain's, and generated ones."""
    dependencies = [source.pin for source in record.sources if source.name != RUNTIME]
    patches = [patch.sha256 for patch in record.patches if patch.source != RUNTIME]
    return hash_value([record.toolchain, record.sdks, record.version, dependencies, patches, _build_logic()])


def _published_flags(plan: Plan, record: Record) -> Flags:
    uses = masked(asdict(plan.flags), msvc=record.is_msvc)
    return Flags(**{use: tuple(flags) for use, flags in uses.items()})


def _cuda(plan: Plan, tools: Tools) -> CudaRecord | None:
    if not plan.cuda_arches:
        return None
    toolkit = tools.sdks[CUDA_TOOLKIT].version
    driver = oldest_driver(toolkit, plan.cmake, tools.sdks[CUDA_TOOLKIT].row.drivers)
    return CudaRecord(arches=plan.cuda_arches, toolkit=toolkit, driver=driver)


def _wasm(plan: Plan, toolchain: Toolchain) -> WasmRecord | None:
    if not toolchain.emscripten:
        return None
    modes = {
        "onnxruntime_DISABLE_EXCEPTIONS": "disabled",
        "onnxruntime_ENABLE_WEBASSEMBLY_JSPI": "caught",
        "onnxruntime_ENABLE_WEBASSEMBLY_EXCEPTION_CATCHING": "caught",
        "onnxruntime_ENABLE_WEBASSEMBLY_API_EXCEPTION_CATCHING": "caught-at-api",
    }
    exceptions = next((mode for name, mode in modes.items() if is_on(plan.cmake.get(name, ""))), "uncaught")
    if exceptions == "uncaught" and "-fwasm-exceptions" in (*plan.flags.compile, *plan.flags.cxx):
        exceptions = "caught"
    fields = {"emscripten": toolchain.identity["emscripten"], "threads": "threads" in plan.features}
    return WasmRecord.model_validate(fields | {"exceptions": exceptions})


@functools.cache
def _build_logic() -> list[object]:
    return [build_logic_hash(), *map(version, VERSIONED_LIBRARIES), compressor_identity()]
