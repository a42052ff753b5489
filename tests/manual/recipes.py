"""The blocks of docs/reference/recipe.md, from the recipe's schema and the shipped files."""

import json
from pathlib import Path

from ortbuild.recipe.load import load_recipe, shipped_recipes
from ortbuild.recipe.schema import recipe_schema
from ortbuild.recipe.tables import tables
from ortbuild.util.files import shipped
from tests.manual.markdown import anchor, names, one_line, table

_TITLES = {"When": "Conditions"}
# `recipe update` writes the first two, and the guide explains the rows of the third.
_NOT_EXPANDED = ("Lock", "Debian", "Definitions")


class _Keys:
    """A section for each table, named after the first key that leads to it."""

    def __init__(self):
        self.schema, self.titles, self.pending = recipe_schema(), {}, []

    def kind(self, node, path):
        if options := node.get("anyOf"):
            return " or ".join(self.kind(each, path) for each in options if each.get("type") != "null")
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name in _NOT_EXPANDED:
                return "table"
            if name not in self.titles:
                self.titles[name] = _TITLES.get(name, path)
                self.pending.append(name)
            return f"[table](#{anchor(self.titles[name])})"
        if "enum" in node or "const" in node:
            return names(node.get("enum") or [node["const"]])
        if node["type"] == "array":
            return f"list of {self.kind(node['items'], path)}"
        if node["type"] == "object":
            return f"{self.kind(node['additionalProperties'], f'{path}.NAME')}, by name"
        return node["type"]

    def meaning(self, node, is_required):
        target = next((each["$ref"] for each in node.get("anyOf", [node]) if "$ref" in each), "")
        name = target.rpartition("/")[2]
        fallback = self.schema["$defs"][name]["description"] if name in _NOT_EXPANDED else ""
        default = f" Default: `{json.dumps(node['default'])}`." if node.get("default") else ""
        return node.get("description", fallback) + default + (" Required." if is_required else "")

    def section(self, title, node, prefix):
        rows = [
            (f"`{key}`", self.kind(each, prefix + key), self.meaning(each, key in node.get("required", ())))
            for key, each in node["properties"].items()
        ]
        parts = (f"## {title}", one_line(node.get("description")), table(("Key", "Type", "Meaning"), rows))
        return "\n\n".join(filter(None, parts))

    def sections(self):
        yield self.section("Top level", self.schema, "")
        while self.pending:
            name = self.pending.pop(0)
            yield self.section(self.titles[name], self.schema["$defs"][name], f"{self.titles[name]}.")


def _patch(entry):
    name = Path(entry.file).name
    purpose = (shipped("patches") / name).read_text(encoding="utf-8").split("\n\n")[0].partition("\nWhy:")[0]
    conditions = entry.when.model_dump(exclude_defaults=True) | entry.sdks
    conditions |= {"source_version": entry.source_version} if entry.source_version else {}
    when = (f"{key} {names([each] if isinstance(each, str) else each)}" for key, each in conditions.items())
    return f"[{name}](../../patches/{name})", entry.kind, "; ".join(when), purpose


def blocks():
    recipes = {name: load_recipe(name) for name in shipped_recipes()}
    return {
        "keys": "\n\n".join(_Keys().sections()),
        "recipes": table(
            ("Recipe", "Source", "Source sets"),
            ((f"`{name}`", each.description, names(each.source_sets)) for name, each in recipes.items()),
        ),
        "patches": table(("Patch", "Kind", "Only for", "Purpose"), map(_patch, tables().patches)),
    }
