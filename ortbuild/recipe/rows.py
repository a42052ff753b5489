"""The shared tables as plain data. Names need no more, and validating takes a tenth of a second."""

from __future__ import annotations

import functools
import tomllib
from typing import Any

from ortbuild.util.files import shipped


@functools.cache
def read_tables() -> dict[str, Any]:
    document: dict[str, Any] = {}
    for path in sorted((shipped("recipes") / "tables").glob("*.toml")):
        document |= tomllib.loads(path.read_text(encoding="utf-8"))
    return document
