"""The manual's two walks from a build to an installed runtime, with their commands as they stand."""

import json
import os
import shutil
import subprocess

import pytest

from tests.fork import git, real_fork
from tests.graphs import BIN
from tests.manual.pages import ROOT
from tests.manual.reading import section, shell_lines
from tests.references.minilm import MODELS, minilm
from tests.sdks import pinned

pytestmark = pytest.mark.runtime


def follow(text, home, **variables):
    """Returns the record of what was installed."""
    environment = os.environ | variables | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for line in shell_lines(text):
        done = subprocess.run(line, shell=True, cwd=home, env=environment, capture_output=True, text=True)
        print(f"$ {line}\n{done.stderr}{done.stdout}")
        assert done.returncode == 0
    assert (home / "runtime/lib/libonnxruntime.so").is_file()
    return (home / "runtime/ortbuild.json").read_text()


@pytest.mark.usefixtures("default_archive")
def test_the_quick_start_installs_a_build_for_one_model(tmp_path):
    (home := tmp_path / "my app").mkdir()
    shutil.copy(minilm(next(iter(MODELS))), home / "model.onnx")
    record = json.loads(follow((ROOT / "docs/quick-start.md").read_text(encoding="utf-8"), home))
    assert record["features"] == ["reduced"]


@pytest.mark.long
def test_a_new_user_gets_from_a_fork_to_an_installed_release(s3, tmp_path):
    (home := tmp_path / "my app").mkdir()
    git(home, "init", "--quiet")
    with real_fork(tmp_path, pinned() / "bin/protoc") as fork:
        variables = s3.environment | {"FORK": fork.repository.as_uri(), "REF": "main"}
        variables |= {"STORE": "s3://builds/first", "DOWNLOADS": f"{s3.url}/first"}
        record = follow(section(ROOT / "docs/shipping.md", "From a fork to a release"), home, **variables)
    assert fork.first_commit in record
