"""The commit at which each long test last passed, and the claims that follow from it."""

import json
import subprocess
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from ortbuild.util.files import write_text

ROOT = Path(__file__).parents[2]
TESTS = "tests/runtime/"
"""Left out of a test's name, as nearly all long ones are there."""
RECORD = "tests/evidence/record.json"
CODE = ("ortbuild", "recipes", "patches", "examples", "tests", "pyproject.toml", ":!tests/evidence")
"""What can change the result of a test."""
BUILD_LOGIC = (
    *("ortbuild", "recipes", "patches"),
    *(f":!ortbuild/{name}" for name in ("cli", "ci", "client.py", "exports", "release", "stores")),
)
"""What makes an archive, or decides whether it is delivered."""


@dataclass(frozen=True)
class Claim:
    level: str
    platform: str
    arch: str
    eps: list[str] = ()
    features: list[str] = ()
    how: str = ""
    test: str | None = None
    commit: str | None = None
    imported: bool = False

    def __str__(self):
        return " ".join(
            [self.platform, self.arch, *self.eps, *self.features, f"({self.level})", self.how]
        ).strip()


def read_claims():
    rows = tomllib.loads(Path(__file__).with_name("claims.toml").read_text(encoding="utf-8"))["claims"]
    return [Claim(**row) for row in rows]


class Record:
    """For each test, the commit at which it last `passed`, and the one at which it has `failed` since."""

    def __init__(self, root=ROOT):
        self.root = root
        self.results = json.loads((root / RECORD).read_bytes())

    def add(self, test, commit, *, passed):
        earlier = self.results.get(test, {})
        self.results[test] = {"passed": commit} if passed else earlier | {"failed": commit}
        write_text(self.root / RECORD, json.dumps(self.results, indent=1, sort_keys=True) + "\n")

    def passing_at(self, test):
        result = self.results.get(test, {})
        return None if "failed" in result else result.get("passed")

    def proved(self, claims):
        """Those that count, each with its commit."""
        dated = (
            replace(claim, commit=self.passing_at(claim.test)) if claim.test else claim for claim in claims
        )
        return [claim for claim in dated if claim.commit]

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)

    def is_unchanged(self, commit, paths):
        """Whether these paths of the working tree are as in a commit, which the clone must have."""
        untracked = self.git("ls-files", "--others", "--exclude-standard", "--", *paths).stdout
        return (
            bool(commit)
            and not untracked
            and not self.git("diff", "--quiet", commit, "--", *paths).returncode
        )

    def outdated(self, claims):
        """A line for each claim that has not been shown on today's build logic."""
        for claim in claims:
            commit = self.passing_at(claim.test) if claim.test else claim.commit
            if failed := self.results.get(claim.test, {}).get("failed"):
                yield f"{claim}: failed at {failed}"
            elif not commit:
                yield f"{claim}: has not been run"
            elif not self.is_unchanged(commit, BUILD_LOGIC):
                yield f"{claim}: last passed at {commit}"
