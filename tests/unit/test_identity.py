from dataclasses import replace
from pathlib import Path

import pytest

from ortbuild.pipeline.identity import identify
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Flags, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.pins import pin_sources
from ortbuild.toolchains import conda
from ortbuild.toolchains.readiness import Tools
from ortbuild.util.cache import Cache

HOST = BuildHost("linux", "x86_64", debian=True)
PLAN = resolve(Selection(), HOST)


def build_id(plan=PLAN, *, cache="/one", unity=True, pins=None):
    toolchain = conda.describe(pins or conda.pins_for(HOST)["llvm"], Cache(Path(cache)))
    return identify(plan, pin_sources(plan), Tools(toolchain, {}), unity=unity).id


def test_the_id_holds_no_path(tmp_path):
    moved = replace(PLAN, patches=tuple(replace(patch, path=tmp_path) for patch in PLAN.patches))
    assert build_id(moved, cache="/another") == build_id()


@pytest.mark.parametrize(
    "plan",
    [
        resolve(Selection(source="git"), HOST),
        resolve(Selection(features=("static",)), HOST),
        replace(PLAN, flags=Flags(link=("-Wl,-z,now",))),
        replace(PLAN, cmake={**PLAN.cmake, "onnxruntime_DISABLE_ML_OPS": "ON"}),
        replace(PLAN, patches=PLAN.patches[::-1]),
        replace(PLAN, patches=(replace(PLAN.patches[0], sha256="0" * 64), *PLAN.patches[1:])),
        replace(PLAN, sources=(replace(PLAN.sources[0], skip=()), *PLAN.sources[1:])),
    ],
)
def test_whatever_can_change_the_bytes_changes_the_id(plan):
    assert build_id(plan) != build_id()


def test_batching_and_the_toolchain_change_the_id():
    pins = conda.pins_for(HOST)["llvm"]
    rebuilt = replace(pins, packages=pins.packages | {"lld": replace(pins.packages["lld"], sha256="0" * 64)})
    assert len({build_id(), build_id(unity=False), build_id(pins=rebuilt)}) == 3
