"""Find the sources that define what a link lacks, so that a reduced library compiles no others.

This goes by the text alone. A file too many costs time, and a file too few makes the link ask again.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ortbuild.compile.includes import IncludeGraph, TreeFile
from ortbuild.compile.units import Unit

_UNDEFINED = re.compile(r"undefined (?:(?:hidden|protected) )?symbol: (.+)|undefined reference to [`'](.+)'")
_REGISTRATION = re.compile(r"BuildKernelCreateInfo<[\w:]*?ExecutionProvider_(\w+?)_k\w+Domain_ver")
_OF_CLASS = re.compile(r"^(?:vtable|typeinfo|VTT) for ")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>(){};]*>")
# Upstream indents nothing for a namespace, so the head of a definition starts its line.
_HEAD = re.compile(r"^(?!namespace|using|class|struct|extern|return)[A-Za-z_][^\n(=\[]*[(=\[]", re.MULTILINE)
_MACRO_BODY = re.compile(r"^#define(?:.*\\\r?\n)*.*", re.MULTILINE)
_CALLED = re.compile(r"((?:\w+::)?~?\w+)\s*[(=\[]")
_PASTED = re.compile(r"\b(\w+)##(\w+)(?:##(\w+))?\s*\(")
_ARGUMENT = re.compile(r"[(,][\s\\]*(\w+)[\s\\]*(?=[,)])")
_NAMESPACE = re.compile(r"^namespace (\w+)", re.MULTILINE)
_KERNEL_MACRO = re.compile(r"\bONNX_OPERATOR_\w*KERNEL_EX\b")


@dataclass(frozen=True)
class _Definitions:
    """What a source seems to define."""

    names: frozenset[str]
    """`function`, `Class::method` and `Class::`."""
    operators: frozenset[str]
    """If it registers kernels, every word that it gives to a macro."""
    words: frozenset[str]


def undefined_symbols(output: str) -> list[str]:
    return sorted({lld or gnu for lld, gnu in _UNDEFINED.findall(output)})


class OptionalSources:
    def __init__(self, units: Iterable[Unit], graph: IncludeGraph) -> None:
        self._offers = {unit: _offer(unit, graph) for unit in units}

    @property
    def waiting(self) -> list[Unit]:
        return list(self._offers)

    def take(self, symbols: Sequence[str]) -> list[Unit]:
        """The sources that seem to define these symbols, else those that mention one, else all the rest."""
        operators = {found[1] for symbol in symbols if (found := _REGISTRATION.search(symbol))}
        names = {name for symbol in symbols if not _REGISTRATION.search(symbol) for name in _names_of(symbol)}
        mentions = [set(re.findall(r"\w+", name)) for name in names | operators]
        offers = self._offers.items()
        taken = (
            [unit for unit, offer in offers if offer.names & names or offer.operators & operators]
            or [unit for unit, offer in offers if any(words <= offer.words for words in mentions)]
            or self.waiting
        )
        for unit in taken:
            del self._offers[unit]
        return taken


def _without_templates(text: str) -> str:
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", text)) != text:
        text = shorter
    return text


def _names_of(symbol: str) -> set[str]:
    # A template argument can hold a cast: `(onnxruntime::cuda::Mode)1`.
    bare = _without_templates(re.sub(r"\([\w:]+\)(?=-?\d)|\[abi:\w+\]", "", symbol))
    *scopes, name = bare.partition("(")[0].split()[-1].split("::")
    if _OF_CLASS.match(symbol):
        return {f"{name}::"}
    # Classes have capitals, and most namespaces have none.
    return {f"{scopes[-1]}::{name}"} if scopes and not scopes[-1].islower() else {name}


def _offer(unit: Unit, graph: IncludeGraph) -> _Definitions:
    file = graph.file(unit.source)
    if not file:
        return _Definitions(frozenset(), frozenset(), frozenset())
    stem = posixpath.splitext(unit.source)[0]
    # Its own header may list what its macros define, and a .cuh file may be the whole of it.
    beside = [each for each in graph.included_by(file, unit.command) if stem.startswith(_stem(each))]
    text = _code([file, *(each for each in beside if each.path.endswith(".cuh"))])
    arguments = set(_ARGUMENT.findall(_code([file, *beside])))
    plain = _without_templates(text)
    macros = "\n".join(_MACRO_BODY.findall(plain))
    instances = "\n".join(re.findall(r"\btemplate\s+\w[^(;]*\(", macros.replace("\\\n", " ")))
    names = set(_CALLED.findall("\n".join([*_HEAD.findall(plain), instances])))
    names |= {name.partition("::")[0] + "::" for name in names if "::" in name}
    for before, _, after in _PASTED.findall(macros):
        names |= {name for word in arguments for name in (f"{before}{word}{after}", f"{word}{_}")}
    scopes = {scope for scope in _NAMESPACE.findall(text) if not scope.islower()}
    names |= {f"{scope}::{name}" for scope in scopes for name in names}
    operators = arguments if _KERNEL_MACRO.search(text) else ()
    return _Definitions(frozenset(names), frozenset(operators), frozenset(re.findall(r"\w+", text)))


def _stem(file: TreeFile) -> str:
    return posixpath.splitext(file.path)[0]


def _code(files: Iterable[TreeFile]) -> str:
    return _COMMENT.sub("", "\n".join(file.data.decode(errors="replace") for file in files))
