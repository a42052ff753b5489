"""The git source set, local folders, bundles, trees and the commands around them, on a small fork."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from dataclasses import replace

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import GitCommit, Selection, Source, WebFile
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.fetch import fetch, lock_plan
from ortbuild.sources.pins import pin_sources
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError, DownloadError, InputError, OrtbuildError, from_os_error
from ortbuild.util.reporter import Reporter
from tests.fork import API_HEADER, git, patched_tree, small_fork
from tests.loopback import Notes, digest, files_in, zip_bytes
from tests.tiny import ROOT

QUIET = Reporter()
ONNX_PATCH = "--- a/onnx.cc\n+++ b/onnx.cc\n@@ -1,3 +1,3 @@\n a\n-B\n+ours\n c\n"
BUILD = """
import os, signal, sys
from pathlib import Path
from ortbuild.util.cache import Cache
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.util.reporter import Reporter
from ortbuild.sources.fetch import fetch, lock_plan
from tests.fork import patched_tree

recipe, into, fatal_mode, fatal_path = sys.argv[1:]

def die(event, details):
    if event == "open" and str(details[0]).endswith(fatal_path) and details[1] == fatal_mode:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
plan = lock_plan(resolve(Selection(recipe), BuildHost.current()), Cache.default(), Reporter())
patched_tree(plan, fetch(plan.sources, Cache.default(), Reporter()), Path(into), Reporter())
"""


def patch_of(old, new, name="core.cc"):
    return f"Why: a test.\n\n--- a/{name}\n+++ b/{name}\n@@ -1,3 +1,3 @@\n one\n-{old}\n+{new}\n three\n"


@pytest.fixture
def fork(tmp_path):
    with small_fork(tmp_path) as fork:
        yield fork


def plan_of(fork, **selection):
    return resolve(Selection(str(fork.recipe), **selection), BuildHost.current())


def tree_of(plan, cache, into, reporter=QUIET, bundle=None):
    plan = lock_plan(plan, cache, reporter, bundle)
    return patched_tree(plan, fetch(plan.sources, cache, reporter, bundle), into, reporter)


def pin(fork, commit):
    fork.recipe.write_text(fork.recipe.read_text().replace(fork.first_commit, commit))


def runtime(fork, *urls, commit=None):
    return Source("onnxruntime", "1", GitCommit(urls or (str(fork.repository),), commit or fork.first_commit))


def start(fork, cache, into, fatal_mode="never", fatal_path=""):
    """Prepare the tree in another process, which dies as it opens the given path."""
    command = [sys.executable, "-c", BUILD, fork.recipe, into, fatal_mode, fatal_path]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | {"ORTBUILD_CACHE": str(cache.root)})


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_pinned_commit_with_its_dependencies_and_all_patches(fork, cache, tmp_path):
    fork.commit({"core.cc": "later\n"})
    fork.add_patch("1.patch", patch_of("two", "2"))
    fork.add_patch("2.patch", patch_of("2", "II"))
    fork.add_patch("onnx/1.patch", ONNX_PATCH)
    tree = tree_of(plan_of(fork), cache, tmp_path / "tree")
    assert (tree["onnxruntime"] / "core.cc").read_text() == "one\nII\nthree\n"
    assert files_in(tree["onnx"]) == {"onnx.cc": b"a\nours\nc\n"}
    assert files_in(tree["nlohmann_json"]) == {"json.h": b"json\n"}


def test_attributes_and_user_settings_change_no_byte(fork, cache, tmp_path, monkeypatch):
    attributes = "*.cc text eol=crlf ident export-subst\nhidden export-ignore\n"
    files = {".gitattributes": attributes, "a.cc": "$Id$ $Format:%H$\n", "hidden": "h\n", "é\n.sh": "x"}
    (fork.repository / "link").symlink_to("hidden")
    (fork.repository / "é\n.sh").touch(0o755)
    fork.commit(files)
    git(fork.repository, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},submodule")
    git(fork.repository, "commit", "--message", "Add a submodule")
    pin(fork, git(fork.repository, "rev-parse", "HEAD"))
    (tmp_path / "reference-transaction").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (tmp_path / "reference-transaction").chmod(0o755)
    settings = f"[core]\nautocrlf = true\nhooksPath = {tmp_path}\n[safe]\nbareRepository = explicit\n"
    (tmp_path / ".gitconfig").write_text(settings + "[protocol]\nversion = 0\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    fork.commit({"later": "so that an old protocol has to fetch the history"})

    folder = tree_of(plan_of(fork), cache, tmp_path / "tree")["onnxruntime"]
    assert {name: (folder / name).read_bytes().decode() for name in files} == files
    assert (folder / "link").is_symlink() and (folder / "submodule").is_dir()
    assert os.access(folder / "é\n.sh", os.X_OK) and not (tmp_path / "ran").exists()


def test_a_mirror_that_cannot_be_shallow(fork, cache, tmp_path):
    fork.commit({"core.cc": "later\n"})
    git(fork.repository, "update-server-info")
    for name, data in files_in(fork.repository / ".git").items():
        fork.server.add(f"/fork.git/{name}", data)
    mirrored = fetch(
        [runtime(fork, f"{fork.server.url}/absent", f"{fork.server.url}/fork.git")], cache, QUIET
    )
    direct = fetch([runtime(fork)], Cache(tmp_path / "other"), QUIET)
    assert mirrored["onnxruntime"].read_bytes() == direct["onnxruntime"].read_bytes()
    assert list(cache.area("git").iterdir()) == [mirrored["onnxruntime"]]


def test_a_missing_commit_names_each_repository_without_credentials(fork, cache):
    private = fork.server.url.replace("//", "//me:secret@") + "/private.git"
    with pytest.raises(DownloadError) as caught:
        fetch([runtime(fork, str(fork.repository), private, commit="1" * 40)], cache, QUIET)
    assert "no such commit" in str(caught.value) and "private.git" in str(caught.value)
    assert "secret" not in str(caught.value)


def test_a_url_is_never_an_option_or_a_command(fork, cache, tmp_path):
    urls = (f"--upload-pack=touch {tmp_path}/ran", f"ext::touch {tmp_path}/ran")
    with pytest.raises(DownloadError):
        fetch([runtime(fork, *urls)], cache, QUIET)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", ["cut", "other commit"])
def test_a_corrupt_commit_is_fetched_again(fork, cache, damage):
    entry = fetch([runtime(fork)], cache, QUIET)["onnxruntime"]
    good = entry.read_bytes()
    other = fetch([runtime(fork, commit=fork.commit({"core.cc": "x"}))], cache, QUIET)["onnxruntime"]
    entry.write_bytes(good[:-20] if damage == "cut" else other.read_bytes())
    assert fetch([runtime(fork)], cache, QUIET)["onnxruntime"].read_bytes() == good


def test_records_hold_no_credentials_or_local_paths(fork):
    private = fork.server.url.replace("//", "//me:secret@")
    sources = (
        runtime(fork),
        Source("dep", "1", WebFile((f"{private}/f?key=secret", "file:///f"), digest(b""))),
    )
    records = pin_sources(replace(plan_of(fork), sources=sources))
    assert [record.origin.urls for record in records] == [(), (f"{fork.server.url}/f",)]
    assert records[0].pin == f"git:{fork.first_commit}"


def test_a_recorded_source_opens_unpatched(fork, cache, tmp_path):
    record = next(r for r in pin_sources(lock_plan(plan_of(fork), cache, QUIET)) if r.name == "onnx")
    assert files_in(open_source(record, cache, QUIET, tmp_path / "o", {"onnx.cc": "x"})) == {
        "x": b"a\nb\nc\n"
    }


@pytest.mark.parametrize("is_checkout", [True, False])
def test_a_local_folder_is_pinned_by_what_is_copied(fork, cache, tmp_path, is_checkout):
    folder = fork.repository
    fork.add_patch("1.patch", patch_of("two", "2"))
    fork.commit({".gitignore": "ignored\n", "deleted": "", "docs/skipped": ""})
    if not is_checkout:
        shutil.rmtree(folder / ".git")
    plan = plan_of(fork, source_dir=folder)
    pins = [pin_sources(plan)[0].pin]
    for change in (
        lambda: (folder / "docs/skipped").write_text("x"),
        lambda: (folder / "ignored").write_text("x"),
        lambda: (folder / "untracked").write_text("x"),
        lambda: (folder / "untracked").chmod(0o755),
        lambda: (folder / "deleted").unlink(),
    ):
        change()
        pins.append(pin_sources(plan)[0].pin)
    assert [pins[at] != pins[at + 1] for at in range(5)] == [False, not is_checkout, True, True, True]

    before = times(folder)
    copy = files_in(tree_of(plan, cache, tmp_path / "tree")["onnxruntime"])
    assert times(folder) == before
    assert copy["core.cc"] == b"one\n2\nthree\n" and "untracked" in copy
    assert ("ignored" in copy) != is_checkout and not {"docs/skipped", "deleted"} & set(copy)


def test_a_local_folder_that_changes_after_it_was_pinned(fork, cache, tmp_path):
    plan = plan_of(fork, source_dir=fork.repository)
    pins = pin_sources(plan)
    (fork.repository / "core.cc").write_text("edited")
    with pytest.raises(InputError, match="changed while"):
        patched_tree(plan, fetch(plan.sources, cache, QUIET), tmp_path / "tree", QUIET, pins)
    assert not (tmp_path / "tree/onnxruntime").exists()


def test_a_bundle_is_deterministic_and_needs_no_network(fork, ortbuild, cache, tmp_path):
    arguments = ("fetch", "--recipe", fork.recipe, "--json", "--bundle")
    report = ortbuild(*arguments, "a dir/one").json
    ortbuild(*arguments, "two", env={"ORTBUILD_CACHE": str(tmp_path / "second")})
    assert digest((tmp_path / "two").read_bytes()) == f"sha256:{report['bundle']['sha256']}"
    assert [source["name"] for source in report["sources"]] == ["onnxruntime", "nlohmann_json", "onnx"]

    online = tree_of(plan_of(fork), cache, tmp_path / "online")
    shutil.rmtree(fork.repository)
    fork.server.requests.clear()
    offline = tree_of(plan_of(fork), Cache(tmp_path / "empty"), tmp_path / "offline", bundle=tmp_path / "two")
    assert list(map(files_in, offline.values())) == list(map(files_in, online.values()))
    assert not fork.server.requests


@pytest.mark.parametrize(
    ("fault", "code", "status"),
    [
        ("other commit", "bundle-incomplete", 2),
        ("not one", "bad-bundle", 2),
        ("newer", "bad-bundle", 2),
        ("cut", "bundle-damaged", 4),
        ("flip git-", "bundle-damaged", 4),
        ("flip sha1-", "bundle-damaged", 4),
    ],
)
def test_a_bad_bundle(fork, ortbuild, tmp_path, fault, code, status):
    bundle = tmp_path / "bundle"
    assert ortbuild("fetch", "--recipe", fork.recipe, "--bundle", bundle).status == 0
    data = bytearray(bundle.read_bytes())
    with tarfile.open(bundle) as tar:
        member = next(
            member for member in tar if member.name.startswith(fault.partition("flip ")[2] or "git")
        )
    if fault == "other commit":
        pin(fork, fork.commit({"core.cc": "x"}))
    elif fault.startswith("flip"):
        middle = member.offset_data + member.size // 2
        data[middle : middle + 60] = bytes(byte ^ 1 for byte in data[middle : middle + 60])
    else:
        newer = data.replace(b'"format": 1', b'"format": 2')
        data = {"not one": b"text", "newer": newer, "cut": data[: member.offset_data + 10]}[fault]
    bundle.write_bytes(data)
    with pytest.raises(OrtbuildError) as caught:
        tree_of(plan_of(fork), Cache(tmp_path / "empty"), tmp_path / "tree", bundle=bundle)
    assert (caught.value.problems[0].code, caught.value.exit_code) == (code, status)


@pytest.mark.parametrize("damage", ["edit", "delete", "add", "stamp"])
def test_finished_folders_are_untouched_and_damaged_ones_made_again(fork, cache, tmp_path, damage):
    tree = tree_of(plan_of(fork), cache, tmp_path / "tree")
    before = times(tree["onnxruntime"])
    path = {"add": tree["onnx"] / "extra.cc", "stamp": tmp_path / "tree/.onnx.done"}.get(damage)
    if damage == "delete":
        (tree["onnx"] / "onnx.cc").unlink()
    else:
        (path or tree["onnx"] / "onnx.cc").write_bytes(b"\xff")
    tree_of(plan_of(fork), cache, tmp_path / "tree")
    assert files_in(tree["onnx"]) == {"onnx.cc": b"a\nB\nc\n"}
    assert times(tree["onnxruntime"]) == before


def test_a_build_skips_an_upstream_patch_and_stops_at_a_drifted_one(fork, cache, tmp_path):
    fork.add_patch("1-landed.patch", patch_of("2", "two"))
    tree_of(plan_of(fork), cache, tmp_path / "tree", notes := Notes())
    assert "1-landed.patch" in notes.notes[0]
    fork.add_patch("2-good.patch", patch_of("two", "2"))
    fork.add_patch("3-drifted.patch", patch_of("zwei", "deux"))
    with pytest.raises(BuildError, match=r"3-drifted\.patch .* hunk 1 of core\.cc"):
        tree_of(plan_of(fork), cache, tmp_path / "tree")
    (fork.recipe.parent / "patches/3-drifted.patch").unlink()
    assert (
        tree_of(plan_of(fork), cache, tmp_path / "tree")["onnxruntime"] / "core.cc"
    ).read_text() == "one\n2\nthree\n"


@pytest.mark.parametrize(
    ("mode", "path"),
    [("w", ".0.tmp"), ("x", "/core.cc"), ("x", "/onnx.cc"), ("w", "/core.cc"), ("w", "/onnx.cc")],
)
def test_a_kill_while_fetching_unpacking_or_patching(fork, cache, tmp_path, mode, path):
    fork.add_patch("1.patch", patch_of("two", "2"))
    into = tmp_path / "tree"
    assert start(fork, cache, into, mode, path).wait() == -signal.SIGKILL
    stamps = [stamp for stamp in into.glob(".*.done") if json.loads(stamp.read_bytes())["patches"]]
    finished = [into / stamp.name[1:-5] for stamp in stamps]
    assert into / "onnxruntime" in finished or (mode, path) != ("w", "/onnx.cc")
    before = list(map(times, finished))

    tree = tree_of(plan_of(fork), cache, into)
    fresh = tree_of(plan_of(fork), cache, tmp_path / "fresh")
    assert list(map(files_in, tree.values())) == list(map(files_in, fresh.values()))
    assert list(map(times, finished)) == before
    assert not [*into.glob("*.tmp"), *cache.root.glob("*/*.tmp")]


def test_a_full_disk_while_unpacking(fork, cache, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    plan = lock_plan(plan_of(fork), cache, QUIET)
    with monkeypatch.context() as full, pytest.raises(OSError) as caught:
        full.setattr(shutil, "copyfileobj", fail)
        tree_of(plan, cache, tmp_path / "tree")
    (problem,) = from_os_error(caught.value).problems
    assert problem.code == "disk-full" and str(tmp_path / "tree") in problem.message
    assert files_in(tree_of(plan, cache, tmp_path / "tree")["onnx"]) == {"onnx.cc": b"a\nB\nc\n"}


@pytest.fixture
def stalling(fork):
    """The fork's one dependency is large, and its first download stops half way."""
    line = fork.serve("re2", zip_bytes({"re2/big": random.Random(0).randbytes(1 << 20)}))
    pin(fork, fork.commit({"cmake/deps.txt": line}))
    fork.server.faults[line.split(";")[1].removeprefix(fork.server.url)] = ["stall"]
    return fork.server


