"""One recipe file into a `RecipeFile`, or into every mistake that it holds."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ortbuild.recipe.file import RecipeFile
from ortbuild.recipe.model import Context, InvalidValue
from ortbuild.recipe.names import advice, canonical
from ortbuild.recipe.rows import OwnRows
from ortbuild.recipe.schema import recipe_schema
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import read_text
from ortbuild.util.secrets import misplaced_secret
from ortbuild.util.urls import redact

_SIZE_LIMIT = 1_000_000
_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "an integer, without quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list, in square brackets",
    "dict_type": "a table",
    "model_type": "a table",
}
# The keys whose URLs may hold credentials. Not flags: upstream compiles them into the library as text.
_ADDRESSES = re.compile(
    r"(git|dependencies/[^/]+|lock/files/[^/]+)/(url|mirrors/\d+)|ci/(publish|released|cache|write_cache)"
    r"|variants/[^/]+/(package|verify_with)/file"
    r"|signing/\d+/command/[1-9]\d*|(cases/\d+/|variants/[^/]+/)?cmake/(?!CMAKE_\w+_FLAGS)[^/]+"
)

Key = Sequence[str | int]


def recipe_problem(path: Path, key: Key, message: str, next: str) -> Problem:
    dotted = ""
    for part in key:
        if isinstance(part, int):
            dotted += f"[{part}]"
        else:
            dotted += "." + (part if re.fullmatch(r"[\w-]+", part) else json.dumps(redact(part)))
    return Problem("bad-recipe", f"{path}: {dotted.removeprefix('.')}: {message}", next)


def read_recipe_text(path: Path) -> str:
    return read_text(path, limit=_SIZE_LIMIT, what="recipe")


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            "bad-recipe",
            f"{path} is not TOML: {cause}.",
            'Fix that place. Text takes straight quotes ("), and a path takes forward slashes.',
        ) from None


def validate(document: dict[str, Any], path: Path, own: OwnRows) -> tuple[RecipeFile, list[Problem]]:
    """The keys that are sound, so that later checks can run too, and the mistakes in the others."""
    if isinstance(version := document.get("format"), int) and version > 1:
        message = f"This ortbuild reads format 1, not {version}."
        raise InputError.of([recipe_problem(path, ["format"], message, "Upgrade ortbuild.")])
    if problems := list(_misplaced_secrets(document, path)):
        raise InputError.of(problems)
    context = Context(path.parent, partial(canonical, own=own))
    try:
        return RecipeFile.model_validate(document, context=context), []
    except ValidationError as error:
        faulty = {detail["loc"][0] for detail in error.errors()}
        sound = {key: value for key, value in document.items() if key not in faulty}
        problems = [_explain(path, detail) for detail in error.errors()]
        return RecipeFile.model_validate(sound, context=context), problems


def names_defined_in(document: dict[str, Any]) -> OwnRows:
    """Its own rows with only their spellings, which must be known before any name in it can be checked."""

    def table(value: object) -> dict[str, Any]:
        return value if isinstance(value, dict) else {}

    def spelled(row: dict[str, Any]) -> dict[str, Any]:
        aliases = row["aliases"] if isinstance(row.get("aliases"), list) else []
        return {"aliases": [name for name in (*aliases, row.get("provider")) if isinstance(name, str)]}

    return {
        kind: {name.strip().lower(): spelled(table(row)) for name, row in table(rows).items()}
        for kind, rows in table(document.get("define")).items()
    }


def _misplaced_secrets(document: dict[str, Any], path: Path) -> Iterator[Problem]:
    """Found before any other check, whose message might quote a part of one."""
    pending: list[tuple[Key, object]] = [((), document)]
    for key, value in pending:
        if isinstance(value, dict):
            pending += [((*key, name), item) for name, item in value.items()]
            pending += [(key or ("(top level)",), name) for name in value]
        elif isinstance(value, list):
            pending += [((*key, index), item) for index, item in enumerate(value)]
        elif isinstance(value, str):
            is_address = bool(_ADDRESSES.fullmatch("/".join(map(str, key))))
            if fault := misplaced_secret(value, is_address=is_address):
                yield recipe_problem(path, key, *fault)


def _explain(path: Path, detail: ErrorDetails) -> Problem:
    key = [part for part in detail["loc"] if part != "[key]"]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, InvalidValue):
        return recipe_problem(path, key, str(cause), cause.next)
    if detail["type"] == "extra_forbidden":
        name, keys = str(key[-1]), _keys_of(key[:-1])
        misplaced = name in RecipeFile.model_fields
        next = "Move it above the first [table]." if misplaced else advice(name, {k: k for k in keys})
        return recipe_problem(path, key, "There is no such key.", next)
    if detail["type"] == "missing":
        return recipe_problem(path, key, "This key is missing.", "Add it.")
    if expected := _EXPECTED.get(detail["type"]):
        # Text and lists stand where a password may.
        is_plain = isinstance(detail["input"], bool | float) or detail["type"] in ("int_type", "bool_type")
        shown = f"{detail['input']!r:.60}" if is_plain else "The value"
        return recipe_problem(path, key, f"{shown} has the wrong type.", f"Write {expected}.")
    return recipe_problem(path, key, f"{detail['input']!r:.60} is not allowed.", f"{detail['msg']}.")


def _keys_of(table: Key) -> list[str]:
    schema = node = recipe_schema()
    for part in table:
        if isinstance(part, int):
            node = node["items"]
        else:
            node = node["properties"][part] if "properties" in node else node["additionalProperties"]
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node["properties"])
