"""Real builds of ONNX Runtime. They use the usual cache, so only the first run waits for the compiler."""

from pathlib import Path

import pytest

from tests.conftest import run_ortbuild


@pytest.fixture(scope="session")
def real_build(tmp_path_factory):
    def build(*arguments, env=None):
        outcome = run_ortbuild(
            "build", "--json", "--out", tmp_path_factory.mktemp("out"), *arguments, env=env
        )
        assert outcome.status == 0, outcome.stderr
        return outcome.json

    return build


@pytest.fixture(scope="session")
def default_archive(real_build):
    return Path(real_build()["archive"])


@pytest.fixture(scope="session")
def static_archive(real_build):
    return Path(real_build("--feature", "static")["archive"])
