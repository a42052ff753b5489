"""Apply the C preprocessor's conditions to one file, without following its includes."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)(.*)")
_DEFINITION = re.compile(r"\s*(\w+)(.*)")
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|\s(\w+))")
_FEATURE_TEST = re.compile(r"\b__has_\w+\s*\([^()]*\)")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_SDK_VERSION = re.compile(r"[A-Z][A-Z_]*_VERSION")
_NEWEST = "0x7FFFFFFF"
_UNARY: Mapping[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}


def _divide(left: int, right: int) -> int:
    """C rounds towards zero."""
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_BINARY: Mapping[str, Callable[[int, int], int]] = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift, ">>": operator.rshift},
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
}


class ConditionError(ValueError):
    """A condition that is malformed, or that calls a macro."""


def active_text(text: str, predefined: Mapping[str, str]) -> str:
    """The text without comments, conditions and the lines that those exclude. Macros stay unexpanded.

    An SDK's headers are taken to be the newest: `__has_include` is true, and an unknown `X_VERSION` is high.
    """
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", re.sub(r"\\\r?\n", "", text))
    macros = dict.fromkeys(filter(_SDK_VERSION.fullmatch, _tested_names(text)), _NEWEST) | dict(predefined)
    kept = []
    # For each open condition: whether this branch is active, and whether the later ones are ruled out.
    conditions: list[tuple[bool, bool]] = []
    for line in text.splitlines():
        word, rest = directive.groups() if (directive := _DIRECTIVE.match(line)) else ("", "")
        is_active = not conditions or conditions[-1][0]
        if word in ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif"):
            if not word.startswith("if") and not conditions:
                raise ConditionError(f"#{word} has no #if")
            is_settled = not is_active if word.startswith("if") else conditions.pop()[1]
            if word != "endif":
                is_taken = not is_settled and (
                    word == "else" or _holds(word.removeprefix("el"), rest, macros)
                )
                conditions.append((is_taken, is_taken or is_settled))
        elif is_active:
            kept.append(line)
            if word in ("define", "undef") and (definition := _DEFINITION.match(rest)):
                macros.pop(definition[1], None)
                macros |= {definition[1]: definition[2]} if word == "define" else {}
    if conditions:
        raise ConditionError("an #if has no #endif")
    return "\n".join(kept)


def _tested_names(text: str) -> set[str]:
    """The names in `#if` and `#elif` that the file does not define."""
    tested = _NAME.findall(" ".join(re.findall(r"^[ \t]*#[ \t]*(?:el)?if\b(.*)", text, re.MULTILINE)))
    return set(tested) - set(re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", text, re.MULTILINE))


def _holds(word: str, condition: str, macros: Mapping[str, str]) -> bool:
    if word != "if":
        return (condition.strip() in macros) == (word == "ifdef")
    from pycparser import c_parser  # Slow to import.

    code = _DEFINED.sub(lambda test: f" {int((test[1] or test[2]) in macros)} ", condition)
    code = _expand(_FEATURE_TEST.sub("1", code), macros)
    try:
        return bool(_value(c_parser.CParser().parse(f"int value = ({code});").ext[0].init))
    except (c_parser.ParseError, ValueError, KeyError, ZeroDivisionError) as error:
        raise ConditionError(f"cannot evaluate `{condition.strip()}`") from error


def _expand(code: str, macros: Mapping[str, str]) -> str:
    def replace(name: re.Match[str]) -> str:
        if name[0] not in macros:
            return "1" if name[0] == "true" else "0"
        return f" {_expand(macros[name[0]], {key: macros[key] for key in macros.keys() - {name[0]}})} "

    return _NAME.sub(replace, code)


def _value(node: Any) -> int:
    """Of an expression from pycparser. All numbers count as signed."""
    match type(node).__name__:
        case "Constant":
            digits = node.value.rstrip("uUlL")
            return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
        case "UnaryOp":
            return int(_UNARY[node.op](_value(node.expr)))
        case "TernaryOp":
            return _value(node.iftrue if _value(node.cond) else node.iffalse)
        case "BinaryOp" if node.op in ("&&", "||"):
            return int((all if node.op == "&&" else any)(map(_value, (node.left, node.right))))
        case "BinaryOp":
            return int(_BINARY[node.op](_value(node.left), _value(node.right)))
    raise ValueError("it is not a constant")
