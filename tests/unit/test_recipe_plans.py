import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.catalog import known_names
from ortbuild.recipe.checkout import API_HEADER
from ortbuild.recipe.deps import parse_deps
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import DebianFile, Flags, LocalFolder
from ortbuild.util.errors import InputError
from ortbuild.util.files import shipped
from tests.recipe_support import (
    DEBIAN,
    DEPS,
    EXTENDS,
    FEDORA,
    NATIVE_PATCHES,
    by_name,
    plan_of,
    possible_plans,
    problems_of,
    sources_from_deps,
    write,
)


def patch_names(plan):
    return [patch.name for patch in plan.patches]


def test_default_plan():
    plan = plan_of()
    assert (plan.recipe, plan.variant, plan.api_version) == ("onnxruntime-1.21", "linux-x86_64-cpu", 21)
    assert (plan.providers, plan.flags, plan.needs) == (
        ("CPUExecutionProvider",),
        Flags(link=("-Wl,-z,noexecstack,-z,relro",)),
        (),
    )
    assert plan.cmake == {
        "CMAKE_BUILD_TYPE": "MinSizeRel",
        "FETCHCONTENT_FULLY_DISCONNECTED": "ON",
        "FETCHCONTENT_TRY_FIND_PACKAGE_MODE": "NEVER",
        "FLATBUFFERS_BUILD_FLATC": "OFF",
        "onnxruntime_BUILD_SHARED_LIB": "ON",
        "onnxruntime_BUILD_UNIT_TESTS": "OFF",
        "onnxruntime_DISABLE_RTTI": "ON",
        "onnxruntime_USE_FULL_PROTOBUF": "OFF",
        "onnxruntime_USE_TELEMETRY": "OFF",
    }
    assert plan == plan_of(recipe="1.21", platform="Linux", arch="AMD64", eps=("cpu",), source="Debian")


def test_both_source_sets_give_the_same_dependencies():
    debian, git = by_name(plan_of().sources), by_name(plan_of(FEDORA).sources)
    assert list(debian) == [name for name in git if name != "protoc"]
    assert isinstance(debian["onnxruntime"].origin, DebianFile) and debian["utf8_range"].origin is None
    assert (debian["protobuf"].version, git["protobuf"].version) == ("3.21.12", "21.12")
    assert patch_names(plan_of(FEDORA)) == NATIVE_PATCHES
    assert patch_names(plan_of()) == ["mp11-cmake-project.patch", *NATIVE_PATCHES]
    with_xnnpack = by_name(plan_of(eps=("xnnpack",)).sources)
    assert with_xnnpack.keys() - debian.keys() == {"googlexnnpack", "pthreadpool", "fxdiv"}


def test_a_recipe_that_pins_eigen_3_4_gets_its_fixes(tmp_path):
    text = (shipped("recipes") / "onnxruntime-1.21.toml").read_text()
    (recipe := tmp_path / "old.toml").write_text(text.replace('version = "5.0.1-3"', 'version = "3.4.0-5"'))
    added = set(patch_names(plan_of(recipe=str(recipe)))) - set(patch_names(plan_of()))
    assert added == {"eigen-nan-aware-min-max.patch", "eigen-half-vectors.patch"}


def test_regenerated_eigen_archive_is_not_used():
    assert load_recipe().lock.files["eigen"].digest.startswith("sha1:5ea4d05e")
    assert by_name(plan_of(FEDORA).sources)["eigen"].origin.digest.startswith("sha1:05b19b49")


def test_protoc_follows_the_host_not_the_target():
    sources = by_name(plan_of(BuildHost("macos", "aarch64"), platform="android").sources)
    assert "osx-universal" in sources["protoc"].origin.urls[0]
    assert "protoc" not in by_name(plan_of(BuildHost("freebsd", "x86_64"), platform="wasm").sources)


def test_static_compiles_the_same_objects_as_shared():
    shared, static = plan_of(), plan_of(features=("static",))
    assert (static.cmake, static.flags, static.sources) == (shared.cmake, shared.flags, shared.sources)


@pytest.mark.parametrize(
    ("kind", "typed", "meant"),
    [
        ("arch", "ARM64", "aarch64"),
        ("arch", "x86-64", "x86_64"),
        ("platform", "Darwin", "macos"),
        ("ep", "dml", "directml"),
        ("ep", "CoreMLExecutionProvider", "coreml"),
        ("feature", " No_Exceptions", "no-exceptions"),
    ],
)
def test_aliases(kind, typed, meant):
    assert canonical(kind, typed) == meant


def test_unknown_names_come_at_once():
    problems = problems_of(
        platform="linx",
        eps=("XnpackExecutionProvider", "static"),
        features=("lot",),
        variant="wbe",
        source="deb",
    )
    hints = ["'linux'", "'xnnpack'", "--feature", "'lto'", "'debian'", "'web'"]
    assert len(problems) == len(hints)
    assert all(hint in problem.next for hint, problem in zip(hints, problems, strict=True)), problems