def test_a_killed_download_resumes(fork, stalling, cache, tmp_path):
    child = start(fork, cache, tmp_path / "tree")
    assert stalling.stalled.wait(60)
    while child.poll() is None and not any(path.stat().st_size for path in cache.area("downloads").iterdir()):
        time.sleep(0.01)
    child.kill()
    child.wait()
    assert (tree_of(plan_of(fork), cache, tmp_path / "tree")["re2"] / "big").stat().st_size == 1 << 20
    assert [bool(byte_range) for byte_range in stalling.ranges()] == [False, True]


def test_two_runs_share_one_download(fork, stalling, cache, tmp_path):
    class Waiting(Reporter):
        def note(self, message):
            stalling.release.set()

    child = start(fork, cache, tmp_path / "theirs")
    assert stalling.stalled.wait(60)
    tree = tree_of(plan_of(fork), cache, tmp_path / "ours", Waiting())
    assert child.wait() == 0
    assert files_in(tree["re2"]) == files_in(tmp_path / "theirs/re2")
    assert len(stalling.requests) == 1


@pytest.mark.parametrize(
    ("pinned", "status", "code"), [(False, 4, "hash-mismatch"), (True, 2, "unsafe-archive")]
)
def test_exit_codes_of_a_bad_dependency(fork, ortbuild, pinned, status, code):
    bad = zip_bytes({"../out": "x"})
    if pinned:
        pin(fork, fork.commit({"cmake/deps.txt": fork.serve("onnx", bad)}))
    fork.server.files = dict.fromkeys(fork.server.files, bad)
    fork.add_patch("onnx/1.patch", ONNX_PATCH)
    outcome = ortbuild("patch", "check", "--recipe", fork.recipe, "--json")
    assert (outcome.status, outcome.error["code"]) == (status, code)


