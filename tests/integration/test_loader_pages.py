"""The loader on a static host, in real browsers: trust, policies, options, and what a page can do with it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnx
import pytest

from tests.conftest import run_ortbuild
from tests.pages import INDEX_PAGE, ISOLATED, hosting
from tests.references.microsoft import microsoft_package
from tests.references.minilm import minilm
from tests.references.selections import SELECTIONS
from tests.releases import Key
from tests.web import browser, microsoft_archive, needs_node

pytestmark = needs_node
MODELS = {
    "model": "(float[N] x) => (float[N] y) { y = Neg(x) }",
    "half": "(float16[2] x) => (float16[2] y) { y = Identity(x) }",
    "slow": "(float[800, 800] x) => (float[800, 800] y) { z = MatMul(x, x) y = MatMul(z, x) }",
    "external": "(float[2] x) => (float[2] y) { y = Mul(x, w) }",
}
Y = [-1, 2]
WASM = "script-src 'self' 'wasm-unsafe-eval'"
BROWSERS = ["chromium", "firefox"]


def ok(*arguments):
    outcome = run_ortbuild(*arguments, "--json")
    assert outcome.status == 0, outcome.stdout
    return outcome.json


def make_site(folder, archives):
    """The pages and models, the export under `ort`, and the same builds in a signed store under `store`."""
    site, key, manifest = folder / "site", Key(folder), archives[0].with_name("manifest.json")
    shutil.copytree(Path(__file__).with_name("pages"), site)
    (site / "package").symlink_to(microsoft_package())
    for name, graph in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
        if name == "external":
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([-1, -1]), "w"))
        weights = {"save_as_external_data": True, "location": "my weights.bin", "size_threshold": 0}
        onnx.save(model, site / f"{name}.onnx", **weights)
    ok("export", "web", *archives, "--into", site / "ort")
    ok("manifest", "add", manifest, *archives, "--host", "site", "--versions", "*")
    ok("publish", manifest, "--to", site / "store", "--key", key.private, "--allow", "receipt,providers")
    signed = {"url": "store/manifest.json", "host": "site", "version": "1", "keys": [key.public.read_text()]}
    (site / "signed.json").write_text(json.dumps({"manifest": signed}))
    return site


@pytest.fixture(scope="module", params=["stand-in", pytest.param("real", marks=pytest.mark.long)])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "real":
        return make_site(folder, [Path(ok("build", "--out", folder, *SELECTIONS["threads"])["archive"])])
    return make_site(folder, [microsoft_archive(folder, "simd", "threads")])


@pytest.fixture(scope="module")
def gpu_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    return make_site(folder, [microsoft_archive(folder, "simd", "threads", eps=("jsep", "cpu"))])


def signed(site, **options):
    return json.loads((site / "signed.json").read_text()) | options


def path_of(site, pattern):
    (file,) = site.glob(pattern)
    return "/" + file.relative_to(site).as_posix()


def run(site, *scenario, name="chromium", policy=None, answers={}, host=None):  # noqa: B006
    engine = browser(name)
    if name == "chromium":
        engine = replace(engine, arguments=(*engine.arguments, "--js-flags=--expose-gc"))
    if host:
        return host.visit(engine, f"{host.url}/?run={quote(json.dumps(scenario))}")["value"]
    with hosting(site, ISOLATED | ({"Content-Security-Policy": policy} if policy else {})) as host:
        host.answers.update(answers)
        return run(site, *scenario, name=name, host=host)


def changed(site, path):
    """The file with a fault that a hash alone would reveal. Changed glue tells the server that it ran."""
    data = (site / path[1:]).read_bytes()
    if path.endswith(".mjs"):
        return 200, "text/javascript", b"fetch(location.origin + '/ran');" + data
    return 200, "application/wasm", data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize("pattern", ["store/*/*.mjs", "store/*/*.wasm"])
def test_under_a_signed_manifest_a_changed_file_never_runs(site, pattern):
    path = path_of(site, pattern)
    with hosting(site) as host:
        host.answers[path] = [changed(site, path)] * 9
        results = run(site, "sessions", [signed(site)], [signed(site, worker=True)], host=host)
        assert all(f"{path} is not the file that" in each["message"] for each in results)
        assert host.count("/ran") == 0


@pytest.mark.parametrize("name", BROWSERS)
@pytest.mark.parametrize("worker", [False, True])
def test_there_is_no_second_request_to_change(site, name, worker):
    paths = [path_of(site, "store/*/*.mjs"), path_of(site, "store/*/*.wasm")]
    with hosting(site) as host:
        host.answers.update({path: [None, *[changed(site, path)] * 9] for path in paths})
        (result,) = run(site, "sessions", [signed(site, threads=2, worker=worker)], name=name, host=host)
        assert (result["y"], result["threads"]) == (Y, 2)
        assert [host.count(path) for path in (*paths, "/ran")] == [1, 1, 0]


def test_the_glue_of_a_gpu_build_is_asked_for_once_too(gpu_site):
    glue = path_of(gpu_site, "store/*/*.mjs")
    with hosting(gpu_site) as host:
        host.answers[glue] = [None, *[changed(gpu_site, glue)] * 9]
        (result,) = run(gpu_site, "onGpu", [signed(gpu_site, threads=2)], host=host)
        assert (result["y"], result["provider"], result["threads"]) == (Y, "webgpu", 2)
        assert (host.count(glue), host.count("/ran")) == (1, 0)


def test_a_module_that_no_signature_covered_does_not_serve_a_signed_manifest(site):
    glue = path_of(site, "store/*/*.mjs")
    unsigned = {"manifest": signed(site)["manifest"] | {"keys": [], "allowUnsigned": True}, "threads": 1}
    with hosting(site) as host:
        host.answers[glue] = [None, *[changed(site, glue)] * 2]
        trusting, strict = run(site, "sessions", [unsigned], [signed(site)], host=host)
        # This also shows that changed glue would be noticed.
        assert (trusting["y"], host.count("/ran")) == (Y, 1)
        assert "is not the file that" in strict["message"]


def test_nor_does_the_one_that_onnxruntime_web_already_runs(gpu_site):
    first, second = run(gpu_site, "onGpu", [{}], [signed(gpu_site)])
    assert (first["provider"], second["provider"]) == ("webgpu", "cpu")
    assert "already runs a module" in second["reasons"][0]


@pytest.mark.parametrize("name", BROWSERS)
def test_a_policy_without_blobs_refuses_a_signed_manifest_and_says_so(site, name):
    strict, in_worker, listed = run(
        site,
        "sessions",
        [signed(site)],
        [signed(site, worker=True)],
        [{"threads": 2}],
        name=name,
        policy=WASM,
    )
    for refusal in (strict, in_worker):
        assert refusal["code"] == "policy"
        assert "needs blob: in script-src" in refusal["message"]
    assert (listed["y"], listed["threads"]) == (Y, 2)


def test_a_policy_without_webassembly_is_named(site):
    (refusal,) = run(site, "sessions", [{}], policy="script-src 'self'")
    assert (refusal["code"], "needs 'wasm-unsafe-eval'" in refusal["message"]) == ("policy", True)


@pytest.mark.parametrize(
    ("name", "policy"),
    [*((name, "worker-src 'none'") for name in BROWSERS), ("chromium", "require-trusted-types-for 'script'")],
)
def test_where_no_worker_may_start_it_runs_on_one_thread(site, name, policy):
    calls = [{"threads": 2}], [signed(site, threads=2)], [{"worker": True}]
    listed, published, in_worker = run(site, "sessions", *calls, name=name, policy=policy)
    for result, source in ((listed, "'self'"), (published, "blob:")):
        assert (result["y"], result["threads"]) == (Y, 1)
        assert f"needs {source} in worker-src" in result["reasons"][0]
    assert (in_worker["code"], "worker-src" in in_worker["message"]) == ("policy", True)


def test_so_does_webgpu(gpu_site):
    (result,) = run(gpu_site, "onGpu", [{"threads": 2}], policy="worker-src 'none'")
    assert (result["y"], result["provider"], result["threads"]) == (Y, "webgpu", 1)


def test_a_service_worker_runs_the_exported_build_under_an_extensions_policy(site):
    result = run(site, "inServiceWorker", {}, policy=WASM)
    assert (result.get("y"), result.get("threads")) == (Y, 1), result


def test_a_service_worker_runs_a_manifests_build_or_says_what_it_needs(site):
    assert run(site, "inServiceWorker", signed(site)).get("y") == Y
    assert "needs 'unsafe-eval'" in run(site, "inServiceWorker", signed(site), policy=WASM)["error"]
    glue = path_of(site, "store/*/*.mjs")
    result = run(site, "inServiceWorker", signed(site), answers={glue: [changed(site, glue)]})
    assert "is not the file that" in result["error"]


def test_glue_that_the_host_does_not_call_javascript_runs_all_the_same(site):
    glue = path_of(site, "ort/*/*.mjs")
    answer = 200, "application/octet-stream", (site / glue[1:]).read_bytes()
    (result,) = run(site, "sessions", [{"threads": 2}], answers={glue: [answer] * 9})
    assert (result["y"], result["threads"]) == (Y, 2)


def test_xnnpack_is_taken_only_for_one_thread(site, tmp_path):
    # These modules lack it, so asking for it shows as a failure.
    (build,) = json.loads((site / "ort/builds.json").read_text())["builds"]
    listing = json.dumps({"format": 1, "builds": [build | {"eps": ["xnnpack", "cpu"]}]}).encode()
    calls = [{"threads": 2}], [{"threads": 2, "xnnpack": True}], [{"threads": 1, "worker": True}]
    many, asked, one = run(
        site, "sessions", *calls, answers={"/ort/builds.json": [(200, "text/json", listing)]}
    )
    assert (many["provider"], many["threads"]) == ("cpu", 2)
    assert all("XNNPACK execution provider is not supported" in each["message"] for each in (asked, one))


def test_a_wrong_option_is_refused_before_any_download(site):
    wrong = {
        "There is no option numThreads. Did you mean threads?": {"numThreads": 2},
        "There is no option manifest.key. Did you mean manifest.keys?": {"manifest": {"key": ""}},
        "There is no option executionProviders. The options are manifest,": {"executionProviders": []},
        "manifest.version is missing": {"manifest": {"url": "m.json", "host": "site"}},
        "graphOptimizationLevel must be one of": {"graphOptimizationLevel": "fast"},
        "freeDimensionOverrides must be": {"freeDimensionOverrides": {"N": -1}},
        "externalData must be": {"externalData": [{"data": "w.bin"}]},
        "worker must be a boolean": {"worker": "yes"},
    }
    with hosting(site) as host:
        results = run(site, "sessions", *([options] for options in wrong.values()), host=host)
        assert [each["message"][: len(start)] for start, each in zip(wrong, results, strict=True)] == list(
            wrong
        )
        assert not [path for path in host.requests if path.endswith((".json", ".onnx"))]


def test_a_host_that_answers_with_its_index_page_is_named(site):
    paths = ["/a.onnx", "/w.bin", "/b.json", "/m.json"]
    calls = [
        [{}, "a.onnx"],
        [{"externalData": ["w.bin"]}],
        [{"builds": "b.json"}],
        [{"manifest": signed(site)["manifest"] | {"url": "m.json"}}],
    ]
    answers = {path: [INDEX_PAGE] for path in paths}
    for path, result in zip(paths, run(site, "sessions", *calls, answers=answers), strict=True):
        assert f"{path} gave a web page" in result["message"]
    wasm = path_of(site, "ort/*/*.wasm")
    module, script = run(site, "sessions", [{}], [{}, "service.mjs"], answers={wasm: [INDEX_PAGE]})
    assert f"{wasm} gave a web page" in module["message"]
    assert "/service.mjs: " in script["message"]


@pytest.mark.parametrize(("first", "last"), [("/old/list", "/ort/list"), ("/ort/list", "/signed/list")])
def test_after_a_redirect_files_are_found_beside_either_address(site, first, last):
    answers = {first: [last], last: [(200, "application/json", (site / "ort/builds.json").read_bytes())]}
    assert [each["y"] for each in run(site, "sessions", [{"builds": first}], answers=answers)] == [Y]


def test_a_running_module_outlives_a_manifest_that_cannot_be_had_but_not_a_forged_one(site):
    away, forged = (503, "text/plain", b""), json.loads((site / "store/manifest.json").read_text())
    forged["signed"]["serial"] += 1
    answers = {
        "/store/manifest.json": [
            away,
            None,
            away,
            INDEX_PAGE,
            (200, "text/json", json.dumps(forged).encode()),
        ]
    }
    never, *served, refused = run(site, "sessions", *[[signed(site)]] * 5, answers=answers)
    assert "manifest.json gave HTTP status 503" in never["message"]
    assert ([each["y"] for each in served], refused["code"]) == ([Y] * 3, "bad-signature")


@pytest.mark.parametrize("name", BROWSERS)
def test_half_floats_are_numbers(site, name):
    assert run(site, "halves", {"worker": name == "firefox"}, name=name) == [["Float16Array", 1.5, -2]] * 2


def test_external_data_comes_from_anywhere(site):
    results = run(site, "externalData", {})
    assert results.pop(6)["message"].startswith("The data of my weights.bin must be a URL")
    assert [each.get("y") for each in results] == [Y] * 8


def test_session_options_reach_the_runtime(site):
    calls = [
        {"freeDimensionOverrides": {"N": 2}, "enableCpuMemArena": True, "graphOptimizationLevel": "basic"},
        {"freeDimensionOverrides": {"N": 3}},
        {"extra": {"session": {"load_model_format": "ORT"}}},
    ]
    fits, differs, other_format = run(site, "sessions", *([options] for options in calls))
    assert fits["y"] == Y
    assert "Got: 2 Expected: 3" in differs["message"]
    assert "ORT model verification failed" in other_format["message"]


def test_every_caller_sees_each_file_arrive(site):
    for reports in run(site, "progress").values():
        for pattern in ("model.onnx", "ort/*/*.wasm", "ort/*/*.mjs"):
            own = [each for each in reports if each["url"].endswith(path_of(site, pattern))]
            size = next(site.glob(pattern)).stat().st_size
            loaded = [each["loaded"] for each in own]
            assert (loaded, loaded[-1], {each["total"] for each in own}) == (
                sorted(set(loaded)),
                size,
                {size},
            )
            assert len(own) > 1 or size < 1_000_000


def test_a_signal_ends_a_stalled_download_and_only_its_own_call(site):
    result = run(site, "cancel", answers={path_of(site, "ort/*/*.wasm"): ["stall"]})
    assert result == {"names": ["AbortError"] * 3, "y": Y}


@pytest.mark.parametrize(("worker", "running"), [(False, 2), (True, 1)])
def test_unloading_frees_the_memory_and_the_threads(site, worker, running):
    errors = ["The session's module has been unloaded"] * 2
    expected = {"running": running, "left": 0, "kept": 0, "errors": errors, "again": Y}
    assert run(site, "unload", {"threads": 3, "worker": worker}) == expected


@pytest.mark.parametrize(("name", "worker"), [("chromium", False), ("chromium", True), ("firefox", True)])
def test_with_a_worker_the_page_goes_on_while_a_model_runs(site, name, worker):
    result = run(site, "responsive", {"worker": worker, "threads": 2}, name=name)
    assert (result["firedMeanwhile"], result["y"]) == (worker, 640_000)
    errors = [(each["name"], each.get("code")) for each in result["errors"]]
    assert errors == [("OrtError", 2), ("TypeError", None)]


def test_the_licences_are_beside_every_served_module(site):
    (entry,) = json.loads((site / "store/manifest.json").read_text())["signed"]["entries"]
    published = (site / "store" / entry["web"]["licenses"]["url"]).read_bytes()
    assert published == next(site.glob("ort/*/LICENSES.txt")).read_bytes()
    assert published.startswith(b"===== ") and len(published) < 600_000


@pytest.mark.long
@pytest.mark.parametrize("kind", ["threads", "gpu"])
def test_2000_rejected_inputs_leave_the_memory_as_it_was(kind, tmp_path):
    site = make_site(tmp_path, [Path(ok("build", "--out", tmp_path, *SELECTIONS[kind])["archive"])])
    shutil.copy(minilm("quantized"), site / "minilm.onnx")
    result = run(site, "rejectedInputs", 2000)
    assert "512 by 600" in result["message"]
    assert (result["rejected"], result["after"], result["same"]) == (2000, result["before"], True)
