"""The JSON Schema of recipes."""

import functools
from typing import Any

from ortbuild.recipe.file import RecipeFile


@functools.cache
def recipe_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **RecipeFile.model_json_schema()}