@given(
    st.permutations(["dawn", "XNNPACK", "cpu", "WebGPU"]), st.permutations(["lto", "Firefox", "debug_info"])
)
def test_variant_name_ignores_order_alias_and_what_is_implied(eps, features):
    plan = plan_of(eps=tuple(eps), features=tuple(features))
    assert plan.variant == "linux-x86_64-webgpu-xnnpack-debug-info-firefox"
    assert plan.eps == ("webgpu", "xnnpack", "cpu")
    assert plan_of(eps=("trt",)).eps == ("tensorrt", "cuda", "cpu")


def test_every_variant_name_stands_for_one_build():
    builds = {}
    for plan in possible_plans(load_recipe()):
        assert re.fullmatch(r"[A-Za-z0-9._+-]+", plan.variant)
        assert builds.setdefault(plan.variant, plan) == plan
    assert {plan.platform for plan in builds.values()} == set(known_names("platform"))
    assert {name for plan in builds.values() for name in plan.eps} == set(known_names("ep"))
    assert {name for plan in builds.values() for name in plan.features} | {
        "custom-ops",
        "reduced",
        "jspi",
        "plugin",
    } == set(known_names("feature"))


def test_flags_add_to_a_named_variant_and_take_away():
    plan = plan_of(
        variant="web", eps=("webgpu",), no_features=("threads",), features=("no-exception-catching",)
    )
    assert plan.variant == "wasm-wasm32-jsep-no-exception-catching-simd"
    assert plan.cmake["onnxruntime_ENABLE_WEBASSEMBLY_EXCEPTION_CATCHING"] == "OFF"
    assert "onnxruntime_USE_WEBGPU" not in plan.cmake


@pytest.mark.parametrize("recipe", known_names("recipe"))
def test_named_variants_and_firefox_flags_work_on_every_recipe(recipe):
    for variant in known_names("variant", recipe):
        assert plan_of(recipe=recipe, variant=variant).sources
    plan = plan_of(recipe=recipe, features=("firefox",))
    assert plan.features == ("firefox", "hardening", "lto", "no-exceptions", "unversioned-soname")
    assert plan.cmake["onnxruntime_DISABLE_EXCEPTIONS"] == plan.cmake["onnxruntime_ENABLE_LTO"] == "ON"
    assert "-fcf-protection" in plan.flags.compile
    own = [name for name in patch_names(plan) if name not in NATIVE_PATCHES]
    assert {"no-exceptions-in-full-build.patch", "onnx-no-exceptions.patch", "keep-unwind-tables.patch"} <= {
        *own
    }
    assert plan.locked == (recipe == "onnxruntime-1.21")


def test_an_implied_feature_can_be_taken_away():
    plan = plan_of(recipe="firefox", variant="macos-aarch64", eps=("coreml",), no_features=("no-exceptions",))
    assert plan.variant == "macos-aarch64-coreml-breakpad-firefox-without-no-exceptions"
    assert plan_of(recipe="firefox", no_features=("firefox",)).features == ()


def test_options_that_upstream_would_silently_change_are_named():
    assert plan_of(eps=("cuda",)).cmake["onnxruntime_DISABLE_RTTI"] == "OFF"
    assert plan_of(features=("minimal",)).cmake["onnxruntime_DISABLE_EXCEPTIONS"] == "OFF"
    both = plan_of(FEDORA, features=("no-exceptions", "minimal"))
    assert (both.cmake["onnxruntime_DISABLE_EXCEPTIONS"], patch_names(both)) == (
        "ON",
        ["onnx-no-exceptions.patch", *NATIVE_PATCHES],
    )


@pytest.mark.parametrize(
    ("selection", "way_out"),
    [
        ({"eps": ("coreml",)}, "--platform macos or ios"),
        ({"features": ("simd",)}, "--platform wasm"),
        ({"platform": "ios", "arch": "x86"}, "--arch universal or aarch64"),
        ({"recipe": "1.30", "eps": ("rocm",)}, "--ep migraphx"),
        ({"recipe": "firefox", "platform": "macos", "eps": ("coreml",)}, "--no-feature no-exceptions"),
        ({"platform": "wasm", "eps": ("webgpu",), "features": ("static",)}, "--no-feature static"),
        ({"eps": ("tensorrt",), "features": ("minimal",)}, "--no-feature minimal"),
        ({"platform": "macos", "eps": ("coreml",), "source": "debian"}, "--source git"),
        ({"recipe": "1.30", "source": "debian"}, "--source git"),
        ({"features": ("lto",), "no_features": ("LTO",)}, "Drop one"),
    ],
)
def test_impossible_selection_names_the_way_out(selection, way_out):
    (problem,) = problems_of(**selection)
    assert way_out in problem.next


