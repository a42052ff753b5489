"""The ONNX cases that ONNX Runtime is known not to pass, and its tolerances, read from its source."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortbuild.util.errors import InputError
from ortbuild.util.files import read_text
from ortbuild.verify.values import Tolerance

FILES = {
    f"onnxruntime/test/testdata/onnx_backend_test_series_{name}.jsonc": f"{name}.jsonc"
    for name in ("filters", "overrides")
}
"""Paths in the runtime's source, and the names under which `read_deviations` looks for them."""

# The other lists are about other providers and language bindings.
_CPU_LISTS = (
    "current_failing_tests",
    "tests_with_pre_opset7_dependencies",
    "unsupported_usages",
    "failing_permanently",
    "test_with_types_disabled_due_to_binary_size_concerns",
)
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//.*')


@dataclass(frozen=True)
class Deviations:
    patterns: tuple[re.Pattern[str], ...] = ()
    default: Tolerance = field(default_factory=Tolerance)
    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)

    def covers(self, case: str) -> bool:
        # Upstream's test names end in the device. Its script leaves out every FLOAT16 case, so its lists
        # name only their FLOAT twins.
        names = {f"{case}_cpu", f"{case.replace('FLOAT16', 'FLOAT')}_cpu"}
        return any(pattern.search(name) for pattern in self.patterns for name in names)

    def tolerance(self, case: str) -> Tolerance:
        return Tolerance(self.rtol.get(case, self.default.rtol), self.atol.get(case, self.default.atol))


def read_deviations(folder: Path) -> Deviations:
    try:
        filters, overrides = (_read_jsonc(folder / name) for name in FILES.values())
        # An entry that is a pair applies only to the test data of some older opset.
        entries = [entry for name in _CPU_LISTS for entry in filters.get(name, ()) if isinstance(entry, str)]
        return Deviations(
            tuple(map(re.compile, entries)),
            Tolerance(overrides["rtol_default"], overrides["atol_default"]),
            overrides["rtol_overrides"],
            overrides["atol_overrides"],
        )
    except (ValueError, KeyError, re.error) as error:
        raise InputError(
            "bad-deviations",
            f"Cannot read {' and '.join(FILES)} in the runtime's source: {error!r}.",
            "Fix them in the source, or leave out --conformance.",
        ) from error


def _read_jsonc(path: Path) -> Any:
    text = read_text(path, limit=4_000_000, what="list of deviations")
    return json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or "", text))
