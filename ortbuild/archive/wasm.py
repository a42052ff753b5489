"""What a WebAssembly build needs beside it: the loader and its list of builds, or a consumer's flags."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortbuild.archive.record import Record, WasmRecord
from ortbuild.util.files import hash_file, replacing, write_json

WEB = Path(__file__).with_name("web")
INDEX = "builds.json"


def describe_build(record: Record, top: Path, place: str) -> dict[str, object]:
    """An entry of `INDEX` for the unpacked build at `top`. `place` leads from there to its two files."""

    def file(name: str) -> dict[str, object]:
        path = top / name
        return {"path": place + path.name, "sha256": hash_file(path), "size": path.stat().st_size}

    assert record.glue
    facts = record.model_dump(include={"id", "variant", "version", "eps", "features"})
    return facts | {"glue": file(record.glue), "wasm": file(record.library)}


def write_loader(folder: Path, builds: Sequence[Mapping[str, object]]) -> None:
    """The list goes last, so that it never names what is not there."""
    for script in sorted(WEB.iterdir()):
        with replacing(folder / script.name) as scratch:
            shutil.copyfile(script, scratch)
    write_json(folder / INDEX, {"format": 1, "builds": builds})


def consumer_options(wasm: WasmRecord) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """For compiling and for linking a program with the static library."""
    threads = ("-pthread",) if wasm.threads else ()
    return threads, (
        # Or emcc would leave out the C++ runtime.
        "-sDEFAULT_TO_CXX",
        "-sALLOW_MEMORY_GROWTH",
        # Upstream's sizes. Its kernels overrun the default stack of 64 KB, and nothing would say so.
        "-sSTACK_SIZE=5242880",
        *((*threads, "-sDEFAULT_PTHREAD_STACK_SIZE=131072") if threads else ()),
        *(("-sDISABLE_EXCEPTION_CATCHING=0",) if wasm.exceptions.startswith("caught") else ()),
    )
