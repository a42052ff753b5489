"""The newest IR version and opsets that a runtime loads: those of the ONNX that it was built with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ortbuild.model.graph import ONNX
from ortbuild.util.units import version_numbers


@dataclass(frozen=True)
class Limits:
    ir_version: int
    opsets: Mapping[str, int]

    def why_too_new(self, ir_version: int, opsets: Mapping[str, int]) -> str | None:
        reasons = [
            f"it has opset {opsets[domain]} of {domain}, and the build reads up to {newest}"
            for domain, newest in self.opsets.items()
            if opsets.get(domain, 0) > newest
        ]
        if ir_version > self.ir_version:
            reasons.append(f"it has IR version {ir_version}, and the build reads up to {self.ir_version}")
        return "; ".join(reasons) or None


def onnx_release(text: str) -> tuple[int, ...]:
    """The major and minor number in a version or in the URL of a tag. Empty for a commit."""
    found = re.search(r"(?:^|/)v?(\d+\.\d+)\.\d+(?![\d.]*/)", text)
    return version_numbers(found[1]) if found else ()


def limits_of(onnx_version: str) -> Limits | None:
    """None for a commit, and for a release that is newer than the installed `onnx`."""
    from onnx.helper import VERSION_TABLE

    for release, ir_version, opset, ml_opset, *_ in VERSION_TABLE:
        if version_numbers(release)[:2] == onnx_release(onnx_version):
            return Limits(ir_version, {ONNX: opset, "ai.onnx.ml": ml_opset})
    return None
