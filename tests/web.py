"""Engines, and archives around Microsoft's WebAssembly builds, for tests that need no compile."""

import re
import shutil

import pytest

from ortbuild.archive.record import WasmRecord
from ortbuild.archive.wasm import describe_build, write_loader
from ortbuild.archive.write import write_archive
from ortbuild.util.errors import MissingTool
from ortbuild.verify.web.engines import find_browser, find_node
from tests.archives import make_record
from tests.references.microsoft import microsoft_glue

needs_node = pytest.mark.skipif(
    not (shutil.which("npm") and find_node(["node"])), reason="no Node.js and npm"
)
# V8 has no WebAssembly SIMD on an x86 processor without these.
WITHOUT_SIMD = "--no-enable-sse4-1 --no-enable-ssse3"


def browser(name):
    try:
        return find_browser(name)
    except MissingTool as error:
        pytest.skip(str(error))


def microsoft_archive(folder, *features, eps=("cpu",), edit=None, version="1.21.0"):
    """Their module has SIMD and threads, whatever `features` says. `edit` may change its `lib`."""
    glue = microsoft_glue(version)
    suffixes = {"jspi": ".jspi.mjs", "jsep": ".jsep.mjs", "webgpu": ".asyncify.mjs"}
    glue = glue.with_suffix(next((suffixes[name] for name in suffixes if name in (*eps, *features)), ".mjs"))
    module = glue.with_suffix(".wasm")
    names = {"cpu": "CPU", "jsep": "Js", "webgpu": "WebGpu", "xnnpack": "Xnnpack"}
    record = make_record(
        version=version,
        variant="-".join(["wasm-wasm32", eps[0], *features]),
        platform="wasm",
        arch="wasm32",
        eps=eps,
        providers=tuple(f"{names[ep]}ExecutionProvider" for ep in eps),
        features=features,
        requires={},
        library=f"lib/{module.name}",
        glue=f"lib/{glue.name}",
        wasm=WasmRecord(emscripten="4.0.4", threads="threads" in features, exceptions="uncaught"),
    )
    stage = folder / f"stage-{record.id}"
    for name in ("lib", "licenses"):
        (stage / name).mkdir(parents=True)
    (stage / "licenses/LICENSE").write_text("A licence, too long for a bundler to inline.\n" * 100)
    for file in (glue, module):
        # Theirs names the folder that it was built in, which the audit would fail.
        (stage / "lib" / file.name).write_bytes(re.sub(rb"(?<=\0)/(?=mnt/)", b"_", file.read_bytes()))
    write_loader(stage / "lib", [describe_build(record, stage, "")])
    if edit:
        edit(stage / "lib")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ortbuild.archive.write.LEVEL", 1)
        return write_archive(stage, record, folder)
