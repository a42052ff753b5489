"""Further real builds: `pytest -m long`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ortbuild.archive.read import read_record
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_file, remove
from tests.conftest import run_ortbuild
from tests.fork import real_fork
from tests.references.microsoft import microsoft_library
from tests.references.minilm import minilm

pytestmark = [pytest.mark.runtime, pytest.mark.long]
ROOT = Path(__file__).parents[2]


def assert_gives_microsofts_answers(archive):
    models = [word for name in ("fp32", "quantized") for word in ("--model", minilm(name))]
    required = ("--require", "known-answers,cmake-consumer,model")
    outcome = run_ortbuild("verify", archive, *models, "--reference", microsoft_library(), *required)
    assert outcome.status == 0, outcome.stdout + outcome.stderr


def test_a_wheel_with_an_empty_cache_elsewhere_gives_the_same_bytes(real_build, tmp_path):
    # With the archive gone but its clashes remembered, this build splits nothing, and the other one has to.
    remove(Cache.default().area("builds") / real_build()["id"][:16])
    recalled = real_build("--jobs", 2)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", ROOT], check=True)

    def installed(cache, *arguments):
        environment = os.environ | {"ORTBUILD_CACHE": str(cache)}
        command = [tmp_path / "venv/bin/ortbuild", "build", "--json", *arguments]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    entry = ("--manifest", "dist/manifest.json", "--host", "myapp", "--versions", ">=1")
    cold = installed(tmp_path / "an empty cache", "--jobs", "3", *entry)
    assert (cold["compile"]["cache_hits"], recalled["compile"]["clashes"]) == (0, 0)
    assert cold["compile"]["clashes"] > 0
    for file in ("archive", "symbols"):
        assert hash_file(Path(cold[file])) == hash_file(Path(recalled[file]))

    moved = tmp_path / "another/folder"
    moved.parent.mkdir()
    (tmp_path / "an empty cache").rename(moved)
    for area in ("builds", "toolchains"):
        remove(moved / area)
    warm = installed(moved, "--out", "again")
    assert warm["compile"]["cache_hits"] == warm["compile"]["compiles"]
    assert hash_file(Path(warm["archive"])) == hash_file(Path(cold["archive"]))


def test_a_fork_builds_from_a_bundle_of_the_git_source_set(real_build, default_archive, tmp_path):
    protoc = next(Cache.default().area("toolchains").glob("conda-*/bin/protoc"), None)
    with real_fork(tmp_path, protoc) as fork:
        selection = ("--recipe", fork.recipe, "--bundle", tmp_path / "sources.tar")
        online = {"ORTBUILD_CACHE": str(tmp_path / "online")}
        commit = fork.commit({"NEWS": "A release.\n"}, tag="v1.21.0")
        moved = run_ortbuild("recipe", "update", "--recipe", fork.recipe, "--to", "latest", env=online)
        assert moved.status == 0, moved.stderr
        fetched = run_ortbuild("fetch", *selection, env=online)
        assert fetched.status == 0, fetched.stderr
    remove(fork.repository)
    archive = Path(real_build(*selection)["archive"])
    record = read_record(archive)
    assert (record.source_set, record.sources[0].pin, record.skipped_patches) == ("git", f"git:{commit}", ())
    assert_gives_microsofts_answers(archive)


def test_firefoxs_flags_work_on_the_default_recipe(real_build):
    archive = Path(real_build("--feature", "firefox")["archive"])
    record = read_record(archive)
    assert (record.library, record.cmake["onnxruntime_DISABLE_EXCEPTIONS"]) == ("lib/libonnxruntime.so", "ON")
    assert_gives_microsofts_answers(archive)
