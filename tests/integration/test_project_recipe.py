"""The project's recipe is the default, and none of its patches is left out in silence."""

import shutil

import pytest

from tests.fork import git
from tests.recipe_support import EXTENDS, plan_of, problems_of, write
from tests.tiny import ROOT, Tiny

FORK = "https://example.test/fork.git"
PATCH = "--- a/js/web/index.js\n+++ b/js/web/index.js\n@@ -1 +1 @@\n-old\n+new\n"


def test_after_init_a_bare_command_takes_the_fork_and_its_patches(ortbuild, tmp_path):
    assert ortbuild("plan").stdout.startswith("Recipe: onnxruntime-1.21 (the default; --recipe latest")
    git(tmp_path, "init", "--quiet")
    ortbuild("init", "--fork", FORK)
    write(tmp_path / "patches/mine.patch", PATCH)
    (below := tmp_path / "src/app").mkdir(parents=True)
    for folder in (tmp_path, below):
        plan = ortbuild("plan", "--json", cwd=folder).json
        assert (plan["sources"][0]["locations"], plan["patches"][-1]["name"]) == ([FORK], "mine.patch")
    for command in (["plan"], ["doctor"], ["build", "--ep", "coreml"], ["fetch", "--ep", "coreml"]):
        assert ortbuild(*command).stdout.splitlines()[0] == f"Recipe: {tmp_path / 'ortbuild.toml'}"
    assert ortbuild("list", "--json").json["recipe"] == "ortbuild"
    assert ortbuild("plan", "--recipe", "1.21", "--json").json["recipe"] == "onnxruntime-1.21"


def test_a_recipe_above_the_repository_or_outside_any_is_not_the_projects(ortbuild, tmp_path):
    write(tmp_path / "ortbuild.toml", "not a recipe")
    (folder := tmp_path / "app").mkdir()
    assert ortbuild("plan", "--json", cwd=folder).json["recipe"] == "onnxruntime-1.21"
    git(folder, "init", "--quiet")
    assert ortbuild("plan", "--json", cwd=folder).json["recipe"] == "onnxruntime-1.21"


def test_a_broken_project_recipe_is_an_error_and_not_the_stock_one(ortbuild, tmp_path):
    (tmp_path / "OrtBuild.toml").symlink_to("gone.toml")
    assert ortbuild("plan", "--json").error["code"] == "unknown-recipe"


def test_a_clone_of_ortbuild_builds_the_shipped_recipe(ortbuild, tmp_path):
    assert ortbuild("plan", "--json", cwd=ROOT).json["recipe"] == "onnxruntime-1.21"
    assert ortbuild("ci", "matrix", "--recipe", ROOT / ".ci/recipe.toml").status == 0
    for system in ("github", "taskcluster"):
        ortbuild("init", "--recipe", "1.21", "--ci", system)
    assert [file for file in tmp_path.rglob("*.yml") if ".ci/recipe.toml" in file.read_text()] == []


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "patches").mkdir()
    return write(tmp_path / "r.toml", EXTENDS + 'patch_folders = ["patches"]')


def test_a_patch_that_an_editor_saved_as_text_is_applied(recipe, tmp_path):
    for name in ("fix.patch.txt", "README.md", "fix.patch~", ".off.patch"):
        write(tmp_path / "patches" / name, PATCH)
    write(tmp_path / "patches/notes.txt", "Sent upstream.")
    assert [
        patch.name for patch in plan_of(recipe=recipe).patches if patch.path.is_relative_to(tmp_path)
    ] == ["fix.patch.txt"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("onnx/fixes/a.patch", "too deep"),
        ("a.patch.orig", "looks like a patch"),
        ("0001-no-suffix", "looks like a patch"),
        ("a/b/c/d/e/f/g/h/i.patch", "over the limit"),
        ("link.patch", "link to nothing"),
        ("onnx/link", "link to nothing"),
    ],
)
def test_a_patch_that_would_be_left_out_is_refused(recipe, tmp_path, name, cause):
    write(file := tmp_path / "patches" / name, PATCH)
    if "link" in name:
        file.unlink()
        file.symlink_to("gone")
    assert cause in problems_of(recipe=recipe)[0].message


def test_a_patch_to_a_folder_that_no_build_reads_is_really_tried(ortbuild, tmp_path):
    tiny = Tiny(tmp_path / "tiny", "gcc")
    write(tiny.folder / "js.patch", PATCH)
    tiny.write_recipe('patches = [{ file = "js.patch" }]')

    def status():
        outcome = ortbuild("patch", "check", "--recipe", tiny.recipe, "--source-dir", tiny.source, "--json")
        return outcome.json["patches"][0]["status"]

    assert (status(), tiny.attempt().error["code"]) == ("drifted", "patch-drifted")
    write(tiny.source / "js/web/index.js", "old\n")
    assert (status(), tiny.attempt().status) == ("applies", 0)
    shutil.rmtree(tiny.source / "js")
    assert tiny.attempt().status == 5
