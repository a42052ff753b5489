"""The git source set, on a repository made from the real tree."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.contents import extract
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from tests.conftest import run_ortbuild
from tests.fork import API_HEADER, git, patched_tree, real_fork
from tests.loopback import files_in, zip_bytes

pytestmark = pytest.mark.runtime
QUIET = Reporter()
UPSTREAM = {
    "onnx": "cmake/patches/onnx/onnx.patch",
    "protobuf": "cmake/patches/protobuf/protobuf_cmake.patch",
    "flatbuffers": "cmake/patches/flatbuffers/flatbuffers.patch",
}


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    with real_fork(tmp_path_factory.mktemp("fork")) as fork:
        yield fork


@pytest.fixture(scope="module")
def on_fork(fork, tmp_path_factory):
    environment = {"ORTBUILD_CACHE": str(tmp_path_factory.mktemp("cache"))}
    return lambda *arguments: run_ortbuild(*arguments, "--recipe", fork.recipe, "--json", env=environment)


@pytest.fixture(scope="module")
def offline(fork, on_fork, tmp_path_factory):
    """The Plan, its downloads and its tree, made from a bundle and an empty cache."""
    folder = tmp_path_factory.mktemp("offline")
    assert on_fork("fetch", "--bundle", folder / "bundle").status == 0
    fork.server.requests.clear()
    cache, hidden = Cache(folder / "cache"), fork.repository.rename(folder / "hidden")
    try:
        plan = lock_plan(
            resolve(Selection(str(fork.recipe)), BuildHost.current()), cache, QUIET, folder / "bundle"
        )
        fetched = fetch(plan.sources, cache, QUIET, folder / "bundle")
    finally:
        hidden.rename(fork.repository)
    assert not fork.server.requests
    return (
        plan,
        fetched,
        patched_tree(replace(plan, patches=()), fetched, folder / "tree", QUIET, upstream=UPSTREAM),
    )


def test_a_bundle_gives_the_commits_files_and_every_dependency(fork, offline):
    plan, _, tree = offline
    debian = resolve(Selection(source="debian"), BuildHost.current())
    assert plan.source_set == "git" and set(tree) == {source.name for source in debian.sources}
    difference = ("--work-tree", tree["onnxruntime"], "diff", "--name-only", fork.first_commit)
    assert git(fork.repository, *difference) == ""


@pytest.mark.skipif(not shutil.which("patch"), reason="needs GNU patch")
def test_upstreams_patches_give_what_gnu_patch_gives(offline, tmp_path):
    plan, fetched, tree = offline
    command = ["patch", "--binary", "--ignore-whitespace", "--no-backup-if-mismatch", "-p1", "-i"]
    for name, patch in UPSTREAM.items():
        (source,) = (source for source in plan.sources if source.name == name)
        extract(source, fetched[name], tmp_path / name)
        subprocess.run([*command, tree["onnxruntime"] / patch], cwd=tmp_path / name, check=True)
        assert files_in(tmp_path / source.name) == files_in(tree[source.name])


def test_patch_check(on_fork):
    outcome = on_fork("patch", "check")
    assert outcome.status == 0
    assert {row["status"] for row in outcome.json["patches"]} == {"applies"}


def test_recipe_update(fork, on_fork, tmp_path):
    options = fork.read("cmake/CMakeLists.txt")
    deps = [line for line in fork.read("cmake/deps.txt").splitlines(True) if not line.startswith("re2;")]
    header = fork.read(API_HEADER).replace("ORT_API_VERSION 21", "ORT_API_VERSION 22")
    files = {
        "VERSION_NUMBER": "1.22.0\n",
        API_HEADER: header,
        "cmake/CMakeLists.txt": options.replace(
            "option(onnxruntime_USE_VCPKG ", "option(onnxruntime_USE_CONAN "
        ),
        "cmake/deps.txt": "".join(deps) + fork.serve("re2", zip_bytes({"re2/new": ""})),
    }
    commit = fork.commit(files, tag="v1.22.0")
    fork.add_patch("api.patch", git(fork.repository, "diff", "HEAD~", "--", API_HEADER))
    try:
        report = on_fork("recipe", "update", "--to", "v1.22.0", "--out", tmp_path / "moved.toml").json
    finally:
        (fork.recipe.parent / "patches/api.patch").unlink()
    assert report["new"] == {"commit": commit, "version": "1.22.0", "api_version": 22, "snapshot": False}
    assert [row["name"] for row in report["dependencies"]] == ["re2"]
    assert [row["name"] for row in report["options"]] == ["onnxruntime_USE_CONAN", "onnxruntime_USE_VCPKG"]
    assert {row["name"]: row["status"] for row in report["patches"]}["api.patch"] == "already-upstream"
    assert resolve(Selection(str(tmp_path / "moved.toml")), BuildHost.current()).locked
