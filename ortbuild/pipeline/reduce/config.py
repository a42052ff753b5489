"""Upstream's operator config files: lines of `domain;opset,...;Operator,Operator{types as JSON},...`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ortbuild.recipe.kernels import CXX_TYPES, RequiredOperator, element_type
from ortbuild.util.errors import InputError
from ortbuild.util.files import read_text

CONFIG_LIMIT = 1_000_000
_LINE = re.compile(r"([\w.-]*)\s*;\s*(\d{1,4}(?:\s*,\s*\d{1,4})*)\s*;(.*)")
_OPERATOR = re.compile(r"[\s,]*([A-Za-z_]\w*)\s*", re.ASCII)
_GLOBAL_TYPES, _ALL_OPERATORS = "!globally_allowed_types;", "!no_ops_specified_means_all_ops_are_required"
# Shapes and indices are worked out in these, and a config names only the types that it saw.
_ALWAYS = ("int32", "int64")


def read_config(path: Path) -> list[RequiredOperator]:
    wanted: list[RequiredOperator] = []
    allowed: tuple[str, ...] | None = None
    for number, raw in enumerate(read_text(path, limit=CONFIG_LIMIT, what="operator config").split("\n"), 1):
        line = raw.strip()
        try:
            if line.lower().startswith(_GLOBAL_TYPES):
                allowed = _types(
                    [name.strip() for name in line[len(_GLOBAL_TYPES) :].split(",") if name.strip()]
                )
            elif line and not line.startswith("#") and line.lower() != _ALL_OPERATORS:
                wanted += _operators(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                "bad-ops-config", f"{path}, line {number}: {error}.", "Write it like `ai.onnx;17;Add,MatMul`."
            ) from error
    if not wanted:
        raise InputError(
            "bad-ops-config",
            f"{path} names no operator.",
            "Name some, or leave out --ops-config to keep all.",
        )
    return [each._replace(types=each.types or allowed) for each in wanted]


def _operators(line: str) -> Iterator[RequiredOperator]:
    if not (parts := _LINE.fullmatch(line)):
        raise ValueError("it is not a domain, opsets and operators, with `;` between them")
    listed, at = parts[3].rstrip(", \t"), 0
    while at < len(listed):
        if not (name := _OPERATOR.match(listed, at)):
            raise ValueError(f"{listed[at : at + 30]!r} is not an operator")
        at, types = name.end(), None
        if listed.startswith("{", at):
            document, at = json.JSONDecoder().raw_decode(listed, at)
            types = _types(list(_leaves(document)))
        for opset in parts[2].split(","):
            yield RequiredOperator(parts[1].lower() or "ai.onnx", name[1], int(opset), types)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


def _types(names: list[str]) -> tuple[str, ...] | None:
    found = {element_type(name): name for name in names}
    if None in found:
        raise ValueError(f"{found[None]!r} is not one of the types {', '.join(CXX_TYPES.values())}")
    return tuple(sorted({*filter(None, found), *_ALWAYS})) if found else None
