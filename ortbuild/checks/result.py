"""The result of one check, and which results make a command fail."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ortbuild.util.errors import Problem

RUNTIME_CHECKS = ("load", "providers", "known-answers", "unload", "cmake-consumer", "hosts")
"""The checks that run every native archive, in the order in which they are reported."""
PLUGIN_CHECKS = ("load", "unload", "fallback")
"""Likewise for a plugin, besides that of its provider."""
PLUGINS = "plugins"
_PLUGIN_API = 23

Status = Literal["passed", "failed", "unverified"]
Reason = Literal["ort-format-only", "reduced-kernels", "no-nodes", "not-applicable", "not-emulated"]


class Skip(NamedTuple):
    detail: str
    reason: Reason


ORT_FORMAT_ONLY = Skip("a minimal build reads only .ort models", "ort-format-only")
NOT_APPLICABLE: Reason = "not-applicable"
"""A row that only reports a needless `skip`."""
NOT_EMULATED: Reason = "not-emulated"
"""The build was not run on its oldest processor, which most hosts cannot do."""
ADVISORY = (NOT_APPLICABLE, NOT_EMULATED)
"""An unverified check with one of these holds nothing back, unless it is required by name."""
PROCESSOR = "processor"
REDUCED_KERNELS = Skip("a reduced build runs only the models that it was made for", "reduced-kernels")


@dataclass(frozen=True)
class Check:
    name: str
    """Such as `load`, or with a subject `ep:cuda`."""
    status: Status
    """`passed`, `failed` or `unverified`."""
    detail: str
    """Text for the user. Code must not depend on its wording."""
    reason: str | None = field(default=None, kw_only=True)
    """Null, or a code where the cause decides what happens next. A later release may know more of them.

    `ort-format-only` and `reduced-kernels`: the build cannot run that model. `no-nodes`: the provider
    started, but took none. `not-emulated` and `not-applicable` hold nothing back, unless the check is
    required by name.
    """
    model_hash: str | None = field(default=None, kw_only=True)
    """Of the model and weights that it ran. Many models have one file name, and so one check name."""


def worst_status(checks: Iterable[Check]) -> Status:
    return min((check.status for check in checks), key=("failed", "unverified", "passed").index)


def why_no_builtin_models(features: Collection[str]) -> Skip | None:
    """Why a build cannot run the models that come with ortbuild, if it cannot."""
    if "minimal" in features:
        return ORT_FORMAT_ONLY
    return REDUCED_KERNELS if "reduced" in features else None


def loads_plugins(api_version: int, features: Collection[str]) -> bool:
    return api_version >= _PLUGIN_API and {"minimal", "plugin"}.isdisjoint(features)


def ep_check(ep: str) -> str:
    return f"ep:{ep}"


def unverified(names: Iterable[str], detail: str, reason: Reason | None = None) -> list[Check]:
    return [Check(name, "unverified", detail, reason=reason) for name in names]


def problems(checks: Iterable[Check], required: Collection[str] = ()) -> list[Problem]:
    """One for each check that failed, or that is `required` (by name, kind or `all`) and did not run."""
    checks, found = list(checks), []
    missing = set(required) - {"all", *(check.name.partition(":")[0] for check in checks)}
    for check in (*checks, *unverified(sorted(missing), "this kind of archive has no such check")):
        names = {check.name.partition(":")[0], *(() if check.reason in ADVISORY else ["all"])}
        if check.status == "failed":
            message = f"The check {check.name} failed: {check.detail}"
            found.append(Problem("check-failed", message, "Do not ship it until the cause is fixed."))
        elif check.status == "unverified" and names & set(required):
            message = f"The required check {check.name} is unverified: {check.detail}"
            advice = "Supply what is missing, or verify on a host that has it."
            found.append(Problem("check-unverified", message, advice))
    return found
