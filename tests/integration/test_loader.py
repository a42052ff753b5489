"""Each step of the loader's fallback, in real browsers, on Microsoft's modules and with `-m long` on ours."""

import json
import shutil
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import onnx
import pytest

from ortbuild.archive.wasm import WEB
from ortbuild.verify.convolution import convolutional_case
from ortbuild.verify.tensors import first_difference
from ortbuild.verify.values import LibraryError, Refused, Tolerance
from ortbuild.verify.web.runner import WebOptions, WebRunner
from tests.conftest import run_ortbuild
from tests.references.microsoft import microsoft_package
from tests.references.selections import SELECTIONS
from tests.web import WITHOUT_SIMD, browser, microsoft_archive, needs_node

pytestmark = needs_node
SOFTWARE = {"softwareAdapter": True}
KINDS = ("scalar", "threads", "gpu", "simd")


@pytest.fixture(scope="module", params=["stand-in", pytest.param("real", marks=pytest.mark.long)])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    if request.param == "real":
        builds = (run_ortbuild("build", "--json", "--out", folder, *SELECTIONS[kind]) for kind in KINDS)
        archives = [outcome.json["archive"] for outcome in builds]
    else:
        archives = [
            microsoft_archive(folder),
            microsoft_archive(folder, "simd", "threads"),
            microsoft_archive(folder, "simd", "threads", eps=("jsep", "cpu")),
            microsoft_archive(folder, "simd"),
        ]
    outcome = run_ortbuild("export", "web", *archives, "--into", folder / request.param)
    assert outcome.status == 0, outcome.stderr
    return folder / request.param


def listed(site):
    return dict(zip(KINDS, json.loads((site / "builds.json").read_text())["builds"], strict=True))


def choose(site, engine, **page):
    """The kind of build that gave right answers, the loader's account, and the kinds that it downloaded."""
    model, sample = convolutional_case()
    kinds = {build["variant"]: kind for kind, build in listed(site).items()}
    with (
        WebRunner(site, WebOptions(engine, package=microsoft_package(), **page), seconds=120) as runner,
        runner.open(model) as session,
    ):
        outputs = runner.run(session, sample.feeds)
        assert first_difference(session.outputs, outputs, sample.expected, Tolerance()) is None
        served = " ".join(runner.served)
        fetched = {kind for kind, build in listed(site).items() if build["id"][:12] in served}
        fetched |= {"onnxruntime-web"} if "package/" in served else set()
        reasons = [(kinds[skipped["variant"]], skipped["reason"]) for skipped in runner.choice["skipped"]]
        chosen = (kinds[runner.choice["variant"]], runner.choice["provider"], runner.choice["threads"])
        return chosen, reasons, fetched


def without_gpu(*arguments):
    return replace(browser("chromium"), arguments=("--disable-gpu", *arguments))


def altered(site, folder, keep=KINDS):
    shutil.copytree(site, folder / "site")
    builds = listed(site)
    for kind in set(KINDS) - set(keep):
        (folder / "site" / builds[kind]["wasm"]["path"]).unlink()
    return folder / "site", builds


def test_webgpu_comes_first(site):
    chosen, reasons, fetched = choose(site, browser("chromium"), loader_options=SOFTWARE)
    assert (chosen, reasons, fetched) == (("gpu", "webgpu", 2), [], {"gpu", "onnxruntime-web"})


def test_a_software_adapter_is_passed_over_unless_asked_for(site):
    chosen, reasons, fetched = choose(site, browser("chromium"))
    assert (chosen, fetched) == (("threads", "cpu", 2), {"threads"})
    assert reasons == [("gpu", "the only WebGPU adapter is in software")]


@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_with_no_adapter_it_takes_threads(site, name):
    chosen, reasons, fetched = choose(site, without_gpu() if name == "chromium" else browser(name))
    assert (chosen, fetched) == (("threads", "cpu", 2), {"threads"})
    assert reasons == [("gpu", "there is no WebGPU adapter")]


@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_a_page_that_is_not_isolated_gets_plain_simd(site, name):
    chosen, reasons, fetched = choose(
        site, without_gpu() if name == "chromium" else browser(name), isolated=False
    )
    assert (chosen, fetched) == (("simd", "cpu", 1), {"simd"})
    assert reasons[1:] == [("threads", "the page is not cross-origin isolated")]


