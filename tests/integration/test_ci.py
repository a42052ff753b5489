"""The job list, the task graph, the workflows and `init`."""

import io
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import click
import jsone
import jsonschema
import pytest
import requests
import slugid
import yaml
import zstandard
from taskgraph.util.parameterization import resolve_task_references, resolve_timestamps
from taskgraph.util.time import current_json_time

from ortbuild.cli.main import cli
from ortbuild.pipeline.ci.artifacts import Artifacts
from ortbuild.pipeline.ci.jobs import jobs_of
from ortbuild.pipeline.ci.sizes import measure_all
from ortbuild.recipe.load import load_recipe
from ortbuild.util.reporter import Reporter
from tests.archives import make_archive
from tests.graphs import LEVELS, URL, Repository, replace_in, taskgraph
from tests.loopback import files_in

ROOT = Path(__file__).parents[2]
SCHEMAS = os.environ.get("TASKCLUSTER_SCHEMAS", "")
needs_schemas = pytest.mark.skipif(not SCHEMAS, reason="TASKCLUSTER_SCHEMAS names no URL or folder")
RECIPE = """extends = "1.21"
patches = [{ file = "patches/web.patch", when.platforms = ["wasm"] }]
[variants]
cuda = { eps = ["cuda"] }
windows = { platform = "windows", arch = "x86_64" }
mac = { platform = "macos", arch = "universal" }
[ci]
variants = ["cpu", "static", "cuda", "windows", "mac", "web-s*"]
write_cache = "s3://cache"
allow = ["glibc"]
"""
PATCH = "--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+{}\n"


def make_repository(folder):
    repository = Repository(folder / "my repository", RECIPE)
    (repository.folder / "patches/web.patch").write_text(PATCH.format("one"))
    return repository


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path)


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    repository = make_repository(tmp_path_factory.mktemp("graphs"))
    return {event: repository.graph(event) for event in ("push", "pull-request", "release")}


def scopes(graph):
    return {label: task["task"]["scopes"] for label, task in graph.items() if task["task"]["scopes"]}


def digests(graph):
    return {label: task["attributes"]["digest"] for label, task in graph.items() if task["kind"] == "build"}


def test_each_archive_is_verified_on_its_own_platform_and_on_a_gpu(graphs):
    workers = {label: task["task"]["workerType"] for label, task in graphs["push"].items()}
    assert [workers[f"build-{name}"] for name in ("cuda", "windows", "mac", "web-simd")] == [
        "b-linux-x86-64",
        "b-windows-x86-64",
        "b-macos-aarch64",
        "b-linux-x86-64",
    ]
    checkers = sorted(
        worker for label, worker in workers.items() if label.startswith(("verify-cuda", "verify-mac"))
    )
    assert checkers == ["t-linux-gpu-x86-64", "t-linux-x86-64", "t-macos-aarch64", "t-macos-x86-64"]
    assert graphs["push"]["build-cpu"]["dependencies"] == graphs["push"]["build-static"]["dependencies"]
    assert {label for label in workers if label.startswith("verify")} < set(
        graphs["push"]["manifest"]["dependencies"]
    )


def test_only_a_release_reaches_the_key(graphs, repository):
    assert graphs["release"].keys() - graphs["push"].keys() == {"release"}
    key = "secrets:get:project/acme/release"
    assert [label for label, held in scopes(graphs["release"]).items() if key in held] == ["release"]
    assert set(scopes(graphs["push"])) == set(digests(graphs["push"]))
    for graph in (graphs["pull-request"], repository.graph("pull-request", "full", level="3")):
        assert not scopes(graph) and "release" not in graph and "--trusted" not in json.dumps(graph)


def test_the_release_task_installs_only_locked_wheels(graphs):
    pip = [line[5:] for line in graphs["release"]["release"]["task"]["payload"]["command"] if "pip" in line]
    assert pip[0] == ["--require-hashes", "--only-binary=:all:", "-r", "checkout/.ortbuild/requirements.txt"]
    assert [line[0] for line in pip[1:]] == ["--no-deps"]


def test_a_pre_release_has_no_release_task_and_a_doomed_release_no_graph(repository):
    assert "release" not in repository.graph("release", head_ref="refs/tags/v2.0-beta.1")
    replace_in(repository.folder / "ortbuild.toml", "[ci]", "[ci]\nrunners.linux-gpu-x86_64 = []")
    assert "verify-cuda-linux-gpu-x86_64" not in repository.graph("push")
    with pytest.raises(AssertionError, match="no worker has a GPU for cuda"):
        repository.graph("release")


