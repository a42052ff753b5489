"""Plans for every platform and provider, their SDKs, and the page that lists them."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ortbuild.compile.workspace import check_location
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.catalog import known_names
from ortbuild.recipe.plan import AuditPolicy
from ortbuild.recipe.tables import tables
from ortbuild.toolchains import sdks
from ortbuild.util.errors import InputError, MissingTool
from tests.recipe_support import DEBIAN, EXTENDS, FEDORA, by_name, plan_of, problems_of, write

HOSTS = [
    FEDORA,
    BuildHost("macos", "aarch64"),
    BuildHost("windows", "x86_64"),
    BuildHost("freebsd", "riscv64"),
]


@pytest.mark.parametrize("variant", known_names("variant", "firefox"))
def test_each_of_firefoxs_variants_plans_alike_on_any_host(variant):
    first, *others = (plan_of(host, recipe="firefox", variant=variant) for host in HOSTS)
    assert all(plan == first for plan in others)
    assert (len(first.eps), "lto" in first.features) == (2 if variant.endswith("-gpu") else 1, True)


@pytest.mark.parametrize("host", HOSTS)
def test_each_row_plans_on_any_host_and_only_protoc_depends_on_it(host):
    def portable(plan):
        sources, spare = (
            tuple(s for s in each if not s.name.startswith("protoc"))
            for each in (plan.sources, plan.spare_sources)
        )
        return replace(plan, sources=sources, spare_sources=spare, slices=())

    for name, row in tables().eps.items():
        for platform in row.platforms or tables().platforms:
            selection = {"platform": platform, "arch": tables().platforms[platform].arches[0], "eps": (name,)}
            assert portable(plan_of(host, **selection)) == portable(plan_of(FEDORA, **selection))


@given(
    st.sampled_from(known_names("platform")),
    st.sampled_from(known_names("arch")),
    st.lists(st.sampled_from(known_names("ep")), max_size=2),
    st.lists(
        st.sampled_from([name for name in known_names("feature") if name not in ("custom-ops", "reduced")]),
        max_size=1,
    ),
)
@example("ios", "x86_64", ["tensorrt", "migraphx"], ["static-crt"])
def test_the_nearest_selection_that_is_offered_works(platform, arch, eps, features):
    try:
        plan_of(FEDORA, platform=platform, arch=arch, eps=tuple(eps), features=tuple(features))
    except InputError as error:
        offered = re.search(
            r"nearest selection that works is `(.*)`", " ".join(p.next for p in error.problems)
        )
        words = shlex.split(offered[1])
        flags = dict(zip(words[::2], words[1::2], strict=True))
        lists = {key: tuple(flags[flag].split(",")) for flag, key in LISTS.items() if flag in flags}
        assert (
            plan_of(FEDORA, platform=flags["--platform"], arch=flags["--arch"], **lists).platform == platform
        )


LISTS = {"--ep": "eps", "--feature": "features", "--no-feature": "no_features"}


@pytest.mark.parametrize(
    ("selection", "nearest"),
    [
        ({"eps": ("cuda", "rocm", "xnnpack")}, "--platform linux --arch x86_64 --ep cuda,xnnpack"),
        (
            {"platform": "windows", "arch": "x86", "eps": ("cuda",)},
            "--platform windows --arch x86_64 --ep cuda",
        ),
        ({"eps": ("onednn",), "features": ("static",)}, "--ep onednn --no-feature static"),
    ],
)
def test_the_nearest_selection_changes_the_least(selection, nearest):
    assert problems_of(**selection)[-1].next.endswith(f"{nearest}`.")


def test_a_universal_plan_has_its_slices_with_their_sources_and_sdks():
    plan = plan_of(platform="ios", eps=("xnnpack",))
    assert [part.variant for part in plan.slices] == [
        "ios-aarch64-xnnpack",
        "ios-aarch64-xnnpack-simulator",
        "ios-x86_64-xnnpack-simulator",
    ]
    assert ["kleidiai" in by_name(each.sources) for each in (plan, plan.slices[2])] == [True, False]
    assert {part.source_set for part in (plan, *plan.slices)} == {"git"}
    assert [need.name for need in plan.needs] == ["ios-sdk", "ios-simulator-sdk"]


def test_the_floor_follows_the_recipes_option(tmp_path):
    recipe = write(
        tmp_path / "r.toml",
        EXTENDS + 'cmake = { CMAKE_OSX_DEPLOYMENT_TARGET = "11.0", ANDROID_PLATFORM = "latest" }',
    )
    assert plan_of(recipe=recipe, platform="macos").requires["os"] == "11.0"
    assert "no version" in problems_of(recipe=recipe, platform="android")[0].message


def test_a_recipe_names_tools_for_some_builds(tmp_path):
    text = """
