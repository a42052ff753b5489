"""The features that compile a binding for another language, and the Python version of a build."""

import sys
from collections.abc import Collection, Iterable

from ortbuild.util.errors import InputError

PYTHON = "python"
JAVA = "java"
BINDINGS = (PYTHON, JAVA)
RUNNING_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_VERSIONED = f"{PYTHON}-"


def python_versions(features: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix(_VERSIONED) for name in features if name.startswith(f"{_VERSIONED}3."))


def is_for_binding(feature: str) -> bool:
    return feature in BINDINGS or bool(python_versions([feature]))


def with_one_python(features: set[str], known: Collection[str]) -> set[str]:
    """A build with that binding names exactly one version, and any other none."""
    versions = python_versions(features)
    if PYTHON not in features:
        return features - {_VERSIONED + version for version in versions}
    if len(versions) > 1:
        message = f"A build has the binding for one Python, and this one names {' and '.join(versions)}."
        raise InputError("impossible-selection", message, "Make a build for each. They share their objects.")
    if not versions and _VERSIONED + RUNNING_PYTHON not in known:
        message = f"There is no feature for Python {RUNNING_PYTHON}, which runs ortbuild."
        raise InputError(
            "impossible-selection", message, f"Pass --feature {_VERSIONED}{python_versions(known)[-1]}."
        )
    return features if versions else {*features, _VERSIONED + RUNNING_PYTHON}