def test_a_forks_sources_are_no_public_artifact(graphs, repository):
    def fetched(graph):
        task = graph[next(iter(graph["build-cpu"]["dependencies"]))]["task"]
        return [each["name"] for each in task["payload"]["artifacts"]], task["scopes"]

    assert fetched(graphs["push"]) == (["public/build"], [])
    fork = f'[git]\nurl = "{URL}-private"\ncommit = "{"1" * 40}"\n[variants]'
    replace_in(repository.folder / "ortbuild.toml", "[variants]", fork)
    assert fetched(repository.graph("push")) == (["private/ortbuild"], [])
    replace_in(repository.settings, "# git-secret", "git-secret")
    assert fetched(graph := repository.graph("pull-request"))[1] == ["secrets:get:project/acme/git"]
    assert graph["build-cpu"]["task"]["scopes"] == ["queue:get-artifact:private/ortbuild/sources.tar"]


def test_the_manual_lists_every_scope_that_a_graph_needs(graphs):
    table = (ROOT / "docs/ci.md").read_text().partition("### Scopes")[2].replace("DOMAIN", "acme")
    for event, roles in (
        ("pull-request", "pull-request"),
        ("push", "and the"),
        ("release", "and the|release:"),
    ):
        rows = "".join(re.findall(rf"(?m)^\| [^|]*(?:Each|{roles}).*", table)).replace("LEVEL", LEVELS[event])
        granted = re.findall(r"`((?:queue|secrets):[^`]+)`", rows)
        for task in (each["task"] for each in graphs[event].values()):
            needed = [
                f"queue:scheduler-id:acme-level-{LEVELS[event]}",
                f"queue:create-task:{task['priority']}:{task['provisionerId']}/{task['workerType']}",
                *(f"queue:route:{route}" for route in task["routes"]),
                *task["scopes"],
            ]
            assert [scope for scope in needed if not any(fnmatch(scope, each) for each in granted)] == []


def test_the_hook_renews_with_the_release_secret(repository):
    hook = yaml.safe_load((repository.folder / "taskcluster/renew-hook.yml").read_text())
    task = jsone.render(hook["task"], {})
    *_, lock, wheel, renew = task["payload"]["command"]
    assert task["scopes"] == [f"secrets:get:{renew[-1]}"] == ["secrets:get:project/acme/release"]
    for path in (lock[-1], wheel[-1].partition("[")[0], renew[renew.index("--recipe") + 1]):
        assert (repository.folder / path.partition("checkout/")[2]).is_file()


def test_a_release_reuses_only_what_trusted_tasks_indexed(graphs):
    def places(event, key):
        task = graphs[event]["build-cpu"]
        found = task["optimization"]["index-search"] if key == "reads" else task["task"]["routes"]
        return {place.split(".cache.")[1].partition(".")[0] for place in found if ".cache." in place}

    assert places("release", "reads") == places("push", "writes") == {"level-3"}
    assert places("pull-request", "writes") == {"pr"} and "level-3" in places("pull-request", "reads")


def test_a_build_with_the_workers_own_compiler_is_reused_only_once_that_has_a_name(graphs, repository):
    assert graphs["push"]["build-windows"]["optimization"] is None
    replace_in(repository.folder / "ortbuild.toml", "[ci]", '[ci]\ntoolchains.windows-x86_64 = "MSVC 19.44"')
    graph = repository.graph("push")
    assert graph["build-windows"]["optimization"]
    assert dict(digests(graph).items() - digests(graphs["push"]).items()).keys() == {"build-windows"}


def test_a_digest_changes_with_its_own_inputs_alone(graphs, repository):
    before = digests(graphs["push"])
    (repository.folder / "README.md").write_text("Docs")
    replace_in(repository.folder / "ortbuild.toml", "[ci]", '# A comment\n[ci]\nversions = ">=2"')
    assert digests(repository.graph("push")) == before
    (repository.folder / "patches/web.patch").write_text(PATCH.format("two"))
    changed = digests(repository.graph("push")).items() - before.items()
    assert dict(changed).keys() == {"build-web-simd", "build-web-scalar"}
    command = graphs["push"]["build-cpu"]["task"]["payload"]["command"][-1]
    assert command[command.index("--digest") + 1] == before["build-cpu"]
    replace_in(repository.folder / "ortbuild.toml", "[ci]", "[ci]\nxz = true")
    assert digests(repository.graph("push"))["build-cpu"] != before["build-cpu"]