toolchains = [
  { compiler = "clang-19", sdks.OneDNN = "dnn", glibc = "2.28" },
  { when.arches = ["arm64"], compiler = 'tools\\clang', sdks.sysroot = "$FETCHES/root", glibc = "2.17" },
]
signing = [{ command = ["{recipe}/sign", "{file}"] }]
audit = { allow_libraries = ["libmine.so*"], skip = ["Build_Paths"] }
"""
    recipe = write(tmp_path / "r.toml", EXTENDS + text)
    native, arm = (plan_of(recipe=recipe, arch=arch, eps=("onednn",)) for arch in ("x64", "arm64"))
    assert (native.toolchain.compiler, native.requires["glibc"], native.signing) == (
        "clang-19",
        "2.28",
        None,
    )
    assert (arm.toolchain.compiler, arm.requires["glibc"]) == (f"{tmp_path.as_posix()}/tools/clang", "2.17")
    assert arm.toolchain.sdks == {"onednn": f"{tmp_path.as_posix()}/dnn", "sysroot": "$FETCHES/root"}
    mac = plan_of(recipe=recipe, platform="macos")
    assert (mac.signing.command[0], mac.audit) == (
        f"{tmp_path}/sign",
        AuditPolicy(("libmine.so*",), ("build-paths",)),
    )


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('toolchains = [{ sdks.sysrot = "a" }]', "sysroot"),
        ("toolchains = [{ glibc = 2.17 }]", "quot"),
        ('signing = [{ command = ["codesign"] }]', "{file}"),
        ('audit.skip = ["soname", "run-path"]', "run-paths"),
    ],
)
def test_a_mistake_in_them_gets_advice(tmp_path, text, advice):
    (problem,) = problems_of(recipe=write(tmp_path / "r.toml", EXTENDS + text))
    assert advice in problem.next


@pytest.mark.parametrize(
    ("name", "file", "text", "version"),
    [
        ("cuda-toolkit", "targets/x86_64-linux/include/cuda.h", "#define CUDA_VERSION 12080\n", "12.8"),
        ("cuda-toolkit", "include/cuda.h", "#define CUDA_VERSION 13000\r\n", "13.0"),
        ("cudnn", "include/cudnn_version.h", "#define CUDNN_MAJOR 9\r\n#define CUDNN_MINOR 10\r\n", "9.10"),
        ("macos-sdk", "SDKSettings.json", '{"CanonicalName":"macosx15.2"}', "15.2"),
        (
            "android-ndk",
            "source.properties",
            "Pkg.Desc = Android NDK\nPkg.Revision = 28.0.1-beta2\n",
            "28.0.1",
        ),
        ("qnn-sdk", "include/QNN/QnnCommon.h", "", ""),
    ],
)
def test_an_sdk_is_told_by_its_marker(tmp_path, cache, name, file, text, version):
    write(tmp_path / "the=sdk" / file, text)
    for part in tables().sdks[name].parts:
        write((tmp_path / "the=sdk" / file).with_name(part), "")
    folders = sdks.parse_sdk_arguments([str(tmp_path / "the=sdk")], list(tables().sdks))
    assert folders == {name: tmp_path / "the=sdk"}
    assert (
        sdks.find(name, tables().sdks[name], folders[name], DEBIAN, cache, pinned=False, offline=True).version
        == version
    )


def test_a_wrong_or_old_sdk_is_refused(tmp_path, cache):
    write(tmp_path / "include/cuda.h", "#define CUDA_VERSION 10020\n")
    for arguments, words in (
        ([tmp_path], "no use for"),
        (["cudnn=."], "no use for the SDK cudnn"),
        (["nowhere"], "no folder"),
    ):
        with pytest.raises(InputError, match=words):
            sdks.parse_sdk_arguments(list(map(str, arguments)), ["macos-sdk"])
    for name, words in (("cuda-toolkit", r"10\.2, and this build needs"), ("cudnn", "is not the SDK cudnn")):
        with pytest.raises(MissingTool, match=words):
            sdks.find(name, tables().sdks[name], tmp_path, DEBIAN, cache, pinned=False, offline=True)


def test_windows_refuses_a_cache_whose_sources_would_have_too_long_paths():
    check_location(Path("c" * 101), BuildHost("linux", "x86_64"))
    check_location(Path("c" * 100), BuildHost("windows", "x86_64"))
    with pytest.raises(InputError, match="more than 100"):
        check_location(Path("c" * 101), BuildHost("windows", "x86_64"))
