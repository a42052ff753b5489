"""Take out of upstream's tables what a reduced build does not need, so that the linker drops its code.

Only the files with those tables change. Every other object is that of the full build, from the cache.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ortbuild.recipe.kernels import ANY_DOMAIN, COPIES, CXX_TYPES, Kernel, RequiredOperator
from ortbuild.recipe.plan import RUNTIME, Plan
from ortbuild.recipe.tables import tables
from ortbuild.sources.registries import ROW, registry_files, row_reader
from ortbuild.util.errors import BuildError
from ortbuild.util.files import write_text

_SCHEMA = re.compile(
    r"\bfn\(\s*GetOpSchema<\s*ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME\(\s*(?P<set>\w+),\s*(?P<since>\d+),\s*(?P<name>\w+)\)>\(\)\);"
)
_CHANNELS_LAST_SCHEMA = re.compile(r"\bREGISTER_N\w+_SCHEMA\w*\(fn, (?P<name>\w+), \d+\);")
_SCHEMA_LISTS = (
    ("onnx", "onnx/defs/operator_sets.h"),
    ("onnx", "onnx/defs/operator_sets_ml.h"),
    (RUNTIME, "onnxruntime/core/graph/contrib_ops/ms_opset.h"),
    (RUNTIME, "onnxruntime/core/graph/contrib_ops/onnx_deprecated_opset.h"),
    (RUNTIME, "onnxruntime/core/graph/contrib_ops/internal_nhwc_onnx_schemas.cc"),
)
_CHANNELS_LAST = "com.ms.internal.nhwc"
_PROCESSOR_TABLE = "onnxruntime/core/mlas/lib/platform.cpp"
# MLAS has these for each kind of processor. It takes one that is not set to mean that this kind has none.
_MATRIX_KERNELS = {"QNBitGemm": "MatMulNBits", "FpQ4Gemm": "MatMulFpQ4", "Q8Q4Gemm": "MatMulFpQ4"}
_MATRIX_KERNEL = re.compile(rf"this->({'|'.join(_MATRIX_KERNELS)})Dispatch = &\w+(?=;)")
_TYPE_LIMITS = "onnxruntime/core/providers/op_kernel_type_control_overrides.inc"
_TYPES_GO_HERE = re.compile(r"// @@insertion_point_begin\(allowed_types\)@@\n")
_PLAIN_TYPES = {name for name, cxx in CXX_TYPES.items() if cxx.islower()}


def trim(plan: Plan, tree: Mapping[str, Path]) -> None:
    if not plan.reduction:
        return
    wanted: dict[str, list[RequiredOperator]] = defaultdict(list)
    for each in plan.reduction.kernels:
        wanted[each.operator].append(each)

    for ep in plan.eps:
        files = registry_files(ep, tree[RUNTIME])
        if tables().eps[ep].reducible and not sum(_trim_kernels(file, wanted, ep) for file in files):
            raise BuildError(
                "cannot-reduce",
                f"This source has no table of {ep.upper()} kernels in a place and form that ortbuild knows.",
                "Build it without --model and --ops-config.",
            )
    _edit(
        tree[RUNTIME] / _PROCESSOR_TABLE, _MATRIX_KERNEL, lambda m: m[0] * bool(wanted[_MATRIX_KERNELS[m[1]]])
    )
    if plan.reduction.schemas is not None:
        for source, name in _SCHEMA_LISTS:
            if source in tree:
                _trim_schemas(tree[source] / name, dict(plan.reduction.schemas))
    # Most kernels read this file. A minimal build shares no objects with the full one anyway.
    if "minimal" in plan.features:
        limits = "".join(_type_limits(wanted))
        _edit(tree[RUNTIME] / _TYPE_LIMITS, _TYPES_GO_HERE, lambda mark: mark[0] + limits)


def _trim_kernels(file: Path, wanted: Mapping[str, Iterable[RequiredOperator]], ep: str) -> int:
    read = row_reader(_read(file))

    def is_needed(kernel: Kernel | None) -> bool:
        if not kernel or kernel.domain == ANY_DOMAIN or kernel.operator in COPIES:
            return True
        # An application can ask a GPU for channels-last layouts, which the CPU's optimizer never shows.
        twin = (
            kernel._replace(domain="ai.onnx") if ep != "cpu" and kernel.domain == _CHANNELS_LAST else kernel
        )
        return any(each.takes(kernel) or each.takes(twin) for each in wanted.get(kernel.operator, ()))

    return _edit(file, ROW, lambda row: row[0] * is_needed(read(row[0])))


def _edit(file: Path, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> int:
    text, count = pattern.subn(replace, _read(file))
    if count:
        write_text(file, text)
    return count


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _trim_schemas(file: Path, oldest: Mapping[str, int]) -> None:
    """Later versions stay. Without them, a newer model would silently get an older operator's meaning."""
    first: dict[str, int] = defaultdict(int)
    for schema in _SCHEMA.finditer(_read(file)):
        if schema["set"] == "Onnx" and int(schema["since"]) <= oldest.get(schema["name"], 0):
            first[schema["name"]] = max(first[schema["name"]], int(schema["since"]))
    _edit(file, _SCHEMA, lambda s: s[0] * (s["name"] in oldest and int(s["since"]) >= first[s["name"]]))
    _edit(file, _CHANNELS_LAST_SCHEMA, lambda schema: schema[0] * (schema["name"] in oldest))


def _type_limits(wanted: Mapping[str, Iterable[RequiredOperator]]) -> Iterable[str]:
    """Some kernels, such as Cast, are registered once and hold code for every type."""
    for operator, uses in sorted(wanted.items()):
        lists = [use.types for use in uses if use.domain == "ai.onnx"]
        types = {name for each in lists for name in each or ("any",)}
        if types and types <= _PLAIN_TYPES and operator.isidentifier() and operator.isascii():
            start = f"ORT_SPECIFY_OP_KERNEL_ARG_ALLOWED_TYPES(kOnnxDomain, {operator}"
            names = ", ".join(CXX_TYPES[name] for name in sorted(types))
            yield from (f"{start}, {each}, {names});\n" for each in ("Input, 0", "Input, 1", "Output, 0"))
