"""Look at a Plan's models, configs and profile with no source at hand."""

from pathlib import Path

from ortbuild.model.read import read_model
from ortbuild.pipeline.reduce.config import read_config, undefined_warning
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.profile import read_profile


def check_files(plan: Plan) -> list[str]:
    """Refuse those that `build` would, and return warnings. A recipe may name one that is made later."""
    absent = [file for file in plan.user_files if not file.exists()]
    for model in filter(Path.exists, plan.all_models):
        read_model(model)
    if plan.profile_file and plan.profile_file.exists():
        read_profile(plan.profile_file)
    undefined = (undefined_warning(file, read_config(file)) for file in filter(Path.exists, plan.ops_configs))
    return [*(f"Warning: {file} is not there yet" for file in absent), *filter(None, undefined)]
