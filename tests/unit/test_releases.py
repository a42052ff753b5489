"""Releases by name, what each is planned with, and the options of a selection."""

import pytest

from ortbuild.pipeline.reduce.reference import reference_plan
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.releases import newest_among, newest_known
from ortbuild.recipe.tables import tables
from ortbuild.sources.declarations import PatchCommand, as_patch, parse_declaration
from ortbuild.sources.fit import check_emscripten
from ortbuild.util.files import shipped
from tests.loopback import Notes
from tests.recipe_support import COMMIT, DEBIAN, EXTENDS, FEDORA, plan_of, problems_of, write


@pytest.mark.parametrize(
    ("name", "version", "release"),
    [
        ("1.27", "1.27.0", "1.27"),
        ("v1.27.1", "1.27.1", "1.27.1"),
        ("ONNXRuntime-1.21.1", "1.21.1", "1.21.1"),
        ("Latest", newest_known(), "latest"),
        ("1.99", "1.99.0", "1.99"),
        ("1.21.0", "1.21.0", None),
        ("v1.30", "1.30.0", None),
    ],
)
def test_a_release_plans_with_no_network(name, version, release):
    plan = plan_of(FEDORA, recipe=name)
    assert (plan.version, plan.api_version, plan.release) == (version, int(version.split(".")[1]), release)
    assert bool(plan.sources[0].origin.commit) == (release is None)
    assert plan.locked == (version == "1.21.0")


def test_no_other_release_gets_the_sources_of_1_21(tmp_path):
    pinned = write(tmp_path / "r.toml", f'extends = "1.21.1"\ngit.commit = "{COMMIT}"')
    for recipe in ("1.21.1", pinned):
        plan = plan_of(DEBIAN, recipe=recipe)
        assert (plan.source_set, plan.locked, len(plan.sources)) == ("git", False, 1)
    assert (plan.release, plan.sources[0].origin.commit) == (None, COMMIT)


def test_releases_compare_as_numbers():
    versions = ["1.9.0", "1.27.9", "1.27.10", "1.270.0"]
    found = [newest_among(name, versions) for name in ("1.27", "1.27.1", "latest")]
    assert found == ["1.27.10", None, "1.270.0"]


@pytest.mark.parametrize(
    ("selection", "option", "values"),
    [
        ({"arch": "aarch64"}, "onnxruntime_USE_KLEIDIAI", [None, "ON", "ON", "ON"]),
        ({"platform": "macos"}, "onnxruntime_USE_KLEIDIAI", [None, None, "ON", "ON"]),
        ({}, "onnxruntime_USE_KLEIDIAI", [None] * 4),
        ({"arch": "aarch64"}, "onnxruntime_USE_SVE", [None, None, "ON", "ON"]),
        ({"platform": "android"}, "onnxruntime_USE_SVE", [None] * 4),
        ({"platform": "macos"}, "CMAKE_OSX_DEPLOYMENT_TARGET", ["13.3", "13.4", "14.0", "14.0"]),
        ({"eps": ("webgpu",)}, "onnxruntime_WGSL_TEMPLATE", [None, "static", "static", None]),
        ({"platform": "wasm", "eps": ("webgpu", "webnn")}, "onnxruntime_USE_JSEP", ["ON", None, None, None]),
        ({"platform": "wasm", "eps": ("webgpu",)}, "onnxruntime_USE_WEBGPU", [None, "ON", "ON", "ON"]),
        (
            {"platform": "wasm", "features": ("relaxed-simd",)},
            "onnxruntime_ENABLE_WEBASSEMBLY_RELAXED_SIMD",
            [None, "ON", "ON", "ON"],
        ),
    ],
)
def test_each_release_has_its_own_defaults(selection, option, values):
    plans = [plan_of(FEDORA, recipe=name, **selection) for name in ("1.21", "1.23", "1.24", "1.30")]
    assert [plan.cmake.get(option) for plan in plans] == values


def test_jspi_is_for_the_webgpu_provider_of_a_release_that_has_it():
    web = {"platform": "wasm", "features": ("jspi",)}
    assert plan_of(recipe="1.24", eps=("webgpu",), **web).cmake["onnxruntime_ENABLE_WEBASSEMBLY_JSPI"] == "ON"
    assert "from 1.24" in problems_of(recipe="1.23", eps=("webgpu",), **web)[0].message
    assert "Only the webgpu" in problems_of(recipe="1.24", **web)[0].message


