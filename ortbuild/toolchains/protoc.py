"""The protobuf compiler that runs during a build. Its release must be that of the protobuf source."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ortbuild.recipe.plan import Plan
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process


def toolchain_protoc(plan: Plan, toolchain: Toolchain) -> Path | None:
    version = next((source.version for source in plan.sources if source.name == "protobuf"), "")
    return toolchain.protocs.get(_release(version))


def has_protoc(plan: Plan, toolchain: Toolchain) -> bool:
    """Or needs none yet: a Plan that is not locked names neither protobuf nor its compiler."""
    names = {source.name for source in plan.sources}
    return "protoc" in names or "protobuf" not in names or bool(toolchain_protoc(plan, toolchain))


def protocs_on_path() -> dict[str, Path]:
    found = shutil.which("protoc")
    said = process.run([found, "--version"], timeout=60).output.strip() if found else ""
    release = _release(said.removeprefix("libprotoc "))
    return {release: Path(found)} if found and release else {}


def _release(version: str) -> str:
    """`3.21.12-11` and `v21.12` are both 21.12."""
    found = re.match(r"v?(?:3\.(?=\d+\.))?(\d+\.\d+)", version)
    return found[1] if found else ""
