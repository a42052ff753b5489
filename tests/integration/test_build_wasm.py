"""The whole build with the real Emscripten, on the tiny project."""

import json
import subprocess
from pathlib import Path

import pytest

from ortbuild.archive.read import read_member
from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.select import available_emscriptens
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_file
from tests.sdks import needs_llvm
from tests.tiny import ANSWERS, HIDDEN_CLASH, Tiny, parse_answers

pytestmark = needs_llvm
WASM = ("--platform", "wasm")


def pinned_emscripten():
    return available_emscriptens(BuildHost.current(), Cache.default())[0]


def answers(tiny, result):
    record, top = tiny.unpack(result)
    script = (
        f"import make from {json.dumps((top / record.glue).as_uri())}; console.log((await make()).answers())"
    )
    said = subprocess.check_output([pinned_emscripten().node, "--input-type=module", "-e", script], text=True)
    return parse_answers(said)


def links(tiny):
    return sorted(tiny.cache.area("links").iterdir())


def test_a_module_runs_and_is_the_same_from_another_folder_and_cache(tmp_path):
    results = []
    for folder, jobs in (("one", 1), ("somewhere else/two", 3)):
        tiny = Tiny(tmp_path / folder, "conda")
        tiny.add(HIDDEN_CLASH)
        results.append(tiny.build(*WASM, "--jobs", jobs))
    assert answers(tiny, results[1]) == ANSWERS | {"paste_a": 10, "paste_b": 20}
    for file in ("archive", "symbols"):
        assert len({hash_file(Path(result[file])) for result in results}) == 1
    record, top = tiny.unpack(results[1])
    assert (record.library, record.glue, record.wasm.emscripten) == ("lib/tiny.wasm", "lib/tiny.mjs", "4.0.9")
    assert {"lib/loader.mjs", "lib/loader.d.mts", "lib/builds.json"} <= record.files.keys()
    assert str(Cache.default().root).encode() not in (top / record.library).read_bytes()
    assert b"OrtGetApiBase" in read_member(Path(results[1]["symbols"]), f"{record.stem}/lib/tiny.mjs.symbols")


def test_a_cache_that_is_reached_by_another_path_keeps_emscriptens_libraries(tmp_path):
    Tiny(tmp_path / "one", "conda").build(*WASM)
    library = next(pinned_emscripten().libraries.rglob("libc.a"))
    made = library.stat().st_mtime_ns
    Tiny(tmp_path / "two", "conda").build(*WASM)
    assert library.stat().st_mtime_ns == made


def test_a_link_is_reused_only_while_its_inputs_and_its_copy_are_unchanged(tmp_path):
    tiny = Tiny(tmp_path / "one", "conda")
    first = tiny.build(*WASM)
    (tiny.source / "NEWS").write_text("Nothing that is compiled")
    second = tiny.build(*WASM)
    assert first["id"] != second["id"]
    assert "-j" in (log := Path(second["log"]).read_text())
    assert not any(line.endswith(" tiny.mjs") and "ninja -k" in line for line in log.splitlines())
    (links(tiny)[0] / "tiny.wasm").write_bytes(b"damaged")
    (tiny.source / "NEWS").write_text("Still nothing")
    assert answers(tiny, tiny.build(*WASM)) == ANSWERS
    (tiny.source / "onnxruntime/post.js").write_text('Module["answers"] = () => "script=1;";')
    assert answers(tiny, tiny.build(*WASM)) == {"script": 1}
    assert len(links(tiny)) == 2


def test_the_users_own_emscripten_builds_it_with_debug_information(tmp_path):
    Tiny(tmp_path / "install", "conda").build(*WASM)
    emscripten = pinned_emscripten()
    tiny = Tiny(tmp_path / "one", str(emscripten.root / "emcc"))
    result = tiny.build(*WASM, "--feature", "debug-info", env=dict(emscripten.environment))
    record, top = tiny.unpack(result)
    assert (record.toolchain["name"], record.toolchain["emscripten"]) == ("system", "4.0.9")
    assert answers(tiny, result) == ANSWERS
    assert b".debug_info" not in (top / record.library).read_bytes()
    assert b".debug_info" in read_member(Path(result["symbols"]), f"{record.stem}/lib/tiny.wasm.debug.wasm")


@pytest.mark.parametrize("arguments", [("--toolchain", name) for name in ("system", "gcc", "no/such/emsdk")])
def test_a_missing_emscripten_is_reported_before_any_download(ortbuild, cache, tmp_path, arguments):
    bare = {"PATH": str(tmp_path)}
    outcome = ortbuild("build", *WASM, "--source", "debian", *arguments, "--json", env=bare)
    assert (outcome.status, [error["code"] for error in outcome.json["errors"]]) == (3, ["missing-compiler"])
    assert "emsdk" in outcome.error["next"]
    assert not (cache.root / "downloads").exists()


def test_a_file_that_should_catch_exceptions_and_is_missing_is_named(tmp_path):
    tiny = Tiny(tmp_path / "one", "conda")
    outcome = tiny.attempt(*WASM, "--feature", "api-exception-catching")
    assert tiny.unpack(outcome.json)[0].wasm.exceptions == "caught-at-api"
    assert "no core/framework/sequential_executor.cc" in outcome.stderr