@pytest.mark.parametrize("host", [DEBIAN, BuildHost("windows", "x86_64"), BuildHost("macos", "aarch64")])
def test_coreml_plans_on_any_host(host):
    plan = plan_of(host, platform="macos", eps=("coreml",))
    assert (plan.variant, plan.source_set) == ("macos-aarch64-coreml", "git")
    assert "coremltools" in by_name(plan.sources)
    assert [need.name for need in plan.needs] == ["macos-sdk"]


def _checkout(folder, minor):
    write(folder / "VERSION_NUMBER", f"1.{minor}.1\r\n")
    write(folder / API_HEADER, f"/* ORT_API_VERSION 1 */\n#define ORT_API_VERSION {minor}\n")
    write(folder / "cmake" / "deps.txt", DEPS)
    return folder


def test_local_checkout_of_another_release_brings_its_own_facts(tmp_path):
    plan = plan_of(source_dir=_checkout(tmp_path, 24), eps=("xnnpack",))
    assert (plan.version, plan.api_version, plan.snapshot, plan.locked) == ("1.24.1", 24, True, True)
    assert plan.sources[0].origin == LocalFolder(tmp_path)
    assert [source.version for source in plan.sources] == ["1.24.1", "33.6", "33.6", "3.12.0", "a" * 12]


def test_local_checkout_takes_debians_dependencies(tmp_path):
    plan = plan_of(source_dir=_checkout(tmp_path, 21))
    assert (plan.sources[0].origin, plan.snapshot) == (LocalFolder(tmp_path), False)
    assert plan.sources[1:] == plan_of().sources[1:]


def test_folder_that_is_no_checkout(tmp_path):
    assert problems_of(source_dir=tmp_path)[0].code == "not-a-checkout"


def test_deps_txt_as_saved_and_as_broken():
    plan = plan_of(recipe="1.30")
    saved = "\ufeff" + DEPS.replace("\n", "\r\n")
    assert sources_from_deps(saved, plan, DEBIAN) == sources_from_deps(DEPS, plan, DEBIAN) != ()
    with pytest.raises(InputError, match="Line 2 "):
        parse_deps("#Name;Url;SHA1\nre2;https://example.test/re2.zip\n")


def test_plan_command(ortbuild):
    selection = ("plan", "--platform", "osx", "--ep", "CoreML,cpu")
    document = ortbuild(*selection, "--json").json
    assert document.keys() >= {"variant", "recipe", "version", "api_version", "sources", "patches", "needs"}
    assert document["cmake"]["onnxruntime_USE_COREML"] == "ON"
    assert document["sources"][0]["pin"] == "git:e0b66cad282043d4377cea5269083f17771b6dfc"
    assert "onnxruntime_USE_COREML=ON" in ortbuild(*selection).stdout
    refused = ortbuild("plan", "--ep", "cdua", "--json")
    assert (refused.status, refused.error["code"]) == (2, "unknown-ep")


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_plan_command_prints_no_credentials(ortbuild, tmp_path, form):
    write(tmp_path / "r.toml", EXTENDS + 'git.url = "https://me:secret@example.test/f.git?token=secret"')
    printed = ortbuild("plan", "--recipe", "r.toml", *form).stdout
    assert "https://example.test/f.git" in printed and "secret" not in printed


def test_list_command(ortbuild, tmp_path):
    write(tmp_path / "r.toml", EXTENDS + 'variants.ours.eps = ["dml"]')
    document = ortbuild("list", "--recipe", "r.toml", "--json").json
    assert [entry["name"] for entry in document["recipes"] if entry["default"]] == ["onnxruntime-1.21"]
    assert (document["variants"][-1]["name"], document["variants"][-1]["eps"]) == ("ours", ["directml"])
    text = ortbuild("list").stdout
    assert all(f"  {name} " in text for kind in ("platform", "ep", "feature") for name in known_names(kind))


def test_firefoxs_recipes_get_the_fix_for_a_module_without_threads():
    for recipe in ("firefox", "firefox-1.30"):
        patches = plan_of(recipe=recipe, platform="wasm").patches
        assert "wasm-module-link.patch" in [patch.name for patch in patches]


@pytest.mark.parametrize(
    ("eps", "features", "native", "at_api"),
    [
        ((), (), True, False),
        (("xnnpack",), ("simd", "wasm-exceptions"), True, False),
        ((), ("static", "wasm-exceptions"), True, False),
        ((), ("static",), False, True),
        (("webgpu",), (), False, True),
        ((), ("api-exception-catching",), False, True),
        ((), ("full-exception-catching",), False, False),
        ((), ("no-exception-catching",), False, False),
        ((), ("no-exceptions",), False, False),
    ],
)
def test_a_module_has_webassemblys_own_exceptions_wherever_it_can(eps, features, native, at_api):
    plan = plan_of(platform="wasm", eps=eps, features=features)
    assert plan.flags.compile.count("-fwasm-exceptions") == native
    assert (plan.cmake["onnxruntime_ENABLE_WEBASSEMBLY_API_EXCEPTION_CATCHING"] == "ON") == at_api
