"""Scan a C++ file for the names that it would leak into the files after it in a batch.

This is not a parser. A missed name costs a failed batch, which is then split. An extra name
costs a slightly smaller batch.
"""

import re
from collections.abc import Iterator
from functools import cached_property

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]*|[^'\\\n])'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"#.*")
_MACRO = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_INCLUDE = re.compile(r"#[ \t]*include\b")
_IF_UNDEFINED = re.compile(r"(?:ifndef|!\s*defined)\W*(\w+)")
_GUARD = re.compile(r"\s*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\s")
_ONCE = re.compile(r"#\s*pragma\s+once")
_DEFINITION = re.compile(r"\b(?:class|struct|enum|inline|template|static)\b[^;{]*\{")
_SPECIALIZATION = re.compile(r"template\s*<\s*>")
_LISTED_CLASS = re.compile(r"\nclass\s+[A-Z_]+\([^()]*\)\s*;")
_TOP_LEVEL_MACRO_CALL = re.compile(r"\n[A-Z][A-Z0-9_]+\(")
_UNSCOPED_ENUM = re.compile(r"enum\b(?!\s+(?:class|struct)\b)[^()]*$")
_FREE_NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")
_STATEMENT_END = re.compile(r"[{};]")
_PARENTHESES = re.compile(r"\([^()]*\)")
_ANGLES = re.compile(r"<[^<>]*>")
_MACRO_CALL = re.compile(r"\b(?:[A-Z][A-Z0-9]*_[A-Z0-9_]+|__attribute__|alignas|decltype)\s*@")
_NAMESPACE = re.compile(r"(?:\bnamespace\b\s*([\w:]*)|\b(extern))\s*$")
_TYPE = re.compile(
    r"\b(?:class|struct|union|enum)\s+(?:class\s+|struct\s+)?(\w+)\s*(?:final\s*)?(?::(?!:)|$)"
)
_DECLARATOR = re.compile(r"(::\s*~?)?\b([A-Za-z_]\w*)\s*(?:[@=\[]|$)")
# What is left in the place of a name by an unnamed type or a pointer to a function.
_KEYWORDS = {"struct", "union", "enum", "void", "bool", "int", "char", "float", "const"}
_INTERNAL = re.compile(r"\b(?:static|const|constexpr|inline|template|using|typedef)\b")


class ScannedSource:
    """The names in a file. Each property is computed on first use, as few are needed for a header."""

    def __init__(self, text: str = "") -> None:
        self._text = _COMMENT_OR_LITERAL.sub(" ", text.replace("\\\r\n", " ").replace("\\\n", " "))

    @cached_property
    def declared(self) -> frozenset[str]:
        """Types, constants and inline or static functions at namespace level, with their namespaces."""
        return frozenset(_declared_names(_DIRECTIVE.sub("", self._text)))

    @cached_property
    def private(self) -> frozenset[str]:
        """The declared names without namespaces, and the macros that it defines only if they are unset."""
        fallbacks = set(self.macros) & set(_IF_UNDEFINED.findall(self._text) if self.macros else ())
        return frozenset(name.rpartition("::")[2] for name in self.declared) | fallbacks

    @cached_property
    def mentioned(self) -> frozenset[str]:
        return frozenset(_FREE_NAME.findall(self._text))

    @cached_property
    def macros(self) -> tuple[str, ...]:
        """The macros that it defines or undefines."""
        return tuple(dict.fromkeys(_MACRO.findall(self._text)))

    @cached_property
    def configuration_macros(self) -> frozenset[str]:
        """Macros that are set ahead of an `#include`, and so may be meant to change a header."""
        last_include = max((match.start() for match in _INCLUDE.finditer(self._text)), default=0)
        return frozenset(_MACRO.findall(self._text, 0, last_include))

    @cached_property
    def guarded(self) -> bool:
        """Whether a second `#include` of it does nothing."""
        return bool(_GUARD.match(self._text) or _ONCE.search(self._text))

    @cached_property
    def has_definitions(self) -> bool:
        return bool(_DEFINITION.search(self._text))

    @cached_property
    def specializes(self) -> bool:
        return bool(_SPECIALIZATION.search(self._text))

    @cached_property
    def has_extern_templates(self) -> bool:
        return "extern template" in self._text

    @cached_property
    def macro_calls(self) -> int:
        """The count at the top level. Each tends to register a kernel, which instantiates templates."""
        return len(_TOP_LEVEL_MACRO_CALL.findall(self._text))

    @cached_property
    def is_registry(self) -> bool:
        """Whether it lists the kernels or schemas that other files define by specializing a template."""
        return bool(_LISTED_CLASS.search(self._text))


def _declared_names(code: str) -> Iterator[str]:
    namespaces: list[str | None] = []  # None is the anonymous one, and "" an extern block.
    body_depth = start = 0
    in_enum = False
    for mark in _STATEMENT_END.finditer(code):
        text, start = code[start : mark.start()], mark.end()
        names: list[str | None] = []
        if body_depth:
            body_depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            names = re.findall(r"(?:^|,)\s*(\w+)", text) if in_enum else []
        elif mark[0] == "}":
            del namespaces[-1:]
        elif mark[0] == "{" and (opened := _NAMESPACE.search(text)):
            namespaces.append("" if opened[2] else opened[1] or None)
        else:
            body_depth = int(mark[0] == "{")
            in_enum = bool(body_depth and _UNSCOPED_ENUM.search(text))
            names = [_private_name(text, has_body=bool(body_depth), anonymous=None in namespaces)]
        yield from (
            "::".join(filter(None, [*namespaces, name])) for name in names if name and name not in _KEYWORDS
        )


def _private_name(statement: str, *, has_body: bool, anonymous: bool) -> str | None:
    """The name that a namespace-level statement declares, unless other files are meant to use it."""
    text = _collapse(_PARENTHESES, "@", statement)
    if (
        "(" in text
        or ")" in text
        or _SPECIALIZATION.search(text)
        or re.search(r"\b(?:operator|static_assert)\b", text)
    ):
        return None
    text = _collapse(_ANGLES, " ", _MACRO_CALL.sub(" ", text)).strip()
    if text.startswith("using namespace"):
        return None
    if kind := _TYPE.search(text):
        return kind[1] if has_body or anonymous else None
    declarator = _DECLARATOR.search(text)
    if not declarator or declarator[1] or not declarator.start():
        return None
    return declarator[2] if anonymous or _INTERNAL.search(text, endpos=declarator.start()) else None


def _collapse(innermost: re.Pattern[str], mark: str, text: str) -> str:
    replaced = 1
    while replaced:
        text, replaced = innermost.subn(mark, text)
    return text
