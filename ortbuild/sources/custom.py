"""Put the sources of a recipe's custom operators into the tree."""

import shutil
from pathlib import Path

from ortbuild.recipe.plan import Plan
from ortbuild.util.errors import source_changed
from ortbuild.util.files import hash_file, remove, replacing, write_text

CUSTOM_OPS = "custom_ops"
# No set of custom operators can have this name.
_REGISTRY = "_registry"


def custom_folders(plan: Plan) -> list[str]:
    """The subfolders of `CUSTOM_OPS`."""
    return [_REGISTRY, *(ops.name for ops in plan.custom_ops)] if plan.custom_ops else []


def copy_custom_ops(plan: Plan, sources: Path) -> None:
    if not plan.custom_ops:
        remove(sources / CUSTOM_OPS)
        return
    with replacing(sources / CUSTOM_OPS) as folder:
        functions = "".join(f"REGISTER({ops.function})\n" for ops in plan.custom_ops)
        write_text(folder / _REGISTRY / "functions.inc", functions)
        shutil.copy(Path(__file__).with_name("custom_ops.c"), folder / _REGISTRY)
        for ops in plan.custom_ops:
            for file in ops.files:
                copy = folder / ops.name / file.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.path, copy)
                if hash_file(copy) != file.sha256:
                    raise source_changed(file.path)
