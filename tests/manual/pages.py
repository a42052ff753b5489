"""The generated files, as they should be."""

import json
from pathlib import Path

from ortbuild.recipe.schema import recipe_schema
from ortbuild.release.model import json_schema
from tests.manual import commands, formats, recipes
from tests.manual.markdown import BLOCK

ROOT = Path(__file__).parents[2]
_PAGES = {
    "commands": commands.blocks,
    "recipe": recipes.blocks,
    "formats": formats.format_blocks,
    "checks": formats.check_blocks,
}


def _filled(page, blocks):
    text = BLOCK.sub(lambda m: f"{m[1]}\n{blocks.pop(m[2])}\n\n{m[3]}", page.read_text(encoding="utf-8"))
    assert not blocks, f"{page.name} has no place for {list(blocks)}"
    return text


def generated_files():
    pages = {ROOT / f"docs/reference/{name}.md": blocks for name, blocks in _PAGES.items()}
    schemas = {"recipes/recipe.schema.json": recipe_schema(), "manifests/manifest.schema.json": json_schema()}
    return {page: _filled(page, blocks()) for page, blocks in pages.items()} | {
        ROOT / name: json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()
    }
