"""Find the sources that define a link's undefined symbols, so that a reduced library compiles no others.

This is a text search, and need not be exact. An extra file only costs time, and a missed one makes the next
link fail with the symbols to search for next.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ortbuild.compile.includes import IncludeGraph, TreeFile
from ortbuild.compile.units import Unit

# In the linker's output:
# lld's "undefined hidden symbol: Run(int)", or GNU ld's "undefined reference to `Run(int)'"
_UNDEFINED = re.compile(r"undefined (?:(?:hidden|protected) )?symbol: (.+)|undefined reference to [`'](.+)'")
# `Gemm` in `BuildKernelCreateInfo<cuda::kCudaExecutionProvider_Gemm_kOnnxDomain_ver13_float>()`
_REGISTERED_OPERATOR = re.compile(r"BuildKernelCreateInfo<[\w:]*?ExecutionProvider_(\w+?)_k\w+Domain_ver")
# `vtable for cuda::Conv<float>`
_CLASS_DATA = re.compile(r"^(?:vtable|typeinfo|VTT) for ")
# `(anonymous namespace)::`, `(cuda::Mode)` in `Slice<(cuda::Mode)1>(int)`, or `[abi:cxx11]`
_QUALIFIER = re.compile(r"\(anonymous namespace\)::|\([\w:]+\)(?=-?\d)|\[abi:\w+\]")

# In source code:
_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# `<float>` in `Conv<Span<float>>`
_INNERMOST_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>(){};]*>")
# `Status Conv::Compute(` or `const int kSizes[`, unindented, as upstream does not indent for a namespace
_DEFINITION_START = re.compile(
    r"^(?!namespace|using|class|struct|extern|return)[A-Za-z_][^\n(=\[]*[(=\[]", re.MULTILINE
)
# `Conv::Compute` or `kSizes` in those
_DEFINED_NAME = re.compile(r"((?:\w+::)?~?\w+)\s*[(=\[]")
# `#define SPECIALIZE(T) ...`, with its continuation lines
_MACRO_DEFINITION = re.compile(r"^#define(?:.*\\\r?\n)*.*", re.MULTILINE)
# `template void SliceImpl(`
_INSTANTIATION = re.compile(r"\btemplate\s+\w[^(;]*\(")
# `Impl_##name(`, `name##Impl(` or `Impl_##name##_v2(`
_PASTED_FUNCTION = re.compile(r"\b(\w+)##(\w+)(?:##(\w+))?\s*\(")
# `Add` and `float` in `SPECIALIZE(Add, float)`
_ONE_WORD_ARGUMENT = re.compile(r"[(,][\s\\]*(\w+)[\s\\]*(?=[,)])")
# `cuda` in `namespace cuda {`
_NAMESPACE = re.compile(r"^namespace (\w+)", re.MULTILINE)
# `ONNX_OPERATOR_TYPED_KERNEL_EX`
_KERNEL_REGISTRATION = re.compile(r"\bONNX_OPERATOR_\w*KERNEL_EX\b")


@dataclass(frozen=True)
class _SourceIndex:
    names: frozenset[str] = frozenset()
    """What it seems to define: `function`, `Class::method`, and `Class::` for the class's vtable."""
    operators: frozenset[str] = frozenset()
    """If it registers kernels, every one-word argument in it, as any may name an operator."""
    words: frozenset[str] = frozenset()


def undefined_symbols(output: str) -> list[str]:
    return sorted({lld or gnu for lld, gnu in _UNDEFINED.findall(output)})