def test_patch_check_tells_the_three_states_apart(fork, ortbuild):
    fork.add_patch("1.patch", patch_of("2", "two"))
    fork.add_patch("3.patch", patch_of("two", "2"))
    fork.add_patch("onnx/4.patch", ONNX_PATCH)
    assert ortbuild("patch", "check", "--recipe", fork.recipe).status == 0
    fork.add_patch("2.patch", patch_of("zwei", "deux"))
    outcome = ortbuild("patch", "check", "--recipe", fork.recipe, "--json")
    assert (outcome.status, outcome.error["code"]) == (5, "patch-drifted")
    assert [(row["name"], row["status"], row["file"], row["hunk"]) for row in outcome.json["patches"]] == [
        ("1.patch", "already-upstream", None, None),
        ("2.patch", "drifted", "core.cc", 1),
        ("3.patch", "applies", None, None),
        ("cmake/patches/onnx/onnx.patch", "applies", None, None),
        ("4.patch", "applies", None, None),
    ]


@pytest.fixture
def release(fork):
    fork.add_patch("1.patch", patch_of("two", "2"))
    files = {
        "VERSION_NUMBER": "1.22.0\n",
        API_HEADER: "#define ORT_API_VERSION 22\n",
        "cmake/deps.txt": fork.serve("onnx", zip_bytes({"o/o": ""}))
        + fork.serve("re2", zip_bytes({"r/r": ""})),
        "cmake/CMakeLists.txt": 'option(KEPT "a \\" (b)" ON)\ncmake_dependent_option(\n NEW "" ON A OFF)\n',
        "core.cc": "one\n2\nthree\n",
    }
    return fork.commit(files, tag="v1.22.0")


