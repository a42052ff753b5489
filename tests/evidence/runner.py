"""Run the long tests that have not passed on this code, and record each result as it comes."""

import subprocess
import sys

import click
import pytest

from tests.evidence.record import CODE, TESTS


class Recorder:
    """A pytest plugin."""

    def __init__(self, record, commit):
        self._record = record
        self._commit = commit

    def pytest_runtest_logreport(self, report):
        if not (report.failed or (report.passed and report.when == "call")):
            return
        if not self._record.is_unchanged(self._commit, CODE):
            pytest.exit(f"The code is no longer that of {self._commit}. Commit it, then run this again.", 2)
        self._record.add(report.nodeid.removeprefix(TESTS), self._commit, passed=report.passed)


def collect(root, *options):
    command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "tests", *options]
    listing = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if listing.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise click.ClickException(listing.stdout + listing.stderr)
    return [line.removeprefix(TESTS) for line in listing.stdout.splitlines() if line.startswith("tests/")]


def run_long_tests(record, claims, keywords=""):
    """Those that the support table rests on go first. Returns pytest's exit status."""
    commit = record.git("rev-parse", "--short=7", "HEAD").stdout.strip()
    if not record.is_unchanged(commit, CODE):
        raise click.ClickException("Results are recorded by commit. Commit your changes first.")
    selected = collect(record.root, "-m", "", "-k", keywords)
    tests = dict.fromkeys([*(claim.test for claim in claims), *collect(record.root, "-m", "long")])
    tests = [test for test in tests if test in selected]
    if not tests:
        raise click.ClickException(f"No long test matches {keywords!r}.")
    left = [test for test in tests if not record.is_unchanged(record.passing_at(test), CODE)]
    click.echo(f"{len(tests) - len(left)} of {len(tests)} tests have passed on this code already")
    if not left:
        return 0
    # One worker, so that a test that crashes its process does not end the run.
    options = [
        "-m",
        "",
        "-n",
        "1",
        "--dist",
        "load",
        f"--max-worker-restart={len(left)}",
        "-v",
        "--durations=20",
    ]
    paths = [f"{record.root}/{test if test.startswith('tests/') else TESTS + test}" for test in left]
    return pytest.main([*options, *paths], plugins=[Recorder(record, commit)])