def test_an_engine_without_simd_gets_the_scalar_build(site):
    engine = without_gpu(f"--js-flags={WITHOUT_SIMD}")
    if site.name == "stand-in":
        # That one is scalar only in name, which shows that this engine really refuses SIMD.
        with pytest.raises(LibraryError, match=r"(has no SIMD.*){3}wasm32-cpu on cpu: .*CompileError"):
            choose(site, engine)
        return
    chosen, reasons, fetched = choose(site, engine)
    assert (chosen, fetched) == (("scalar", "cpu", 1), {"scalar"})
    assert reasons == [(kind, "this engine has no SIMD") for kind in ("gpu", "threads", "simd")]


def test_glue_from_another_build_is_refused(site, tmp_path):
    copy, builds = altered(site, tmp_path)
    shutil.copy(copy / builds["gpu"]["glue"]["path"], copy / builds["threads"]["glue"]["path"])
    chosen, reasons, _ = choose(copy, without_gpu())
    assert chosen == ("simd", "cpu", 1)
    assert reasons[1][0] == "threads"
    assert "is not the file that the list of builds names" in reasons[1][1]


def test_a_session_that_fails_to_start_moves_on(site, tmp_path):
    copy, builds = altered(site, tmp_path)
    builds["threads"]["eps"].insert(0, "xnnpack")
    (copy / "builds.json").write_text(json.dumps({"format": 1, "builds": list(builds.values())}))
    chosen, reasons, fetched = choose(copy, without_gpu(), loader_options={"xnnpack": True})
    assert (chosen, fetched) == (("simd", "cpu", 1), {"threads", "simd"})
    assert "XNNPACK execution provider is not supported" in reasons[1][1]


@pytest.mark.parametrize("kept", ["threads", "gpu"])
def test_the_last_resort_is_a_build_without_its_threads_or_gpu(site, tmp_path, kept):
    copy, _ = altered(site, tmp_path, keep=[kept])
    assert choose(copy, without_gpu(), isolated=False)[0] == (kept, "cpu", 1)


def test_threads_start_from_builds_on_another_origin(site):
    class Shared(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Access-Control-Allow-Origin", "*")
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Shared, directory=site)) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        options = {"builds": f"http://127.0.0.1:{other.server_port}/builds.json"}
        try:
            chosen, _, fetched = choose(site, without_gpu(), loader_options=options)
        finally:
            other.shutdown()
    assert (chosen, fetched) == (("threads", "cpu", 2), set())


def test_a_file_that_is_no_model_costs_one_download(site):
    with WebRunner(site, WebOptions(without_gpu())) as runner:
        with pytest.raises(Refused, match="protobuf parsing failed"), runner.open(b"<html>Not found"):
            pass
        assert sum(name.endswith(".wasm") for name in runner.served) == 1


@pytest.mark.parametrize(("place", "workers"), [("here", 2), ("worker", 1)])
def test_a_node_program_uses_it_as_the_manual_says(site, tmp_path, place, workers):
    graph = "(float[2] x, string[N] s) => (float[2] y, string[N] t) { y = Neg(x) t = Identity(s) }"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}'), tmp_path / "a b.onnx"
    )
    script = Path(__file__).with_name("use_loader.mjs")
    said = subprocess.check_output(
        ["node", script, (site / "loader.mjs").as_uri(), place], cwd=tmp_path, timeout=120
    )
    assert json.loads(said) == {
        "chosen": ["cpu", 3],
        "workers": [workers, 0],
        "y": [-1, 2],
        "t": ["", "naïve", "\U0001f642"],
        "errors": [
            "The data of the float32 input x must be a Float32Array",
            "The input x has 2 values, which do not fit [3]",
            "The input x has the unknown type float",
            "The session has been released",
            "threads must be 1 or more",
            "The model must be a URL, a Blob, an ArrayBuffer or a typed array",
        ],
    }


def test_the_types_declare_every_export():
    script = f"console.log(Object.keys(await import({json.dumps((WEB / 'loader.mjs').as_uri())})).join(' '))"
    exported = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True).split()
    lines = (WEB / "loader.d.mts").read_text().splitlines()
    declared = [
        line.split()[2].partition("(")[0]
        for line in lines
        if line.startswith(("export function", "export class"))
    ]
    assert sorted(declared) == sorted(exported)
