"""Support files for a WebAssembly build: the loader and its index of builds, or a consumer's flags."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.util.files import hash_file, replacing, write_json
from ortbuild.util.outputs import OutputKind

WEB = Path(__file__).with_name("web")
INDEX = "builds.json"
_INDEX_FILE = OutputKind.matching(
    "an index of builds", rb'\{\s*"format": 1,\s*"builds": \[\s*\{[^{}]*"variant":'
)


def describe_build(record: Record, top: Path, prefix: str) -> dict[str, object]:
    """The `INDEX` entry for the build unpacked at `top`. `prefix` is the path from the index to its files."""

    def file(name: str) -> dict[str, object]:
        path = top / name
        return {"path": prefix + path.name, "sha256": hash_file(path), "size": path.stat().st_size}

    assert record.glue
    fields = record.model_dump(include={"id", "variant", "version", "eps", "features"})
    return fields | {"glue": file(record.glue), "wasm": file(record.library)}


def script_kind(script: Path) -> OutputKind:
    """Every release's copy of a script is known by its first sentence, which therefore must not change."""
    return OutputKind.matching("a script", re.escape(script.read_bytes().splitlines()[0].split(b". ")[0]))


def check_loader_replaceable(folder: Path) -> None:
    for script in sorted(WEB.iterdir()):
        script_kind(script).check_replaceable(folder / script.name)
    _INDEX_FILE.check_replaceable(folder / INDEX)


def write_loader(folder: Path, builds: Sequence[Mapping[str, object]]) -> None:
    """Write the loader, then the index, so that the index never lists a missing file."""
    for script in sorted(WEB.iterdir()):
        with replacing(folder / script.name) as scratch:
            shutil.copyfile(script, scratch)
    write_json(folder / INDEX, {"format": 1, "builds": builds})


def consumer_options(record: Record) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The compile and link options for a program that uses the static library."""
    assert record.wasm
    threads = record.wasm.threads
    native = "wasm-exceptions" in record.features
    shared = (*(("-pthread",) if threads else ()), *(("-fwasm-exceptions",) if native else ()))
    through_javascript = record.wasm.exceptions.startswith("caught") and not native
    return shared, (
        # Without it, emcc leaves out the C++ runtime.
        "-sDEFAULT_TO_CXX",
        "-sALLOW_MEMORY_GROWTH",
        # Upstream's sizes. Its kernels overrun the default stack of 64 KB, with no error.
        "-sSTACK_SIZE=5242880",
        *shared,
        *(("-sDEFAULT_PTHREAD_STACK_SIZE=131072",) if threads else ()),
        *(("-sDISABLE_EXCEPTION_CATCHING=0",) if through_javascript else ()),
    )
