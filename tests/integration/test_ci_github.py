"""What GitHub's jobs decide before and after the builds, and what `init` writes for them."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ortbuild.archive.write import write_xz
from ortbuild.checks.receipt import write_receipt
from ortbuild.checks.result import Check
from ortbuild.pipeline.ci.artifacts import Artifacts
from ortbuild.pipeline.ci.event import is_prerelease_tag
from ortbuild.pipeline.ci.forecast import left_to_the_final_link
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from tests.archives import make_archive
from tests.github_server import serving_github
from tests.graphs import BIN
from tests.releases import PASSED, Key, read_valid
from tests.sdks import apple_sdk, needs_llvm
from tests.services import program
from tests.tiny import Tiny
from tests.workflows import read

ROOT = Path(__file__).parents[2]
RECIPE = """extends = "1.21"
[variants]
cuda = { eps = ["cuda"] }
coreml = { platform = "macos", arch = "aarch64", eps = ["coreml"] }
directml = { platform = "windows", arch = "x86_64", eps = ["directml"] }
android = { platform = "android", arch = "aarch64" }
[ci]
"""


@pytest.fixture
def ci(ortbuild, tmp_path):
    def run(*arguments, table='variants = ["cpu"]', event=None, env=None):
        (tmp_path / "ortbuild.toml").write_text(RECIPE + table)
        (tmp_path / "event.json").write_text(json.dumps(event or {}))
        return ortbuild("ci", *arguments, "--json", env={"GITHUB_EVENT_PATH": "event.json"} | (env or {}))

    return run


def runners(listed):
    return {label for each in (*listed["include"], *listed["verify"]) for label in each["runner"]}


def release_event(tag="v1.0", prerelease=False):
    return {"release": {"tag_name": tag, "prerelease": prerelease}}


def test_runners_are_hosted_unless_the_recipe_names_others(ci):
    assert runners(ci("matrix", "cuda", "coreml", "directml").json) == {
        "ubuntu-24.04",
        "macos-15",
        "windows-2022",
    }
    table = 'runners = { linux-gpu-x86_64 = ["self-hosted", "gpu"], linux-x86_64 = ["big"] }'
    for head, expected in (({"id": 1}, {"big", "self-hosted", "gpu"}), ({"id": 2}, None), (None, None)):
        event = {"pull_request": {"head": {"repo": head}, "base": {"repo": {"id": 1}}}}
        listed = ci("matrix", "cuda", table=table, event=event).json
        assert (runners(listed), listed["blockers"]) == (expected or {"ubuntu-24.04"}, [])


@pytest.mark.parametrize(
    ("variant", "allow"),
    [
        ("cpu", []),
        ("coreml", []),
        ("directml", ["ep:directml"]),
        ("android", ["load", "providers", "known-answers", "unload", "cmake-consumer", "hosts"]),
    ],
)
def test_a_release_that_must_be_refused_stops_at_its_first_job(ci, variant, allow):
    named = [re.findall(r'"(.+?)"', each["message"]) for each in ci("matrix", variant).json["blockers"]]
    assert named == [allow] * bool(allow)
    assert (
        ci("matrix", variant, event=release_event()).status
        == ci("matrix", variant, "--release").status
        == bool(allow)
    )
    assert ci("matrix", variant, event=release_event(), table=f"allow = {json.dumps(allow)}").json[
        "publishes"
    ]


@pytest.mark.parametrize(
    "tag",
    [
        "v1.0.0-rc.1",
        "1.0rc1",
        "v141.0b3",
        "v2.0.0-beta",
        "app-1.2-alpha.3",
        "v1.0.dev0",
        "v3-PRE",
        "1.0-SNAPSHOT",
        "v1.0.0-M1",
        "v1.0-b.1",
        "nightly-2027-01-01",
        "v1.2.3-4-g1a2b3c4d",
    ],
)
def test_pre_release_tags(tag):
    assert is_prerelease_tag(tag)


@pytest.mark.parametrize(
    "tag",
    ["v1.0.0", "140.3.0esr", "v1.2+rc1", "release-2027-01-02", "v1.0-prebuilt", "build-1a2b3c4d", "1a2b3c4d"],
)
def test_release_tags(tag):
    assert not is_prerelease_tag(tag)


@pytest.fixture
def release(ci, key, tmp_path):
    def run(checks=PASSED, *, step=("release",), key=key, **options):
        write_receipt(make_archive(Artifacts(tmp_path / "artifacts").build("cpu")), checks)
        gathered = ci("manifest", **options)
        assert gathered.status == 0, gathered.stderr
        return gathered, ci(
            *step, "--expires", "9d", env={"ORTBUILD_KEY": key.private.read_text()}, **options
        )

    return run


@pytest.mark.parametrize("event", [release_event(prerelease=True), release_event("v2.0-rc1")])
def test_a_pre_release_publishes_nothing(ci, release, tmp_path, event):
    assert not ci("matrix", event=event).json["publishes"]
    assert release(event=event)[1].json["dry_run"] and not (tmp_path / "published").exists()


def test_the_recipe_allows_no_failure(release):
    table = 'variants = ["cpu"]\nallow = ["hosts"]'
    gathered, done = release([*PASSED, Check("hosts", "failed", "it crashed")], table=table)
    assert ("would be refused" in gathered.stderr, done.error["code"]) == (True, "check-failed")
    gathered, done = release([*PASSED, Check("hosts", "unverified", "no compiler")], table=table)
    assert ("would be refused" in gathered.stderr, done.json["waivers"][0]["check"]) == (False, "hosts")


def test_a_builds_xz_copy_is_released_with_it(release, tmp_path):
    copy = write_xz(make_archive(Artifacts(tmp_path / "artifacts").build("cpu")))
    gathered, done = release()
    assert (gathered.json["entries"][0]["xz"]["url"], copy.name in done.json["uploaded"]) == (copy.name, True)


def test_a_budget_for_growth_needs_a_release_to_compare_with(ci):
    table = 'publish = "s3://bucket"\n{}\n[[budgets]]\nlimits = ["+1%", "9MB"]'
    assert '"budget:+1%" would' in ci("matrix", "cpu", "--release", table=table.format("")).error["message"]
    assert ci("matrix", "cpu", "--release", table=table.format('released = "m.json"')).status == 0


def test_a_renewal_that_cannot_see_the_store_fails(ci):
    with serving_github(private=True) as github:
        assert ci("renew", "--out", "github://", env=github.environment).error["code"] == "store-failed"


def test_renewing_and_revoking(release, key, tmp_path):
    manifest = tmp_path / "published/manifest.json"
    assert release(step=["renew"])[1].json == {"manifest": None, "changed": False}
    release(table='variants = ["cpu"]\nexpires = "1d"')
    before = read_valid(manifest, key)
    assert release(step=["renew"], key=Key(tmp_path, "other"))[1].error["code"] == "wrong-key"
    release(step=["renew", "--revoke", ""])
    after = read_valid(manifest, key)
    assert (after.expires > before.expires, after.entries, after.revoked) == (True, before.entries, [])
    assert "No build is left" in release(step=["renew", "--revoke", after.entries[0].id[:8]])[1].stderr
    assert read_valid(manifest, key).revoked_ids == {after.entries[0].id}


def test_actionlint_and_zizmor_pass_here_and_after_init(ortbuild, tmp_path):
    assert ortbuild("init", "--recipe", "1.21", "--ci", "GitHub").status == 0
    (tmp_path / ".git").mkdir()
    for folder, action in ((ROOT, "action.yml"), (tmp_path, ".ortbuild/action.yml")):
        files = sorted((folder / ".github/workflows").iterdir())
        zizmor = [BIN / "zizmor", "--offline", "--strict-collection", action]
        for command in ([program("actionlint", "actionlint")], zizmor):
            done = subprocess.run([*command, *files], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
    listed = ortbuild("ci", "matrix", "--release", "--json").json
    assert len(listed["include"]) == 4


def test_only_jobs_with_locked_dependencies_get_the_key_or_may_write():
    files = (ROOT / ".github/workflows" / name for name in ("ortbuild.yml", "ortbuild-renew.yml"))
    jobs = {name: json.dumps(job) for file in files for name, job in read(file)["jobs"].items()}
    for mark in ("ORTBUILD_KEY", '"contents": "write"', "--require-hashes", "--no-deps"):
        assert [name for name, text in jobs.items() if mark in text] == ["release", "renew"]
    assert all("--prefer-binary" in text or "--only-binary" in text for text in jobs.values())


def test_the_lock_meets_the_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = (ROOT / "ortbuild/ci/requirements.txt").read_text()
    pins = re.findall(r"(?m)^([\w-]+)==(\S+).*\n +--hash=sha256:", text)
    assert len(pins) == text.count("==") - len(re.findall(r" == '", text)) and "://" not in text
    for wanted in map(Requirement, (*project["dependencies"], *project["optional-dependencies"]["s3"])):
        versions = [version for name, version in pins if name == wanted.name]
        assert versions and all(map(wanted.specifier.contains, versions)), wanted


@pytest.mark.parametrize("system", ["github", "taskcluster"])
def test_ci_installs_a_wheel_of_this_copy_and_no_name_from_an_index(ortbuild, tmp_path, system):
    written = ortbuild("init", "app", "--recipe", "1.21", "--ci", system, "--json").json["written"]
    (wheel,) = (tmp_path / "app/.ortbuild").glob("*.whl")
    text = "".join((tmp_path / "app" / name).read_text() for name in written if name.endswith(".yml"))
    assert f"./checkout/.ortbuild/{wheel.name}[s3" in text
    assert not re.search(rf"ortbuild\[|git\+|\.ci/|ortbuild/ci|checkout\[|{re.escape(str(ROOT))}", text)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([*pip, wheel], check=True)
    # The installed copy writes the same set-up, and so the same wheel.
    done = ortbuild(
        "init", tmp_path / "app", "--recipe", "1.21", "--ci", system, "--json", cwd=tmp_path / "site"
    )
    assert done.json["written"] == [] and "ortbuild/data/action.yml" in zipfile.ZipFile(wheel).namelist()


def test_a_requirement_takes_the_wheels_place(ortbuild, tmp_path):
    requirement = "ortbuild[s3] @ git+https://example.com/ortbuild@v1#egg=x"
    assert ortbuild("init", "--recipe", "1.21", "--ci", "github", "--requirement", requirement).status == 0
    inputs = read(tmp_path / ".github/workflows/runtime.yml")["jobs"]["runtime"]["with"]
    assert (inputs, list(tmp_path.rglob("*.whl"))) == (
        {"recipe": "ortbuild.toml", "requirement": requirement},
        [],
    )


def test_no_message_advises_the_name_on_an_index():
    files = (*ROOT.glob("ortbuild/**/*.py"), *ROOT.glob("docs/**/*.md"), ROOT / "README.md")
    assert [file for file in files if re.search(r"pip install ['\"]?ortbuild\b", file.read_text())] == []


@needs_llvm
@pytest.mark.parametrize(
    ("platform", "features"),
    [("linux", ()), ("linux", ("hardening",)), ("macos", ()), ("windows", ("mingw",))],
)
def test_the_forecast_for_a_static_library_is_what_the_audit_finds(tmp_path, platform, features):
    if "mingw" in features and not shutil.which("x86_64-w64-mingw32-g++-posix"):
        pytest.skip("no MinGW")
    tiny, features = Tiny(tmp_path / "one", "conda"), ("static", *features)
    tiny.add({"located": "int located() { volatile char text[64] = {1}; return text[text[0]]; }"})
    sdk = ["--sdk", apple_sdk(tmp_path, "MacOSX")] if platform == "macos" else []
    built = tiny.build("--platform", platform, "--arch", "x86_64", "--feature", ",".join(features), *sdk)
    found = {
        each["name"] for each in built["checks"] if each["status"] == "unverified" and not each["reason"]
    }
    plan = resolve(
        Selection(platform=platform, arch="x86_64", features=features), BuildHost("linux", "x86_64")
    )
    assert found == set(left_to_the_final_link(plan))
