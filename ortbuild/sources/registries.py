"""Read from upstream's source which kernels each provider of a Plan registers."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ortbuild.recipe.kernels import ANY_DOMAIN, Kernel, element_type
from ortbuild.recipe.plan import Plan, is_on
from ortbuild.recipe.tables import EpRow, arch_row, platform_row, tables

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
_DEFINED_TEST = re.compile(r"\s*(!?)\s*defined\s*\(?\s*(\w+)\s*\)?\s*")


def read_kernels(plan: Plan, runtime: Path) -> dict[str, list[Kernel]]:
    """A provider is left out if its operators cannot be read from the source."""
    by_provider = {}
    for ep in plan.eps:
        row = tables(plan.own_rows).eps[ep]
        texts = [
            _preprocess(path.read_text(encoding="utf-8", errors="replace"), _defined_macros(plan))
            for path in registry_files(row, runtime)
            if not (is_on(plan.cmake.get("onnxruntime_DISABLE_CONTRIB_OPS", "")) and "contrib" in path.name)
        ]
        kernels = [kernel for text in texts for kernel in _kernels(text, row.operator_pattern)]
        # A reduced build's table may be empty, and a fork's may have a form that cannot be read here.
        if kernels or (texts and ep == "cpu" and plan.reduction):
            by_provider[ep] = list(dict.fromkeys(kernels))
    return by_provider


def registry_files(row: EpRow, runtime: Path) -> list[Path]:
    return [path for name in row.registries if (path := runtime / "onnxruntime" / name).is_file()]


def _parse_entry(entry: re.Match[str]) -> Kernel | None:
    _, domain, *rest = (word.strip() for word in entry[2].split(","))
    versions = [int(word) for word in rest[: 2 if "VERSIONED" in entry[1] else 1] if word.isdecimal()]
    if not versions or len(rest) <= len(versions):
        return None
    types, until = rest[len(versions) : -1], versions[1] if len(versions) > 1 else None
    return Kernel(
        _DOMAINS.get(domain, ANY_DOMAIN),
        rest[-1],
        versions[0],
        until,
        element_type(types[0]) if types else None,
    )


def row_reader(text: str) -> Callable[[str], Kernel | None]:
    """Return a function that parses a row, with the macros of the file `text` expanded."""
    expand = _expander(text)

    def read(row: str) -> Kernel | None:
        entry = _ENTRY.match(expand(row))
        return _parse_entry(entry) if entry else None

    return read


def _kernels(text: str, operator_pattern: str | None) -> Iterator[Kernel]:
    if operator_pattern:
        return (Kernel(ANY_DOMAIN, name) for name in re.findall(operator_pattern, text))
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
    arguments = dict(zip(map(str.strip, parameters.split(",")), call[1].split(","), strict=False))
    return re.sub(r"\w+", lambda word: arguments.get(word[0], word[0]), body)


def _defined_macros(plan: Plan) -> set[str]:
    """Upstream names most of its macros after the options that set them."""
    macros = {name.removeprefix("onnxruntime_") for name, value in plan.cmake.items() if is_on(value)}
    macros |= {f"ORT_{name}" for name in macros}
    has_half_kernels = arch_row(plan.arch).half_kernels and not platform_row(plan.platform).is_apple
    return macros | ({"MLAS_F16VEC_INTRINSICS_SUPPORTED"} if has_half_kernels else set())


def _preprocess(text: str, macros: set[str]) -> str:
    """Remove comments, and the lines that preprocessor conditions exclude."""
    kept = []
    # For each open condition: whether this branch is active, and whether any branch has been.
    conditions: list[tuple[bool, bool]] = []
    for line in _COMMENT.sub("", text.replace("\\\n", " ")).splitlines():
        if not (directive := _DIRECTIVE.match(line)):
            if all(active for active, _ in conditions):
                kept.append(line)
            continue
        word, test = directive.groups()
        taken = conditions.pop()[1] if word in ("elif", "else", "endif") and conditions else False
        test = {"ifdef": f"defined {test}", "ifndef": f"!defined {test}", "else": ""}.get(word, test)
        if word != "endif":
            active = not taken and _evaluate(test, macros)
            conditions.append((active, active or taken))
    return "\n".join(kept)


def _evaluate(condition: str, macros: set[str]) -> bool:
    """Any test other than `defined` counts as true."""

    def is_true(text: str) -> bool:
        test = _DEFINED_TEST.fullmatch(text)
        return not test or (test[2] in macros) != bool(test[1])

    return any(all(map(is_true, choice.split("&&"))) for choice in condition.split("||"))
