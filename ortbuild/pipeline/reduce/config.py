"""Upstream's operator config files: lines of `domain;opset,...;Operator,Operator{types as JSON},...`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortbuild.recipe.kernels import CXX_TYPES, RequiredOperator, element_type
from ortbuild.util.errors import InputError
from ortbuild.util.files import read_text

CONFIG_LIMIT = 1_000_000
_LINE = re.compile(r"([\w.-]*)\s*;\s*(\d{1,4}(?:\s*,\s*\d{1,4})*)\s*;(.*)")
_OPERATOR = re.compile(r"[\s,]*([A-Za-z_]\w*)\s*", re.ASCII)
_GLOBAL_TYPES, _ALL_OPERATORS = "!globally_allowed_types;", "!no_ops_specified_means_all_ops_are_required"
# Shapes and indices are computed in these, and a config names only the types that it saw.
_INDEX_TYPES = ("int32", "int64")


def read_config(path: Path) -> list[RequiredOperator]:
    required: list[RequiredOperator] = []
    allowed: tuple[str, ...] | None = None
    for number, raw in enumerate(read_text(path, limit=CONFIG_LIMIT, what="operator config").split("\n"), 1):
        line = raw.strip()
        try:
            if line.lower().startswith(_GLOBAL_TYPES):
                names = map(str.strip, line[len(_GLOBAL_TYPES) :].split(","))
                allowed = _types(filter(None, names))
            elif line and not line.startswith("#") and line.lower() != _ALL_OPERATORS:
                required += _operators(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                "bad-ops-config", f"{path}, line {number}: {error}.", "Write it like `ai.onnx;17;Add,MatMul`."
            ) from error
    if not required:
        advice = "Name some, or leave out --ops-config to keep all."
        raise InputError("bad-ops-config", f"{path} names no operator.", advice)
    return [operator._replace(types=operator.types or allowed) for operator in required]


def _operators(line: str) -> Iterator[RequiredOperator]:
    if not (parts := _LINE.fullmatch(line)):
        raise ValueError("it is not a domain, opsets and operators, with `;` between them")
    listed, offset = parts[3].rstrip(", \t"), 0
    while offset < len(listed):
        if not (name := _OPERATOR.match(listed, offset)):
            raise ValueError(f"{listed[offset : offset + 30]!r} is not an operator")
        offset, types = name.end(), None
        if listed.startswith("{", offset):
            document, offset = json.JSONDecoder().raw_decode(listed, offset)
            types = _types(_leaves(document))
        for opset in parts[2].split(","):
            yield RequiredOperator(parts[1].lower() or "ai.onnx", name[1], int(opset), types)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


def _types(names: Iterable[str]) -> tuple[str, ...] | None:
    found = {element_type(name): name for name in names}
    if None in found:
        raise ValueError(f"{found[None]!r} is not one of the types {', '.join(CXX_TYPES.values())}")
    return tuple(sorted({*filter(None, found), *_INDEX_TYPES})) if found else None
