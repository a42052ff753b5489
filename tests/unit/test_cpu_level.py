"""`--cpu-level`: from a selection to a Plan."""

from pathlib import Path

import pytest

from ortbuild import api
from ortbuild.pipeline.ci.jobs import job_of
from ortbuild.pipeline.reduce.reference import reference_plan
from ortbuild.recipe.catalog import known_names
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import Selection
from tests.recipe_support import DEBIAN, EXTENDS, plan_of, problems_of, write

ARM, MSVC, MAC = {"arch": "aarch64"}, {"platform": "windows"}, {"platform": "macos"}
ARM32 = {"platform": "android", "arch": "arm"}


@pytest.mark.parametrize(
    ("selection", "level", "flags", "cpu"),
    [
        ({}, "X86_64-v3", "-march=x86-64-v3", "x86-64-v3"),
        ({}, "haswell", "-march=x86-64-v3 -mpclmul", "x86-64-v3+pclmul"),
        ({"defines": ("onnxruntime_USE_AVX2=ON",)}, "x86-64-v3", "-march=x86-64-v3", "x86-64-v3"),
        (ARM, "armv8.2-a+dotprod", "-march=armv8.2-a+dotprod", "armv8.2-a+dotprod"),
        (ARM, "armv8.2-a+rcpc2", "-march=armv8.2-a+rcpc", "armv8.2-a+rcpc"),
        (MAC, "armv8.6-a", "-march=armv8.6-a+aes+fp16fml+sha3", "armv8.6-a+aes+fp16fml+sha3"),
        ({"platform": "android"}, "armv8.2-a", "-march=armv8.2-a", "armv8.2-a"),
        (ARM32, "cortex-a7", "-march=armv7ve -mfpu=neon-vfpv4", "armv7-a+idiv+vfpv4"),
        (ARM32, "armv8.2-a+dotprod", "-march=armv8.2-a+dotprod", "armv7-a+dotprod"),
        (MSVC, "x86-64-v2", "/arch:SSE4.2", "x86-64+sse4.2"),
        (MSVC, "x86-64-v3", "/arch:AVX2", "x86-64-v3"),
        (MSVC | ARM, "armv9-a", "/arch:armv9.0", "armv9-a"),
        (MSVC | {"features": ("mingw",)}, "x86-64-v4", "-march=x86-64-v4", "x86-64-v4"),
    ],
)
def test_a_level_becomes_flags_and_a_floor(selection, level, flags, cpu):
    plan, default = plan_of(cpu_level=level, **selection), plan_of(**selection)
    assert (plan.flags.compile, plan.requires["cpu"]) == ((*flags.split(), *default.flags.compile), cpu)
    assert plan.variant != default.variant


@pytest.mark.parametrize(("selection", "level"), [({}, "x86-64"), (MAC, "armv8.2-a+dotprod")])
def test_a_level_within_the_baseline_is_the_default_build(selection, level):
    assert plan_of(cpu_level=level, **selection) == plan_of(**selection)


def test_each_slice_of_a_universal_build_takes_its_own_level():
    both = plan_of(cpu_level="x86-64-v3, armv8.6-a", arch="universal", **MAC)
    assert both.variant == "macos-universal-cpu-armv8.6-a-x86-64-v3"
    assert both.requires["cpu"] == "armv8.6-a+aes+fp16fml+sha3 x86-64-v3"
    one = plan_of(cpu_level="x86-64-v3", arch="universal", **MAC)
    assert [part.variant for part in one.slices] == ["macos-aarch64-cpu", "macos-x86_64-cpu-x86-64-v3"]


@pytest.mark.parametrize(
    ("selection", "level", "code", "words"),
    [
        ({}, "native", "native-processor", "Name a level"),
        ({}, "x86-64-v33", "unknown-processor", "Did you mean 'x86-64-v3'"),
        ({}, "", "unknown-processor", "Write it like"),
        (ARM, "armv8.2-a+dotprd", "unknown-processor", "Did you mean 'dotprod'"),
        ({}, "armv8.2-a", "impossible-selection", "--arch aarch64"),
        ({}, "x86-64-v2,x86-64-v3", "usage", "one build for each"),
        ({"platform": "wasm"}, "x86-64-v3", "impossible-selection", "--feature simd"),
        (MSVC, "x86-64-v3+aes", "impossible-selection", "--cpu-level x86-64-v3`"),
        (MSVC | ARM, "armv8.2-a+dotprod", "impossible-selection", "--cpu-level armv8.2-a`"),
        ({"defines": ("onnxruntime_USE_AVX512=ON",)}, "x86-64-v3", "conflicting-processor", "USE_AVX512"),
        (MSVC | {"defines": ("onnxruntime_USE_AVX=ON",)}, "x86-64-v3", "conflicting-processor", "USE_AVX"),
    ],
)
def test_a_level_that_cannot_hold_is_refused(selection, level, code, words):
    (problem,) = problems_of(cpu_level=level, **selection)
    assert (problem.code, words in problem.message + problem.next) == (code, True)


@pytest.mark.parametrize(
    ("selection", "level", "flag"),
    [
        ({}, "x86-64-v3", "-march=x86-64-v2"),
        ({}, "x86-64-v3", "-mno-avx2"),
        ({}, "x86-64", "-mavx"),
        (ARM, "armv8.2-a", "-mcpu=cortex-a76"),
        (MSVC, "x86-64-v3", "/arch:AVX512"),
    ],
)
def test_a_flag_that_changes_the_level_is_refused(tmp_path, selection, level, flag):
    recipe = write(tmp_path / "recipe.toml", f'{EXTENDS}[flags]\ncompile = ["-DA", "{flag}"]\n')
    (problem,) = problems_of(recipe=recipe, cpu_level=level, **selection)
    assert (problem.code, flag in problem.message) == ("conflicting-processor", True)


def test_a_variant_has_a_level_that_ci_builds_and_a_flag_replaces(tmp_path):
    recipe = write(tmp_path / "recipe.toml", f'{EXTENDS}[variants.fast]\ncpu_level = "x86-64-v3"\n')
    assert job_of(load_recipe(recipe), "fast").plan.variant == "linux-x86_64-cpu-x86-64-v3"
    assert plan_of(recipe=recipe, variant="fast", cpu_level="x86-64").variant == "linux-x86_64-cpu"
    wrong = write(tmp_path / "wrong.toml", f'{EXTENDS}[variants.fast]\ncpu_level = "v3"\n')
    assert "'v3' is no CPU level" in problems_of(recipe=wrong)[0].message


def test_the_command_line_and_python_take_a_level(ortbuild):
    plan = api.plan(platform="linux", arch="arm64", cpu_level="armv8.2-a+dotprod", features=["static"])
    assert plan.variant == "linux-aarch64-cpu-armv8.2-a-dotprod-static"
    shown = ortbuild("plan", "--platform", "linux", "--arch", "x64", "--cpu-level", "x86-64-v3", "--json")
    assert shown.json["cpu_level"] == "x86-64-v3"
    assert {"x86-64-v3", "armv8.2-a"} <= set(known_names("cpu-level"))


def test_the_reference_of_a_reduced_build_is_for_the_baseline():
    selection = {"cpu_level": "x86-64-v4", "models": (Path("model.onnx"),)}
    assert reference_plan(plan_of(**selection), Selection(**selection), DEBIAN).requires["cpu"] == "x86-64"
