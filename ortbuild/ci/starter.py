"""The files with which a repository starts: a recipe, and this project's own CI set-up customized for it."""

import importlib.metadata
import json
import os
import re
from pathlib import Path
from string import Template

import tomlkit

from ortbuild import __version__
from ortbuild.recipe.load import load_recipe, recipe_from_text
from ortbuild.recipe.project import PROJECT_RECIPE
from ortbuild.release.hosts import normalize_name
from ortbuild.util.errors import InputError
from ortbuild.util.files import shipped, write_text
from ortbuild.util.urls import redact

_OWN_RECIPE = ".ci/recipe.toml"
_OWN_REQUIREMENT = '"./checkout[s3,taskcluster]"'
_EXTRAS = {"github": "s3", "taskcluster": "s3,taskcluster"}


def init_project(
    folder: Path,
    system: str | None,
    extends: str,
    fork: str | None,
    host: str | None,
    trust_domain: str | None,
    requirement: str | None,
    *,
    force: bool,
) -> list[str]:
    """Takes the flags of `ortbuild init`, and returns the names of the files that it wrote."""
    host = normalize_name(host or re.sub(r"[^a-z0-9]+", "-", folder.name.lower()).strip("-") or "app", "host")
    domain = trust_domain or re.sub(r"\W", "-", host)[:30]
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,30}", domain):
        raise InputError(
            "usage", f"{domain!r} is not a trust domain.", "Use up to 30 letters, digits, - and _."
        )
    if fork and redact(fork) != fork:
        raise InputError(
            "usage", "--fork has a password in it, which would be committed.", "Leave that to git."
        )
    if not (parent := load_recipe(extends)).is_shipped:
        raise InputError("usage", f"{extends} is not a shipped recipe.", "`ortbuild list` names them.")
    files = _ci_files(system, requirement, domain) if system else {}
    present = {name for name in files if os.path.lexists(folder / name)}
    files = {name: text for name, text in files.items() if not _has_text(folder / name, text)}
    if (differing := sorted(present & files.keys())) and not force:
        message = f"{folder} has another {', '.join(differing)} already. Nothing was written."
        raise InputError(
            "file-exists", message, "Pass --force to replace, or name an empty folder and compare."
        )
    recipe = folder / PROJECT_RECIPE
    if not os.path.lexists(recipe):
        text = _recipe_text(parent.name, fork, host)
        (folder / "patches").mkdir(parents=True, exist_ok=True)
        recipe_from_text(text, recipe)
        if not os.path.lexists(folder / "patches/.gitkeep"):
            files["patches/.gitkeep"] = ""
        files[PROJECT_RECIPE] = text
    for name, text in files.items():
        write_text(folder / name, text)
    return list(files)


def _has_text(file: Path, text: str) -> bool:
    return file.exists() and file.read_bytes().replace(b"\r\n", b"\n") == text.encode()


def _recipe_text(extends: str, fork: str | None, host: str) -> str:
    text = Path(__file__).with_name("recipe.txt").read_text(encoding="utf-8")
    git = (
        f"[git]\nurl = {_quoted(fork)}"
        if fork
        else '# [git]\n# url = "https://example.com/you/onnxruntime.git"'
    )
    return Template(text).substitute(extends=_quoted(extends), git=git, host=_quoted(host))


def _ci_files(system: str, requirement: str | None, trust_domain: str) -> dict[str, str]:
    """By their paths in the repository."""
    requirement = requirement or _own_release(_EXTRAS[system])
    if not requirement.isprintable() or re.search(r"\$\{", requirement) or redact(requirement) != requirement:
        message = "The requirement has a line break, a `${` or a password in it."
        raise InputError("usage", message, "Write it like 'ortbuild[s3]==1.0.0'.")
    top = shipped("taskcluster").parent
    files = [top / ".github/workflows" / name for name in ("ortbuild.yml", "runtime.yml")]
    if system == "taskcluster":
        files = [top / ".taskcluster.yml", *sorted(shipped("taskcluster").rglob("*.yml"))]

    def customized(text: str) -> str:
        text = re.sub(
            r"(?m)^( *trust(?:-d|D)omain: )ortbuild$", lambda found: f'{found[1]}"{trust_domain}"', text
        )
        return text.replace(_OWN_RECIPE, PROJECT_RECIPE).replace(
            _OWN_REQUIREMENT, json.dumps(requirement, ensure_ascii=False)
        )

    return {file.relative_to(top).as_posix(): customized(file.read_text(encoding="utf-8")) for file in files}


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