def test_recipe_update_reports_and_locks(fork, release, ortbuild, tmp_path):
    report = ortbuild("recipe", "update", "--recipe", fork.recipe, "--to", "v1.22.0", "--json").json
    assert report["old"]["api_version"] == 21
    assert report["new"] == {"commit": release, "version": "1.22.0", "api_version": 22, "snapshot": False}
    changed = [(row["name"], bool(row["old"]), bool(row["new"])) for row in report["dependencies"]]
    assert changed == [("json", True, False), ("onnx", True, True), ("re2", False, True)]
    assert [tuple(row.values()) for row in report["options"]] == [
        ("KEPT", "OFF", "ON"),
        ("NEW", None, "ON"),
        ("onnxruntime_BUILD_UNIT_TESTS", "ON", None),
    ]
    assert report["lost_options"] == ["onnxruntime_BUILD_UNIT_TESTS"]
    assert [(row["name"], row["status"]) for row in report["patches"]] == [("1.patch", "already-upstream")]

    shutil.rmtree(fork.repository)
    plan = plan_of(fork)
    assert plan.locked and {source.name for source in plan.sources} == {"onnxruntime", "onnx", "re2"}
    assert "# Our fork." in fork.recipe.read_text()


def test_recipe_update_to_a_branch_when_the_old_commit_is_gone(fork, release, ortbuild, tmp_path):
    head = fork.commit({"core.cc": "drifted\n"})
    pin(fork, "1" * 40)
    before = fork.recipe.read_text()
    outcome = ortbuild("recipe", "update", "--recipe", fork.recipe, "--to", "main", "--out", "next.toml")
    assert outcome.status == 0 and "Unknown" in outcome.stdout and "hunk 1 of core.cc" in outcome.stdout
    plan = resolve(Selection(str(tmp_path / "next.toml")), BuildHost.current())
    assert (plan.sources[0].origin.commit, plan.snapshot) == (head, True)
    assert fork.recipe.read_text() == before


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--to", "v1.22.0", "--dry-run"], 0, "21 -> 22"),
        (["--to", "1.22", "--dry-run"], 0, "21 -> 22"),
        (["--to", "latest", "--dry-run"], 0, "21 -> 22"),
        (["--to", "1.23"], 2, "It has 1.22.0"),
        (["--to", "v1.22.O"], 2, "Did you mean 'v1.22.0'"),
        (["--to=--upload-pack=x"], 2, "no tag or branch"),
        (["--to", "2" * 40], 4, "no such commit"),
    ],
)
def test_recipe_update_that_writes_nothing(fork, release, ortbuild, arguments, status, expected):
    before = fork.recipe.read_text()
    outcome = ortbuild("recipe", "update", "--recipe", fork.recipe, *arguments)
    assert outcome.status == status and expected in outcome.stdout + outcome.stderr
    assert fork.recipe.read_text() == before
