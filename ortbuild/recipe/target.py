"""What is being built, in canonical names: what the conditions in recipes and tables are matched with."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

if TYPE_CHECKING:
    from ortbuild.recipe.model import SourceSet, When
    from ortbuild.recipe.plan import Plan
    from ortbuild.recipe.rows import OwnRows


@dataclass(frozen=True)
class Target:
    version: str
    source_set: SourceSet
    platform: str
    arch: str
    eps: tuple[str, ...]
    features: tuple[str, ...]
    own_rows: OwnRows = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, plan: Plan) -> Target:
        source_set: SourceSet = "debian" if plan.source_set == "debian" else "git"
        return cls(plan.version, source_set, plan.platform, plan.arch, plan.eps, plan.features, plan.own_rows)

    def meets(self, when: When) -> bool:
        required_and_present = (
            (when.platforms, [self.platform]),
            (when.arches, [self.arch]),
            (when.eps, self.eps),
            (when.features, self.features),
        )
        return (
            all(not required or set(required) & set(present) for required, present in required_and_present)
            and not set(when.no_eps) & set(self.eps)
            and not set(when.no_features) & set(self.features)
            and when.source_set in (None, self.source_set)
            and self.version in SpecifierSet(when.versions)
        )
