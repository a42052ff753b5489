"""The command that runs the long tests, on a small repository, and the page that follows from it."""

import subprocess
import sys

import pytest

from tests.evidence.page import PAGE, with_tables
from tests.evidence.record import RECORD, ROOT, Claim, Record, read_claims
from tests.evidence.runner import collect
from tests.fork import git
from tests.sdks import write

TESTS = """
import os, pathlib, signal, pytest
pytestmark = pytest.mark.long

@pytest.fixture(autouse=True)
def logged(request):
    with open("../ran", "a") as log:
        print(request.node.name, file=log)

def test_first(): pass
def test_fails(): assert not pathlib.Path("../broken").exists()
def test_crashes():
    if pathlib.Path("../broken").exists():
        os._exit(1)
def test_skips(): pytest.skip("no such tool")
def test_stops():
    if pathlib.Path("../stop").exists():
        os.killpg(0, signal.SIGKILL)
def test_last(): pass
"""
RUN = """
import pathlib, sys
from tests.evidence.record import Record
from tests.evidence.runner import run_long_tests
sys.exit(run_long_tests(Record(pathlib.Path.cwd()), []))
"""
CLAIM = Claim("run", "android", "arm", eps=["nnapi"], test="test_real.py::test_fails")


class Repository:
    def __init__(self, folder):
        self.root = folder / "repository"
        write(self.root / "tests/runtime/test_real.py", TESTS)
        write(self.root / "pytest.ini", "[pytest]\nmarkers = long\naddopts = --import-mode=importlib")
        write(self.root / ".gitignore", "__pycache__\n")
        write(self.root / RECORD, "{}")
        git(self.root, "init", "--quiet")
        self.first = self.commit("ortbuild/compile/flags.py")

    def commit(self, name):
        write(self.root / name, "")
        git(self.root, "add", ".")
        git(self.root, "commit", "--quiet", "--message", name)
        return git(self.root, "rev-parse", "--short=7", "HEAD").strip()

    def run(self):
        """The exit status, and the tests that started."""
        log = write(self.root.parent / "ran", "")
        command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{RUN}"]
        status = subprocess.run(command, cwd=self.root, start_new_session=True).returncode
        return status, [name.removeprefix("test_") for name in log.read_text().split()]

    @property
    def results(self):
        return {test.partition("::test_")[2]: result for test, result in Record(self.root).results.items()}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_long_test_in_another_folder_is_run_too(repository):
    write(
        repository.root / "tests/integration/test_far.py",
        TESTS.partition("def test_first")[0] + "def test_far(): pass",
    )
    commit = repository.commit("NEWS")
    assert "far" in repository.run()[1]
    assert repository.results["far"] == {"passed": commit}


def test_it_carries_on_past_a_failure_and_keeps_the_commit_of_the_last_pass(repository, tmp_path):
    assert repository.run()[0] == 0
    assert [claim.commit for claim in Record(repository.root).proved([CLAIM])] == [repository.first]
    write(tmp_path / "broken", "")
    second = repository.commit("patches/new.patch")
    status, started = repository.run()
    assert (status, sorted(started)) == (1, ["crashes", "fails", "first", "last", "skips", "stops"])
    failed = {"passed": repository.first, "failed": second}
    passed = {name: {"passed": second} for name in ("first", "stops", "last")}
    assert repository.results == passed | {"fails": failed, "crashes": failed}
    record = Record(repository.root)
    assert record.proved([CLAIM]) == []
    assert list(record.outdated([CLAIM])) == [f"android arm nnapi (run): failed at {second}"]


def test_it_resumes_after_a_stop(repository, tmp_path):
    stop = write(tmp_path / "stop", "")
    assert repository.run() == (-9, ["first", "fails", "crashes", "skips", "stops"])
    stop.unlink()
    repository.commit("docs/page.md")
    assert repository.run() == (0, ["skips", "stops", "last"])


def test_evidence_is_outdated_by_build_logic_alone(repository):
    record = Record(repository.root)
    assert list(record.outdated([CLAIM])) == ["android arm nnapi (run): has not been run"]
    record.add(CLAIM.test, repository.first, passed=True)
    repository.commit("ortbuild/cli/build.py")
    assert list(record.outdated([CLAIM])) == []
    repository.commit("ortbuild/audit/safety.py")
    assert list(record.outdated([CLAIM])) == [f"android arm nnapi (run): last passed at {repository.first}"]


def test_code_that_is_in_no_commit_is_refused(repository):
    write(repository.root / "ortbuild/new.py", "")
    assert (repository.run(), repository.results) == ((1, []), {})


def test_the_support_page_is_current():
    page = PAGE.read_text()
    assert page == with_tables(page, Record().proved(read_claims())), "Run: python -m tests.evidence page"


def test_a_row_is_planned_until_its_test_has_passed(repository):
    def row():
        page = with_tables("", Record(repository.root).proved([CLAIM]))
        return next(line for line in page.splitlines() if line.startswith("| `nnapi`:"))

    assert row().endswith("| planned |")
    Record(repository.root).add(CLAIM.test, "abc1234", passed=True)
    assert row().endswith("| run on android arm (abc1234) |")


def test_claims_and_results_name_tests_that_exist():
    named = {claim.test for claim in read_claims() if claim.test} | set(Record().results)
    assert named - set(collect(ROOT, "-m", "")) == set()
