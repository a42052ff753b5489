"""Create a runner for a WebAssembly build."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.archive.wasm import write_loader
from ortbuild.binary.wasm import parse_wasm
from ortbuild.checks.result import Check
from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.emscripten import version_of
from ortbuild.toolchains.select import available_emscriptens
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.files import hash_file
from ortbuild.util.process import clean_environment
from ortbuild.verify.consumer import CONSUMER, build_consumer
from ortbuild.verify.options import RunOptions
from ortbuild.verify.web.engines import NO_NODE, find_browser, find_node
from ortbuild.verify.web.package import web_package_version
from ortbuild.verify.web.runner import WebOptions, WebRunner

_RELAXED_NODE = (22, 0)


def web_options(options: RunOptions, cache: Cache, features: Collection[str] = ()) -> WebOptions | None:
    """None if there is no Node. A requested browser or package that is missing is an error."""
    if options.web_package:
        web_package_version(options.web_package)

    def nodes() -> Iterator[Path | str]:
        if options.emscripten:
            yield options.emscripten.node
        yield "node"
        yield from (each.node for each in available_emscriptens(BuildHost.current(), cache))

    engine = find_browser(options.browser) if options.browser else None
    if "relaxed-simd" in features:
        engine = engine or find_node(nodes(), _RELAXED_NODE)
    engine = engine or find_node(nodes())
    if not engine:
        return None
    return WebOptions(engine, options.threads, options.web_package, drop_in=bool(options.web_package))


def web_runner(build: Record | Path, top: Path, options: RunOptions, cache: Cache) -> WebRunner | Check | str:
    """A runner for the archive unpacked at `top` or for any module's glue file, or why there is none."""
    web = web_options(options, cache, () if isinstance(build, Path) else build.features)
    if not web:
        return NO_NODE
    if isinstance(build, Path):
        folder: Path | Check = _stage_glue(build, top)
    else:
        folder = top / "lib" if build.glue else link_consumer(build, top, options, cache)
    if isinstance(folder, Check):
        return folder
    return WebRunner(folder, web, provider=options.ep, seconds=options.seconds)


def link_consumer(record: Record, top: Path, options: RunOptions, cache: Cache) -> Path | Check:
    """Link the static library into a module. Returns its folder, with the loader, or the failed check."""
    assert record.wasm
    installed = (
        [options.emscripten] if options.emscripten else available_emscriptens(BuildHost.current(), cache)
    )
    emscripten = next((each for each in installed if version_of(each) == record.wasm.emscripten), None)
    if not emscripten:
        return Check(
            CONSUMER, "unverified", f"it needs Emscripten {record.wasm.emscripten}, as the library did"
        )
    folder = top.with_name("consumer")
    variables = {"CMAKE_TOOLCHAIN_FILE": emscripten.cmake_file, "THREADS": record.wasm.threads}
    environment = clean_environment() | dict(emscripten.environment)
    project = Path(__file__).with_name("consumer")
    if failure := build_consumer(project, record, top, folder, variables, environment):
        return failure
    _write_loader_for(folder / "consumer.mjs", record.model_dump(include={"variant", "eps", "features"}))
    return folder


def _stage_glue(glue: Path, folder: Path) -> Path:
    """Copy a module and its glue to a folder, and add the loader."""
    module = glue.with_suffix(".wasm")
    if not module.is_file():
        raise InputError(
            "unusable-library", f"There is no {module.name} beside {glue}.", "Keep the two together."
        )
    threads = parse_wasm(module.read_bytes(), str(module)).shared_memory
    folder.mkdir(parents=True)
    for file in (glue, module):
        shutil.copyfile(file, folder / file.name)
    eps = [*(ep for ep in ("jsep", "webgpu") if f"{ep}Init".encode() in glue.read_bytes()), "cpu"]
    features = [*["threads"] * threads, *["jspi"] * glue.name.endswith(".jspi.mjs")]
    _write_loader_for(folder / glue.name, {"variant": glue.stem, "eps": eps, "features": features})
    return folder


def _write_loader_for(glue: Path, metadata: dict[str, object]) -> None:
    files = {"glue": glue, "wasm": glue.with_suffix(".wasm")}
    pair = {kind: {"path": file.name, "sha256": hash_file(file)} for kind, file in files.items()}
    write_loader(glue.parent, [{"id": glue.stem, **metadata, **pair}])
