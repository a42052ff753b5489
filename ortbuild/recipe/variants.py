"""Several of a recipe's variants at once."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from ortbuild.recipe.load import Recipe
from ortbuild.recipe.names import advice
from ortbuild.recipe.plan import Plan
from ortbuild.util.errors import InputError, Problem


def is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[,")


def matching(recipe: Recipe, patterns: Sequence[str]) -> list[str]:
    """In the recipe's order. A pattern that matches nothing is a mistake."""
    globs = [each.strip().lower() for text in patterns for each in text.split(",") if each.strip()] or ["*"]
    names = {name: name for name in recipe.variants}
    problems = [
        Problem(
            "unknown-variant",
            f"The recipe {recipe.name} has no variant {pattern!r}.",
            advice(pattern, names) if names else "Name some under [variants].",
        )
        for pattern in globs
        if not any(fnmatchcase(name, pattern) for name in names)
    ]
    if problems:
        raise InputError.of(problems)
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in globs)]


def in_sharing_order(plans: Mapping[str, Plan]) -> list[str]:
    """Those that compile alike follow each other, the plainest first, while its objects are still cached."""

    def group(plan: Plan) -> object:
        return plan.platform, plan.arch, plan.source_set, plan.flags.compile, plan.flags.cxx

    groups = list(map(group, plans.values()))

    def place(name: str) -> tuple[int, bool, int]:
        plan = plans[name]
        return groups.index(group(plan)), "reduced" in plan.features, len(plan.eps) + len(plan.features)

    return sorted(plans, key=place)