def test_each_shipped_patch_says_its_kind_and_is_tried_on_every_release():
    assert {entry.file for entry in tables().patches} == {path.name for path in shipped("patches").iterdir()}
    for entry in tables().patches:
        assert f"\nKind: {entry.kind}." in (shipped("patches") / entry.file).read_text(), entry.file
        assert not entry.when.versions


def test_flags_win_over_a_variant_which_wins_over_the_recipe(tmp_path):
    variant = 'variants.v = { config = "debug", cmake = { B = 2, C = 2 } }'
    recipe = write(tmp_path / "r.toml", f"{EXTENDS}cmake = {{ A = 1, B = 1 }}\n{variant}")
    cmake = plan_of(recipe=recipe, variant="v", defines=("C:STRING=3=x",)).cmake
    assert [cmake[name] for name in ("A", "B", "C", "CMAKE_BUILD_TYPE")] == ["1", "2", "3=x", "Debug"]
    assert plan_of(recipe=recipe, variant="v", config="RELEASE").cmake["CMAKE_BUILD_TYPE"] == "Release"


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"defines": ("NAME",)}, "NAME=VALUE"),
        ({"defines": ("CMAKE_CXX_FLAGS=-O3",)}, "[flags]"),
        ({"defines": ("onnxruntime_USE_CUDA=ON",)}, "--ep cuda"),
        ({"config": "fast"}, "MinSizeRel"),
        ({"features": ("disable_ml_ops",)}, "-D onnxruntime_DISABLE_ML_OPS=ON"),
        ({"features": ("minsizerel",)}, "MinSizeRel"),
        ({"eps": ("use_cuda",)}, "--ep cuda"),
    ],
)
def test_a_wrong_option_gets_the_right_one(selection, expected):
    (problem,) = problems_of(**selection)
    assert expected in problem.message + problem.next


def test_the_reference_of_a_reduced_build_lacks_the_same_operators():
    defines = ("onnxruntime_DISABLE_CONTRIB_OPS=ON", "onnxruntime_USE_XNNPACK=ON", "FOR_THE_WEB=1")
    selection = {"platform": "wasm", "eps": ("xnnpack",), "defines": defines}
    cmake = reference_plan(plan_of(**selection), Selection(**selection), DEBIAN).cmake
    assert [cmake.get(each.partition("=")[0]) for each in defines] == ["ON", None, None]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("patch --binary --ignore-whitespace -p1 < /t/a.patch", PatchCommand("/t/a.patch")),
        ("/usr/bin/patch -Np0 -i /t/a.patch", PatchCommand("/t/a.patch", 0)),
        ("patch.exe -p 2 --input=/t/a.patch || true", PatchCommand("/t/a.patch", 2)),
        ("apply --ignore-space-change /t/a.patch", PatchCommand("/t/a.patch")),
        ("git apply --reverse --check /t/a.patch || git apply /t/b.patch", PatchCommand("/t/b.patch")),
        ("cmake -E rm -rf <SOURCE_DIR>/test", None),
        ("python3 /t/patch.py", None),
    ],
)
def test_patch_commands_as_projects_write_them(command, expected):
    assert as_patch(tuple(command.split())) == expected


def test_a_declaration_is_read_up_to_its_next_keyword():
    words = f"URL u1 u2 PATCH_COMMAND a 1 && b COMMAND c EXCLUDE_FROM_ALL URL_HASH SHA1={'A' * 40}".split()
    declared = parse_declaration("Eigen3", [*words, "FIND_PACKAGE_ARGS", "NAMES", "x"])
    assert (declared.name, declared.urls, declared.digest) == ("eigen3", ("u1", "u2"), f"sha1:{'a' * 40}")
    assert declared.commands == (("a", "1"), ("b",), ("c",))
    assert parse_declaration("x", ["PATCH_COMMAND", "", "SYSTEM"]).commands == ()


@pytest.mark.parametrize(("version", "is_noted"), [("4.0.9", True), ("4.0.23", False), (None, False)])
def test_an_emscripten_older_than_the_releases_is_noted(tmp_path, version, is_noted):
    write(
        tmp_path / "tools/ci_build/build_args.py", 'add_argument(\n  "--emsdk_version",\n  default="4.0.23")'
    )
    check_emscripten(version, tmp_path, notes := Notes())
    assert ["emsdk install 4.0.23" in note for note in notes.notes] == [True] * is_noted