def test_a_shipped_wasm_patch_and_the_docs_are_no_input_of_a_native_build(tmp_path):
    for name in ("ortbuild", "recipes", "patches", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("patches/wasm-simd-kernels.patch", "docs/web.md"):
        (tmp_path / name).write_text("Changed.\n" + (tmp_path / name).read_text())
    command = [sys.executable, "-m", "ortbuild", "ci", "matrix", "--json"]
    theirs = json.loads(subprocess.check_output(command, cwd=tmp_path))["include"]
    ours = {job.name: job.digest for job in jobs_of(load_recipe())}
    assert {job["platform"] for job in theirs if job["digest"] != ours[job["name"]]} == {"wasm"}


def test_the_matrix_pins_sources_and_toolchain(ortbuild, repository):
    replace_in(repository.folder / "ortbuild.toml", "[ci]", '[ci]\nrunners.linux-gpu-x86_64 = ["h100"]')
    listed = ortbuild("ci", "matrix", "CUDA", "--json", cwd=repository.folder).json
    (job,) = listed["include"]
    assert job["arguments"] == ["--variant", "cuda", "--source", "git", "--toolchain", "conda"]
    assert [each["runner"] for each in (job, *listed["verify"])] == [
        ["ubuntu-24.04"],
        ["ubuntu-24.04"],
        ["h100"],
    ]
    assert "'cuda'" in ortbuild("ci", "matrix", "cudda", "--json", cwd=repository.folder).error["next"]
    refused = ortbuild("ci", "build", "cpu", "--digest", "0" * 64, "--json", cwd=repository.folder)
    assert (refused.status, refused.error["code"]) == (2, "digest-changed")


def test_this_repositorys_own_graph_needs_no_parameters():
    assert {"build-cpu", "release"} <= taskgraph(ROOT, "full").keys()
    assert "release" in taskgraph(ROOT, "target-graph", "-p", "taskcluster/parameters/release.yml")


def event(tasks_for, **fields):
    repository = {"html_url": URL, "name": "runtime", "default_branch": "main"}
    context = {"tasks_for": tasks_for, "event": {"repository": repository, "sender": {"id": 1}, **fields}}
    config = yaml.safe_load((ROOT / ".taskcluster.yml").read_text())
    return jsone.render(config, context | {"as_slugid": lambda _: slugid.nice()})["tasks"]


def test_the_decision_task_trusts_only_the_default_branch_and_releases():
    head = {"repo": {"html_url": f"{URL}-fork"}, "ref": "$(main)", "sha": "1" * 40}
    (main,), (other,) = (
        event("github-push", ref=f"refs/heads/{name}", after="1" * 40) for name in ("main", "x")
    )
    (review,) = event("github-pull-request", action="opened", pull_request={"head": head})
    (release,) = event("github-release", action="published", release={"tag_name": "v1", "prerelease": False})
    assert event("github-release", action="published", release={"tag_name": "v1", "prerelease": True}) == []
    assert [
        (task["payload"]["env"]["LEVEL"], task["scopes"][0].split(":", 3)[3])
        for task in (main, other, review, release)
    ] == [
        ("3", "branch:main"),
        ("1", "branch:x"),
        ("1", "pull-request"),
        ("3", "release:published"),
    ]
    assert "$(main)" not in json.dumps(review["payload"]["command"])
    assert event("github-push", ref="refs/tags/v1", after="1" * 40) == event("github-issue-comment") == []


def schema(name):
    if SCHEMAS.startswith("http"):
        return requests.get(f"{SCHEMAS}/{name}", timeout=60).json()
    return json.loads(Path(SCHEMAS, name).read_bytes()) if Path(SCHEMAS, name).exists() else {"not": {}}


@needs_schemas
def test_the_tasks_meet_taskclusters_schemas(graphs):
    request, posix, windows = map(
        schema,
        [
            "queue/v1/create-task-request.json",
            *(f"generic-worker/multiuser_{os}.json" for os in ("posix", "windows")),
        ],
    )
    for label, task in (pair for graph in graphs.values() for pair in graph.items()):
        ids = {name: slugid.nice() for name in task["dependencies"]}
        definition = resolve_task_references(label, task["task"], slugid.nice(), slugid.nice(), ids)
        definition = resolve_timestamps(current_json_time(datetime_format=True), definition)
        jsonschema.validate(definition | {"dependencies": list(ids.values())}, request)
        jsonschema.validate(
            definition["payload"], windows if "windows" in definition["workerType"] else posix
        )


@needs_schemas
def test_taskcluster_yml_validator_passes(tmp_path, monkeypatch):
    # It pins old releases of what is installed here already.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, "taskcluster-yml-validator"], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    import taskcluster_yml_validator as validator

    def get(url):
        return SimpleNamespace(
            raise_for_status=lambda: None, json=lambda: schema(url.partition("/schemas/")[2])
        )

    monkeypatch.setattr(validator, "requests", SimpleNamespace(get=get))
    validator.validate(ROOT / ".taskcluster.yml")


def test_the_first_run_on_hosted_runners_uses_commands_that_exist():
    job = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text())["jobs"]["first-run"]
    lines = [step["run"] for step in job["steps"] if step.get("run", "").startswith("ortbuild ")]
    assert "container" not in job and any("--require ${{ matrix.checks }}" in line for line in lines)
    for row, line in itertools.product(job["strategy"]["matrix"]["include"], lines):
        assert "all" in row["checks"].split(",")
        for name, value in row.items():
            line = line.replace(f"${{{{ matrix.{name} }}}}", value)
        command, words = cli, shlex.split(line)[1:]
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        command.make_parser(click.Context(command)).parse_args(words)


