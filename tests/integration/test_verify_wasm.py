"""`verify`, `bench`, `size` and `export web` on archives around Microsoft's modules."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortbuild.archive.read import symbols_of
from ortbuild.binary.wasm import parse_wasm
from ortbuild.util.errors import InputError
from tests.archives import make_archive
from tests.references.microsoft import microsoft_glue, microsoft_library, microsoft_package
from tests.stand_in import write_model
from tests.web import browser, microsoft_archive, needs_node

pytestmark = needs_node
NEWEST = "1.31.1"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return microsoft_archive(tmp_path_factory.mktemp("sound"), "simd", "threads")


def statuses(outcome):
    return {check["name"]: check["status"] for check in outcome.json["checks"]}


def detail(outcome, name):
    return next(check["detail"] for check in outcome.json["checks"] if check["name"].startswith(name))


@pytest.mark.parametrize("engine", ["Node", "Chrome", "Firefox"])
def test_a_module_runs_in_each_engine(ortbuild, good, engine):
    name = {"Chrome": "chromium", "Firefox": "firefox"}.get(engine)
    outcome = ortbuild("verify", good, "--json", *(("--browser", browser(name).name) if name else ()))
    assert statuses(outcome) == dict.fromkeys(
        ("contents", "architecture", "build-paths", "module", "load", "providers", "known-answers"), "passed"
    )
    assert f"in {engine} " in detail(outcome, "load")
    assert "12,666,427 bytes" in detail(outcome, "module")


@pytest.mark.parametrize("version", ["1.22.0", NEWEST])
def test_the_binding_matches_the_exports_of_a_later_release(ortbuild, tmp_path, version):
    archive = microsoft_archive(tmp_path, "simd", "threads", version=version)
    assert ortbuild("verify", archive, "--require", "all").status == 0


def append_to(name):
    def edit(lib):
        with next(lib.glob(name)).open("ab") as file:
            file.write(b"\n")

    return edit


@pytest.mark.parametrize(
    ("features", "options", "check", "words"),
    [
        (("simd",), {}, "module", "memory is shared"),
        (("simd", "threads"), {"edit": append_to("ort-*.mjs")}, "module", "does not list this pair"),
        (("simd", "threads"), {"edit": append_to("ort-*.wasm")}, "module", "cannot be read"),
        (("simd", "threads"), {"eps": ("xnnpack", "cpu")}, "providers", "not supported"),
        (("simd", "threads"), {"edit": lambda lib: (lib / "binding.mjs").unlink()}, "load", "binding.mjs"),
    ],
)
def test_a_fault_fails_its_check(ortbuild, tmp_path, features, options, check, words):
    outcome = ortbuild("verify", microsoft_archive(tmp_path, *features, **options), "--json")
    assert (outcome.status, statuses(outcome)[check]) == (1, "failed")
    assert words in detail(outcome, check)


def test_without_node_nothing_that_runs_is_passed(ortbuild, good, tmp_path):
    outcome = ortbuild("verify", good, "--json", env={"PATH": str(tmp_path)})
    assert (outcome.status, list(statuses(outcome).values())) == (0, ["passed"] * 4 + ["unverified"] * 3)
    missing = ortbuild("verify", good, "--json", "--browser", "Firefox", env={"PATH": str(tmp_path)})
    assert (missing.status, "firefox-esr" in missing.error["next"]) == (3, True)


def test_a_browser_that_dies_or_hangs_is_reported(ortbuild, good, tmp_path):
    for body, words in (
        ("sys.exit('no display')", "status 1: no display"),
        ("time.sleep(60)", "no answer in 1 s"),
    ):
        program = tmp_path / "browser"
        program.write_text(f"#!{sys.executable}\nimport sys, time\n{body}\n")
        program.chmod(0o755)
        arguments = ("--browser", "chromium", "--timeout", "1", "--require", "load", "--json")
        outcome = ortbuild("verify", good, *arguments, env={"ORTBUILD_CHROMIUM": str(program)})
        assert (outcome.status, statuses(outcome)["load"]) == (1, "unverified")
        assert words in detail(outcome, "load")


def test_webgpu_is_unverified_until_it_has_run(ortbuild, tmp_path):
    archive = microsoft_archive(tmp_path, "simd", "threads", eps=("jsep", "cpu"))
    assert statuses(ortbuild("verify", archive, "--json"))["providers"] == "unverified"
    there = ("--browser", browser("chromium").name, "--web-package", microsoft_package())
    outcome = ortbuild("verify", archive, *there, "--require", "all", "--json")
    assert outcome.status == 0, outcome.stdout
    assert "ran on JsExecutionProvider" in detail(outcome, "providers")


@pytest.mark.parametrize("features", [(), ("jspi",)], ids=["asyncify", "jspi"])
def test_a_module_with_the_webgpu_provider_runs_on_the_cpu_and_the_gpu(ortbuild, tmp_path, features):
    archive = microsoft_archive(tmp_path, "simd", "threads", *features, eps=("webgpu", "cpu"), version=NEWEST)
    assert ortbuild("verify", archive).status == 0
    in_browser = ("--browser", browser("chromium").name, "--json")
    found = statuses(ortbuild("verify", archive, *in_browser))
    assert (found["known-answers"], found["providers"]) == ("passed", "unverified")
    outcome = ortbuild(
        "verify", archive, *in_browser, "--web-package", microsoft_package(NEWEST), "--ep", "webgpu"
    )
    assert "ran on WebGpuExecutionProvider" in detail(outcome, "providers"), outcome.stdout


@pytest.mark.parametrize("shift", [0, 1])
def test_a_model_with_external_weights_is_compared_with_its_test_data(ortbuild, good, tmp_path, shift):
    x = np.arange(512, dtype=np.float32)
    path = write_model(
        tmp_path / "m", "(float[512] x) => (float[512] y) { y = Add(x, w) }", [x], [2 * x + shift]
    )
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(x, "w"))
    onnx.save(model, path, save_as_external_data=True, location="the weights.bin")
    outcome = ortbuild("verify", good, "--model", path, "--json")
    assert statuses(outcome)[f"model:{path.name}"] == ("failed" if shift else "passed")


def test_a_sequence_cannot_pass_through_javascript(ortbuild, good, tmp_path):
    path = write_model(tmp_path, "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }")
    assert statuses(ortbuild("verify", good, "--model", path, "--json"))["model:" + path.name] == "unverified"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--ep", "xnnpack"), "has no xnnpack"),
        (("--ep", "xnpack"), "xnpack"),
        (("--web-package", "."), "npm package"),
    ],
)
def test_run_options_that_the_build_does_not_support_are_refused(ortbuild, good, arguments, words):
    outcome = ortbuild("verify", good, *arguments, "--json")
    assert (outcome.status, words in outcome.error["message"]) == (2, True)


def test_a_native_archive_takes_no_browser(ortbuild, tmp_path):
    assert ortbuild("verify", make_archive(tmp_path), "--browser", "firefox").status == 2


def test_a_required_check_that_wasm_lacks_is_not_passed_over(ortbuild, good):
    assert ortbuild("verify", good, "--require", "glibc", "--json").error["code"] == "check-unverified"


def test_bench_compares_archives_glue_and_libraries(ortbuild, good, tmp_path):
    model = write_model(tmp_path, "(float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }")
    files = (microsoft_library(), good, microsoft_glue())
    results = ortbuild("bench", *files, "--model", model, "--dim", "N=64", "--seconds", 0, "--json").json[
        "results"
    ]
    assert [result["name"].endswith(" in node") for result in results] == [False, True, True]
    assert (results[0]["ratio"], {result["rounds"] for result in results}) == (1, {12})
    assert all(result["median_ms"] > 0 and result["session_ms"] > 0 for result in results)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--dim", "M=2"), 2, "dimensions are N"),
        (("--dim", "N"), 2, "batch=8"),
        (("--engine", "chrome"), 2, "chromium"),
        (("--ep", "xnnpack"), 2, "--ep xnnpack"),
        (("--dim", "N=3"), 1, "inputs that suit it"),
    ],
)
def test_bench_says_what_is_wrong(ortbuild, tmp_path, arguments, status, words):
    model = write_model(tmp_path, "(float[N, 2] x) => (float[N, 2] y) { y = MatMul(x, x) }")
    outcome = ortbuild("bench", microsoft_library(), "--model", model, *arguments, "--json")
    assert (outcome.status, words in outcome.error["next"]) == (status, True)


def test_size_reads_a_module(ortbuild, good):
    report = ortbuild("size", good, "--json").json
    assert report["bytes"] == sum(part["bytes"] for part in report["sections"]) == 12_666_427
    assert [part["name"] for part in report["sections"][:2]] == ["code", "data"]
    assert report["compressed"]["brotli"] < report["compressed"]["gzip"] < report["bytes"]


@pytest.mark.parametrize("length", [0, 7, 9, 100, 12_666_426])
def test_a_module_that_is_cut_short_is_named(length):
    with pytest.raises(InputError, match=r"my\.wasm"):
        parse_wasm(microsoft_glue().with_suffix(".wasm").read_bytes()[:length], "my.wasm")


def test_export_keeps_earlier_builds_but_lists_only_the_new(ortbuild, good, tmp_path):
    site, symbols = tmp_path / "the site", symbols_of(good)
    symbols.touch()
    first = ortbuild("export", "web", good, good, symbols, "--into", site, "--json").json["builds"]
    refused = ortbuild("export", "web", make_archive(tmp_path), "--into", site, "--json")
    assert (len(first), refused.error["code"]) == (1, "not-a-module")
    ortbuild("export", "web", microsoft_archive(tmp_path), "--into", site)
    assert [build["features"] for build in json.loads((site / "builds.json").read_text())["builds"]] == [[]]
    kept = site / Path(first[0]["wasm"]["path"]).parent
    assert sorted(path.suffix for path in kept.iterdir()) == [".mjs", ".txt", ".wasm"]
    assert "A licence, too long" in (kept / "LICENSES.txt").read_text()
