"""The JSON Schema of recipes. `python -m ortbuild.recipe.schema` writes it to `recipes/`."""

import functools
from pathlib import Path
from typing import Any

from ortbuild.recipe.file import RecipeFile
from ortbuild.util.files import shipped, write_json


@functools.cache
def recipe_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **RecipeFile.model_json_schema()}


def schema_path() -> Path:
    return shipped("recipes") / "recipe.schema.json"


if __name__ == "__main__":
    write_json(schema_path(), recipe_schema())
