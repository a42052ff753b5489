"""The npm packages in real projects that have no settings for them, and in real browsers."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import from_array, to_array
from tests.conftest import run_ortbuild
from tests.pages import hosting
from tests.references.microsoft import microsoft_library, microsoft_package, npm_package
from tests.references.minilm import minilm
from tests.references.selections import SELECTIONS
from tests.web import browser, microsoft_archive, needs_node

pytestmark = needs_node
long = pytest.mark.long
HERE = Path(__file__).parent
VITE = {"vite 6": "6.4.6", "vite 8": "8.4.6"}
WEBPACK = "5.114.5"


def ok(*arguments):
    outcome = run_ortbuild(*arguments, "--json")
    assert outcome.status == 0, outcome.stdout
    return outcome.json


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def vite(name):
    return npm_package("vite", VITE[name]) / "bin/vite.js"


@pytest.fixture(scope="module")
def archive(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    if request.param == "real":
        return Path(ok("build", "--out", folder, *SELECTIONS["threads"])["archive"])
    return microsoft_archive(folder, "simd", "threads")


@pytest.fixture(scope="module")
def expected():
    ids = np.int64([[101, 7592, 2088, 102]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    with Runner(microsoft_library()) as runner, runner.open(minilm("fp32")) as session:
        return to_array(runner.run(session, {name: from_array(each) for name, each in feeds.items()})[0])[0]


def install(source, folder, **package):
    project = shutil.copytree(HERE / source, folder / "my app")
    (project / "package.json").write_text(json.dumps({"private": True, "type": "module", **package}))
    run("npm", "install", "--no-audit", "--ignore-scripts", cwd=project)
    return project


@contextmanager
def development_server(program, project):
    command = ["node", program, "--host", "127.0.0.1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        command, cwd=project, env=os.environ | {"NO_COLOR": "1"}, start_new_session=True, **pipes
    ) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://[\d.:]+/", line)))
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def served(project, tool):
    """The host, and the address of the page as that tool makes it."""
    with hosting(project) as host:
        if tool.endswith("dev"):
            with development_server(vite(tool.removesuffix(" dev")), project) as page:
                yield host, page
            return
        if tool in VITE:
            run("node", vite(tool), "build", "--base=./", cwd=project)
        elif tool == "webpack":
            run("node", HERE / "webpack.cjs", npm_package("webpack", WEBPACK), cwd=project)
            shutil.copy(project / "index.html", project / "dist")
        else:
            # A worker knows no import map, so with no bundler the import gives the package's path.
            script = project / "embed.js"
            script.write_text(script.read_text().replace("@acme/ort", "./node_modules/@acme/ort/index.mjs"))
        yield host, f"{host.url}/{'' if tool == 'none' else 'dist/'}"


def assert_embeds(project, tool, expected, browsers):
    (project / "minilm.onnx").symlink_to(minilm("fp32"))
    with served(project, tool) as (host, page):
        for name in browsers:
            results = host.visit(browser(name), f"{page}?host={host.url}")
            assert list(results) == ["page", "option", "worker"]
            for place, result in results.items():
                # The development server does not isolate the page.
                assert result.get("threads") == (1 if tool.endswith("dev") else 2), (name, place, result)
                np.testing.assert_allclose(result["values"], expected[0], atol=1e-4, err_msg=place)


TOOLS = [*VITE, *(f"{name} dev" for name in VITE), "webpack", "none"]


@pytest.mark.parametrize(
    ("archive", "tool"),
    [("stand-in", "vite 6"), *(pytest.param("real", tool, marks=long) for tool in TOOLS)],
    indirect=["archive"],
    scope="module",
)
def test_minilm_runs_in_a_page_and_in_workers(archive, tool, expected, tmp_path, request):
    tarball = ok("export", "npm", archive, "--out", tmp_path, "--name", "@acme/ort")["file"]
    project = install("app", tmp_path, dependencies={"@acme/ort": f"file:{tarball}"})
    browsers = ["chromium", "firefox"] if request.node.get_closest_marker("long") else ["chromium"]
    assert_embeds(project, tool, expected, browsers)
    if (project / "dist").is_dir():
        assert any(file.read_bytes().startswith(b"===== ") for file in project.glob("dist/**/*.txt"))


@long
@pytest.mark.parametrize("archive", ["real"], indirect=True)
@pytest.mark.parametrize("tool", ["vite 6 dev", "vite 8"])
def test_an_export_among_the_sources_is_bundled_too(archive, tool, expected, tmp_path):
    project = install("app", tmp_path)
    ok("export", "web", archive, "--into", project / "ort")
    script = project / "embed.js"
    script.write_text(script.read_text().replace("@acme/ort", "./ort/index.mjs"))
    assert_embeds(project, tool, expected, ["chromium"])


def stand_in_for(folder, archives, *options, dependencies={}, source="transformers"):  # noqa: B006
    tarball = ok("export", "npm", *archives, "--out", folder, "--replaces", "onnxruntime-web", *options)[
        "file"
    ]
    dependencies = dependencies | {"onnxruntime-web": f"file:{tarball}"}
    return install(
        source, folder, dependencies=dependencies, overrides={"onnxruntime-web": "$onnxruntime-web"}
    )


@long
@pytest.mark.parametrize("archive", ["real"], indirect=True)
@pytest.mark.parametrize(
    ("tool", "device"), [("vite 8", "wasm"), ("vite 6 dev", "wasm"), ("vite 8", "webgpu")]
)
def test_transformers_js_gives_minilms_embeddings_on_the_stand_in(archive, tool, device, expected, tmp_path):
    archives, options = [archive], []
    if device == "webgpu":
        archives.append(ok("build", "--out", tmp_path, *SELECTIONS["gpu"])["archive"])
        options = ["--web-package", microsoft_package()]
    project = stand_in_for(tmp_path, archives, *options, dependencies={"@huggingface/transformers": "3.4.2"})
    (project / "minilm/onnx").mkdir(parents=True)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx"):
        (project / "minilm" / name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    with served(project, tool) as (host, page):
        result = host.visit(browser("chromium"), f"{page}?host={host.url}&device={device}", seconds=300)
    pooled = expected.mean(0)
    np.testing.assert_allclose(result["values"], pooled / np.linalg.norm(pooled), atol=1e-4)
    module, *others = (url for url in result["fetched"] if ".wasm" in url)
    assert not others, result["warnings"]
    assert (module.startswith("http://127.0.0.1"), ".jsep" in module) == (True, device == "webgpu")
    assert [path.parent.name for path in project.rglob("onnxruntime-web/package.json")] == ["onnxruntime-web"]


@pytest.mark.parametrize("version", ["1.21.0", "1.31.1"])
def test_the_stand_in_answers_as_microsofts_package_does(version, tmp_path):
    project = stand_in_for(tmp_path, [microsoft_archive(tmp_path, "simd", "threads", version=version)])
    script = shutil.copy(HERE / "use_web_package.mjs", project)
    theirs = (microsoft_package(version) / "dist/ort.node.min.mjs").as_uri()
    ours, reference = (
        run("node", script, name, minilm("quantized"), cwd=project) for name in ("onnxruntime-web", theirs)
    )
    assert json.loads(ours) == json.loads(reference)
    assert len(json.loads(ours)["first"]) == 4


def test_a_stand_in_refuses_what_it_could_not_run(tmp_path):
    gpu = microsoft_archive(tmp_path, "simd", "threads", eps=("jsep", "cpu"))
    cpu, later = microsoft_archive(tmp_path), microsoft_archive(tmp_path, "simd", version="1.31.1")
    for expected, *arguments in [
        ("needs the WebGPU script", gpu),
        ("1.31.1 cannot drive", gpu, "--web-package", microsoft_package("1.31.1")),
        ("these archives have 0", cpu, "--web-package", microsoft_package()),
        ("is not the npm package", gpu, "--web-package", tmp_path),
        ("these are 1.21 and 1.31", cpu, later),
    ]:
        outcome = run_ortbuild("export", "npm", *arguments, "--name=onnxruntime-web", "--json", cwd=tmp_path)
        assert (outcome.status, expected in outcome.error["message"]) == (2, True), outcome.stdout
    assert not (tmp_path / "dist").exists()