class OptionalSources:
    """The sources that are compiled only once a link needs them."""

    def __init__(self, units: Iterable[Unit], graph: IncludeGraph) -> None:
        self._indexes = {unit: _index_source(unit, graph) for unit in units}

    @property
    def remaining(self) -> list[Unit]:
        return list(self._indexes)

    def take(self, symbols: Sequence[str]) -> list[Unit]:
        """Remove and return the sources that define these symbols, else those that mention one, else all."""
        names, operators = set(), set()
        for symbol in symbols:
            if registration := _REGISTERED_OPERATOR.search(symbol):
                operators.add(registration[1])
            else:
                names.add(_name_in_source(symbol))
        units = self._defining(names, operators) or self._mentioning(names | operators) or self.remaining
        for unit in units:
            del self._indexes[unit]
        return units

    def _defining(self, names: set[str], operators: set[str]) -> list[Unit]:
        indexes = self._indexes.items()
        return [unit for unit, index in indexes if index.names & names or index.operators & operators]

    def _mentioning(self, names: set[str]) -> list[Unit]:
        word_sets = [set(_WORD.findall(name)) for name in names]
        indexes = self._indexes.items()
        return [unit for unit, index in indexes if any(words <= index.words for words in word_sets)]


def _name_in_source(symbol: str) -> str:
    """Shorten a demangled symbol to the form in `_SourceIndex.names`."""
    signature = _strip_template_arguments(_QUALIFIER.sub("", symbol))
    qualified_name = signature.partition("(")[0].split()[-1]
    *scopes, name = qualified_name.split("::")
    if _CLASS_DATA.match(symbol):
        return f"{name}::"
    return f"{scopes[-1]}::{name}" if scopes and _looks_like_class(scopes[-1]) else name


def _index_source(unit: Unit, graph: IncludeGraph) -> _SourceIndex:
    source = graph.file(unit.source)
    if not source:
        return _SourceIndex()
    # The header named after a source may list its macros' arguments, and a .cuh one may hold all its code.
    headers = [file for file in graph.included_by(source, unit.command) if _is_header_of(source, file)]
    code = _code_of([source, *(header for header in headers if header.path.endswith(".cuh"))])
    arguments = frozenset(_ONE_WORD_ARGUMENT.findall(_code_of([source, *headers])))
    operators = arguments if _KERNEL_REGISTRATION.search(code) else frozenset()
    return _SourceIndex(_defined_names(code, arguments), operators, frozenset(_WORD.findall(code)))


def _defined_names(code: str, macro_arguments: frozenset[str]) -> frozenset[str]:
    stripped = _strip_template_arguments(code)
    macros = "\n".join(_MACRO_DEFINITION.findall(stripped))
    definitions = _DEFINITION_START.findall(stripped) + _INSTANTIATION.findall(macros.replace("\\\n", " "))
    names = set(_DEFINED_NAME.findall("\n".join(definitions)))
    # A file that defines a method may hold the vtable of its class.
    names |= {name.partition("::")[0] + "::" for name in names if "::" in name}
    names |= _pasted_names(macros, macro_arguments)
    # `_name_in_source` keeps a namespace that looks like a class.
    namespaces = set(filter(_looks_like_class, _NAMESPACE.findall(code)))
    return frozenset(names | {f"{namespace}::{name}" for namespace in namespaces for name in names})


def _pasted_names(macros: str, arguments: frozenset[str]) -> set[str]:
    """In `a##b##c`, either `a` or `b` may be the macro's parameter, so try each argument as both."""
    names = set()
    for first, second, third in _PASTED_FUNCTION.findall(macros):
        for argument in arguments:
            names |= {argument + second, first + argument + third}
    return names


def _looks_like_class(scope: str) -> bool:
    """Class names have capitals, and most namespaces have none."""
    return not scope.islower()


def _is_header_of(source: TreeFile, header: TreeFile) -> bool:
    """For `slice_impl.cu`, both `slice_impl.h` and `slice.h` are."""
    return posixpath.splitext(source.path)[0].startswith(posixpath.splitext(header.path)[0])


def _strip_template_arguments(text: str) -> str:
    while (shorter := _INNERMOST_TEMPLATE_ARGUMENTS.sub("", text)) != text:
        text = shorter
    return text


def _code_of(files: Iterable[TreeFile]) -> str:
    return _COMMENT.sub("", "\n".join(file.data.decode(errors="replace") for file in files))