def test_init_loses_nothing(ortbuild, tmp_path):
    folder = tmp_path / "My App"
    start = ("init", folder, "--recipe", "1.21", "--ci", "github", "--json")
    assert ortbuild(*start, "--fork", "https://me:secret@example.com/ort").status == 2 and not folder.exists()
    assert ortbuild(*start, "--fork", 'https://example.com/"ort"').status == 0
    recipe = load_recipe(folder / "ortbuild.toml")
    assert (recipe.git.urls, recipe.ci.host) == (('https://example.com/"ort"',), "my-app")
    assert ortbuild(*start).json["written"] == []
    for name in ("ortbuild.toml", ".github/workflows/runtime.yml"):
        (folder / name).write_text("# Mine")
    before = files_in(folder)
    assert ortbuild(*start).error["code"] == "file-exists" and files_in(folder) == before
    assert ortbuild(*start, "--force").json["written"] == [".github/workflows/runtime.yml"]


@pytest.mark.parametrize(
    ("record", "triple", "library"),
    [
        ({}, "x86_64-linux-gnu", "libonnxruntime.so"),
        ({"platform": "android", "arch": "arm"}, "arm-linux-androideabi", "libonnxruntime.so"),
        ({"platform": "windows", "arch": "x86"}, "i686-windows-msvc", "onnxruntime.dll"),
        ({"platform": "macos", "arch": "aarch64"}, "aarch64-apple-darwin", "libonnxruntime.dylib"),
    ],
)
def test_firefoxs_layout(ortbuild, tmp_path, record, triple, library):
    file = Path(
        ortbuild(
            "export", "firefox", make_archive(tmp_path, b"code", **record), "--out", tmp_path, "--json"
        ).json["file"]
    )
    with tarfile.open(
        fileobj=io.BytesIO(zstandard.ZstdDecompressor().decompressobj().decompress(file.read_bytes()))
    ) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    assert (file.name, members) == (
        f"onnxruntime-{triple}.tar.zst",
        {f"onnxruntime-{triple}/{library}": b"code"},
    )


def test_sizes_are_compared_with_a_release_that_has_moved(server, publisher, tmp_path, monkeypatch):
    monkeypatch.setattr("ortbuild.pipeline.ci.sizes.measure", Path.read_bytes)
    monkeypatch.setattr("ortbuild.pipeline.ci.sizes.compare", lambda *_: None)
    artifacts, released = Artifacts(tmp_path), publisher.add("released")
    make_archive(artifacts.build("cpu"))
    job = SimpleNamespace(name="cpu", plan=SimpleNamespace(variant="linux-x86_64-cpu", budgets=()))

    def earlier():
        grown = measure_all([job], artifacts, f"{server.url}/old/manifest.json", Reporter())
        return [growth.earlier for growth in grown]

    server.faults["/old/manifest.json"] = [403]
    assert earlier() == earlier() == [None]
    server.redirects["/old/manifest.json"] = server.add("/new/manifest.json", publisher.manifest.read_bytes())
    server.add(f"/new/{released.name}", released.read_bytes())
    assert earlier() == [released.read_bytes()]
