"""Read from upstream's source which kernels each provider of a Plan registers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ortbuild.recipe.kernels import ANY_DOMAIN, Kernel, element_type
from ortbuild.recipe.plan import Plan, is_on
from ortbuild.recipe.tables import arch_row, platform_row, tables

ROW = re.compile(r"BuildKernelCreateInfo<\s*\w+\([^()]*\)\s*>\s*,?")
"""One row of a registry's table."""
_ENTRY = re.compile(r"BuildKernelCreateInfo<\s*ONNX_OPERATOR_(\w*)KERNEL_CLASS_NAME\(([^()]*)\)\s*>")
_DOMAINS = {
    "kOnnxDomain": "ai.onnx",
    "kMLDomain": "ai.onnx.ml",
    "kMSDomain": "com.microsoft",
    "kMSNchwcDomain": "com.microsoft.nchwc",
    "kMSInternalNHWCDomain": "com.ms.internal.nhwc",
    "kPytorchAtenDomain": "org.pytorch.aten",
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MACRO = re.compile(r"^#define (\w+)\(([^)]*)\)(.*KERNEL_CLASS_NAME.*)$", re.MULTILINE)
_DIRECTIVE = re.compile(r"\s*#\s*(ifdef|ifndef|if|elif|else|endif)\b(.*)")
_TEST = re.compile(r"\s*(!?)\s*defined\s*\(?\s*(\w+)\s*\)?\s*")


def read_kernels(plan: Plan, runtime: Path) -> dict[str, list[Kernel]]:
    """A provider is left out if its operators cannot be read from the source."""
    found = {}
    for ep in plan.eps:
        row = tables().eps[ep]
        texts = [
            _compiled(path.read_text(encoding="utf-8", errors="replace"), _macros(plan))
            for path in registry_files(ep, runtime)
            if not (is_on(plan.cmake.get("onnxruntime_DISABLE_CONTRIB_OPS", "")) and "contrib" in path.name)
        ]
        kernels = [
            kernel
            for text in texts
            for kernel in (_names(text, row.operator_pattern) if row.operator_pattern else _entries(text))
        ]
        # A reduced build's table may be empty, and a fork's may have a form that is not known here.
        if kernels or (texts and ep == "cpu" and plan.reduction):
            found[ep] = list(dict.fromkeys(kernels))
    return found


def registry_files(ep: str, runtime: Path) -> list[Path]:
    return [
        path for name in tables().eps[ep].registries if (path := runtime / "onnxruntime" / name).is_file()
    ]


def _parse_entry(entry: re.Match[str]) -> Kernel | None:
    _, domain, *rest = (word.strip() for word in entry[2].split(","))
    versions = [int(word) for word in rest[: 2 if "VERSIONED" in entry[1] else 1] if word.isdecimal()]
    if not versions or len(rest) <= len(versions):
        return None
    types, until = rest[len(versions) : -1], versions[1] if versions[1:] else None
    return Kernel(
        _DOMAINS.get(domain, ANY_DOMAIN),
        rest[-1],
        versions[0],
        until,
        element_type(types[0]) if types else None,
    )


def _names(text: str, pattern: str) -> Iterator[Kernel]:
    return (Kernel(ANY_DOMAIN, name) for name in re.findall(pattern, text))


def row_reader(text: str) -> Callable[[str], Kernel | None]:
    """For the rows of one file."""
    expand = _expander(text)

    def read(row: str) -> Kernel | None:
        entry = _ENTRY.match(expand(row))
        return _parse_entry(entry) if entry else None

    return read


def _entries(text: str) -> Iterator[Kernel]:
    return filter(None, map(_parse_entry, _ENTRY.finditer(_expander(text)(_MACRO.sub("", text)))))


def _expander(text: str) -> Callable[[str], str]:
    """Some files have macros of their own, for a whole row or for the class in it."""
    macros = _MACRO.findall(re.sub(r"\\\r?\n", " ", text))

    def expand(code: str) -> str:
        for name, parameters, body in macros:
            code = re.sub(rf"\b{name}\(([^()]*)\)", partial(_expand, parameters, body), code)
        return code

    return expand


def _expand(parameters: str, body: str, call: re.Match[str]) -> str:
    given = dict(zip(map(str.strip, parameters.split(",")), call[1].split(","), strict=False))
    return re.sub(r"\w+", lambda word: given.get(word[0], word[0]), body)


def _macros(plan: Plan) -> set[str]:
    """Upstream names most of its macros after the options that set them."""
    macros = {name.removeprefix("onnxruntime_") for name, value in plan.cmake.items() if is_on(value)}
    macros |= {f"ORT_{name}" for name in macros}
    has_half_kernels = arch_row(plan.arch).half_kernels and not platform_row(plan.platform).is_apple
    return macros | ({"MLAS_F16VEC_INTRINSICS_SUPPORTED"} if has_half_kernels else set())


def _compiled(text: str, macros: set[str]) -> str:
    """Without comments, and without the lines that a condition leaves out."""
    kept = []
    # For each open condition: whether this branch holds, and whether any has.
    conditions: list[tuple[bool, bool]] = []
    for line in _COMMENT.sub("", text.replace("\\\n", " ")).splitlines():
        if not (directive := _DIRECTIVE.match(line)):
            kept += [line] * all(holds for holds, _ in conditions)
            continue
        word, test = directive.groups()
        taken = conditions.pop()[1] if word in ("elif", "else", "endif") and conditions else False
        test = {"ifdef": f"defined {test}", "ifndef": f"!defined {test}", "else": ""}.get(word, test)
        holds = not taken and _holds(test, macros)
        conditions += [(holds, holds or taken)] * (word != "endif")
    return "\n".join(kept)


def _holds(condition: str, macros: set[str]) -> bool:
    """A test of anything but `defined` is taken to hold."""

    def holds(text: str) -> bool:
        test = _TEST.fullmatch(text)
        return not test or (test[2] in macros) != bool(test[1])

    return any(all(map(holds, choice.split("&&"))) for choice in condition.split("||"))
