"""Which part of ONNX Runtime, or which dependency, a symbol belongs to, going by its name."""

from __future__ import annotations

import re
from collections.abc import Iterable

PROVIDERS, OPTIMIZER, CORE = "providers", "optimizer", "core"
CONTRIB, CXX_RUNTIME = "contrib operators", "C++ runtime"

_NAMESPACES = {
    "onnxruntime": CORE,
    "onnx": "onnx",
    "onnx_transpose_optimization": OPTIMIZER,
    "google": "protobuf",
    "re2": "re2",
    "absl": "abseil",
    "Eigen": "Eigen",
    "flatbuffers": "flatbuffers",
    "flexbuffers": "flatbuffers",
    "nlohmann": "json",
    "date": "date",
    "gsl": CORE,
    "__cxxabiv1": CXX_RUNTIME,
    "__gnu_internal": CXX_RUNTIME,
}
_GENERIC_NAMESPACES = ("std", "__gnu_cxx")
_INNER_NAMESPACES = {"contrib": CONTRIB, "xnnpack": "xnnpack"} | dict.fromkeys(
    ("ml", "rnn", "functors"), PROVIDERS
)
_PREFIXES = {
    "mlas": r"(?i:_*mlas)|[HQ]?[GS]emm|[SH]?Q\d+(Bit|Blk)|Blockwise|Sconv|Spool|Conv(Sym|Depthwise)",
    "xnnpack": r"xnn_|pthreadpool_",
    "cpuinfo": r"cpuinfo_",
    "abseil": r"Absl",
    "protobuf": r"utf8_range",
    CXX_RUNTIME: r"_+(cxa|cxx|gxx|gcc|Unwind)_|__dynamic_cast|(cplus_demangle|d|uw)_|execute_(cfa|stack)",
    CORE: r"_?Ort",
}
_PREFIX_PATTERNS = tuple((component, re.compile(pattern)) for component, pattern in _PREFIXES.items())

# Itanium mangling: a vtable, guard, thunk or local name leads on to the name of what it belongs to.
_LEAD = re.compile(r"_Z(?:T[VTISCHW]|G[VR]|Tc?(?:h n?\d+_|v n?\d+_n?\d+_)+|GTt|Z|N[rVKRO]*|L)*", re.VERBOSE)
_STD = re.compile(r"S[tabsiod]")
_LENGTH = re.compile(r"L?(\d{1,4})")
_TYPE_ARGUMENT = re.compile(r"N[rVK]*(?=\d)")
# Kernels, optimizers and the core share one namespace. A class gives itself away by what it overrides.
_METHODS = {
    "7ComputeEPNS_15OpKernelContextE": PROVIDERS,
    "9ApplyImplERNS_5GraphE": OPTIMIZER,
    "16SatisfyConditionERKNS_5GraphE": OPTIMIZER,
}
# A template over a lambda spells out the method that the lambda stands in.
_LAMBDA = re.compile(r"Ul|\$_")
_KERNEL_NAME = re.compile(r"Einsum|Quantize|TopK|Reduce|^math$")
_KERNEL_SIGNATURE = re.compile(r"OpKernel(Context|Info)|BuildKernelCreateInfo|BroadcastHelper|_kCpuExec")
_OPTIMIZER_NAME = re.compile(r"Fusion|Transformer|Optimizer|optimizer_utils|graph_utils|QDQ|Selector|Action")


def classify(names: Iterable[str]) -> dict[str, str]:
    """The component of each symbol whose name tells it."""
    scopes = {name: _scope(name) for name in names}
    classes = {
        scope[1]: component
        for name, scope in scopes.items()
        for method, component in _METHODS.items()
        if method in name and len(scope) > 1 and scope[0] == "onnxruntime" and not _LAMBDA.search(name)
    }
    components = {name: _component(name, scope, classes) for name, scope in scopes.items()}
    return {name: component for name, component in components.items() if component}


def _scope(name: str) -> tuple[str, ...]:
    """The leading names of a symbol, outermost first. A standard template takes those of its argument."""
    lead = _LEAD.match(name)
    if not lead:
        return (name,)
    scope = ("std",) if _STD.match(name, lead.end()) else _identifiers(name, lead.end())
    if scope and scope[0] not in _GENERIC_NAMESPACES:
        return scope
    arguments = (_identifiers(name, match.end()) for match in _TYPE_ARGUMENT.finditer(name, lead.end()))
    return next((each for each in arguments if each and each[0] in _NAMESPACES), scope)


def _identifiers(name: str, position: int) -> tuple[str, ...]:
    found = []
    while length := _LENGTH.match(name, position):
        position = length.end() + int(length[1])
        found.append(name[length.end() : position])
    return tuple(each for each in found if not each.startswith("_GLOBAL__N"))


def _component(name: str, scope: tuple[str, ...], classes: dict[str, str]) -> str | None:
    if not scope:
        # operator new and delete, and the type information of built-in types.
        return CXX_RUNTIME if re.match(r"_Z(n[wa]|d[la]|T[IS]P?K?[a-z]$)", name) else None
    if scope[0] in _GENERIC_NAMESPACES:
        return CXX_RUNTIME
    if scope[0] == "onnxruntime" and len(scope) > 1:
        inner = scope[1]
        if known := _INNER_NAMESPACES.get(inner) or classes.get(inner):
            return known
        if _OPTIMIZER_NAME.search(inner):
            return OPTIMIZER
        if _KERNEL_NAME.search(inner) or (_KERNEL_SIGNATURE.search(name) and "OpKernel" not in inner):
            return PROVIDERS
    by_prefix = (component for component, pattern in _PREFIX_PATTERNS if pattern.match(scope[0]))
    return _NAMESPACES.get(scope[0]) or next(by_prefix, None)
