"""The protobuf compiler that runs during a build. Its release must be that of the protobuf source."""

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
    """Also true for a Plan that is not locked yet, which names neither protobuf nor its compiler."""
    names = {source.name for source in plan.sources}
    return "protoc" in names or "protobuf" not in names or bool(toolchain_protoc(plan, toolchain))


def protocs_on_path() -> dict[str, Path]:
    program = shutil.which("protoc")
    output = process.run([program, "--version"], timeout=60).output.strip() if program else ""
    release = _release(output.removeprefix("libprotoc "))
    return {release: Path(program)} if program and release else {}


def _release(version: str) -> str:
    """`3.21.12-11` and `v21.12` are both 21.12."""
    match = re.match(r"v?(?:3\.(?=\d+\.))?(\d+\.\d+)", version)
    return match[1] if match else ""
