"""The files with which a repository starts: a recipe, and this project's own CI set-up made over for it."""

from __future__ import annotations

import importlib.metadata
import json
import re
from pathlib import Path
from string import Template

import tomlkit

from ortbuild import __version__
from ortbuild.util.errors import InputError
from ortbuild.util.files import shipped
from ortbuild.util.urls import redact

RECIPE_FILE = "ortbuild.toml"
_OWN_REQUIREMENT = '"./checkout[s3,taskcluster]"'
_EXTRAS = {"github": "s3", "taskcluster": "s3,taskcluster"}


def recipe_text(extends: str, fork: str | None, host: str) -> str:
    text = Path(__file__).with_name("recipe.txt").read_text(encoding="utf-8")
    git = (
        f"[git]\nurl = {_quoted(fork)}"
        if fork
        else '# [git]\n# url = "https://example.com/you/onnxruntime.git"'
    )
    return Template(text).substitute(extends=_quoted(extends), git=git, host=_quoted(host))


def ci_files(system: str, requirement: str | None, trust_domain: str) -> dict[str, str]:
    """By their paths in the repository."""
    requirement = requirement or _own_release(_EXTRAS[system])
    if not requirement.isprintable() or re.search(r"\$\{", requirement) or redact(requirement) != requirement:
        message = "The requirement has a line break, a `${` or a password in it."
        raise InputError("usage", message, "Write it like 'ortbuild[s3]==1.0.0'.")
    top = shipped("taskcluster").parent
    files = [top / ".github/workflows" / name for name in ("ortbuild.yml", "runtime.yml")]
    if system == "taskcluster":
        files = [top / ".taskcluster.yml", *sorted(shipped("taskcluster").rglob("*.yml"))]

    def made_over(text: str) -> str:
        text = re.sub(
            r"(?m)^( *trust(?:-d|D)omain: )ortbuild$", lambda found: f'{found[1]}"{trust_domain}"', text
        )
        return text.replace(_OWN_REQUIREMENT, json.dumps(requirement, ensure_ascii=False))

    return {file.relative_to(top).as_posix(): made_over(file.read_text(encoding="utf-8")) for file in files}


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()


def _own_release(extras: str) -> str:
    """CI must run the ortbuild that is running now, so one from git is pinned to its commit."""
    try:
        origin = json.loads(importlib.metadata.distribution("ortbuild").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return f"ortbuild[{extras}] @ git+{redact(origin['url'])}@{commit}"
    return f"ortbuild[{extras}]=={__version__}"
