"""Create a runner for an archive or a bare library."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ortbuild.archive.read import is_archive, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.binary.formats import MAGIC_BYTES, is_binary
from ortbuild.checks.result import Check
from ortbuild.recipe.tables import platform_row
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.units import version_numbers
from ortbuild.verify.consumer import NO_COMPILER, find_compiler, link_static
from ortbuild.verify.emulation import why_not_native
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LibraryError, Loaded, ModelRunner


def shared_library(record: Record, top: Path, compiler: Sequence[str] | None) -> Path | Check:
    """The shared library, linked beside `top` for a static build; or the `load` check that says why not."""
    if not record.is_static:
        return top / record.library
    if not platform_row(record.platform).glibc:
        return Check("load", "unverified", f"only cmake-consumer runs a static library for {record.platform}")
    if compiler is None:
        return Check("load", "unverified", NO_COMPILER)
    shared = top.with_name("liblinked.so")
    return link_static(top / record.library, compiler, shared) or shared


def check_options(record: Record, options: RunOptions, file: Path) -> None:
    """Refuse to run an archive in a way that it was not built for."""
    if record.wasm and options.ep not in record.eps:
        raise InputError(
            "usage", f"{file} has no {options.ep} provider.", f"Pass --ep {' or '.join(record.eps)}."
        )
    if record.wasm and options.ep_options:
        raise InputError(
            "usage", f"{file} is WebAssembly, and gets no provider options.", "Leave out --ep-option."
        )
    if options.runtime and not record.is_plugin:
        raise InputError("usage", f"{file} is a runtime, and no plugin.", "Leave out --runtime.")
    if record.is_plugin and options.ep not in ("cpu", *record.eps):
        raise InputError("usage", f"{file} is the plugin for {record.eps[0]}.", "Leave out --ep.")
    if not record.wasm and (options.browser or options.web_package):
        advice = "Leave out --browser and --web-package, which are for WebAssembly."
        raise InputError("usage", f"{file} is a native build.", advice)
    if options.web_package and not record.glue:
        raise InputError("usage", f"{file} is a static library, not a module.", "Leave out --web-package.")


def is_library(file: Path) -> bool:
    with file.open("rb") as stream:
        return is_binary(stream.read(MAGIC_BYTES))


def is_glue(file: Path) -> bool:
    return file.suffix.lower() == ".mjs"


def plugin_runner(record: Record, top: Path, options: RunOptions, cache: Cache) -> Runner | str:
    """The runtime of `options`, set to register the plugin at `top`. Or why there is none."""
    if not options.runtime:
        return "it is a plugin, and no runtime is given to load it in (--runtime)"
    plain = replace(options, runtime=None, ep="cpu")
    with open_runner(options.runtime, top.with_name("runtime"), plain, cache) as runtime:
        loaded = runtime.load()
    if not isinstance(runtime, Runner) or not isinstance(loaded, Loaded):
        raise InputError("usage", f"{options.runtime} is a WebAssembly build.", "Name a native runtime.")
    if ".".join(map(str, version_numbers(loaded.version))) not in SpecifierSet(record.requires["runtime"]):
        message = f"{options.runtime} is {loaded.version}, and the plugin needs {record.requires['runtime']}."
        raise InputError("usage", message, "Name a runtime in that range.")
    own = replace(options, ep=record.eps[0], plugin=top / record.library, own_rows=record.own_rows)
    return Runner(runtime.library, own)


def open_runner(file: Path, scratch: Path, options: RunOptions, cache: Cache) -> ModelRunner:
    """A loaded runner for a shared library, a module's glue or an archive. `scratch` is a free path."""
    record, top = unpack_archive(file, scratch) if is_archive(file) else (None, scratch)
    runner: ModelRunner | Check | str
    if record and record.is_plugin:
        runner = why_not_native(record) or plugin_runner(record, top, options, cache)
    elif is_glue(file) or (record and record.wasm):
        from ortbuild.verify.web.launch import web_runner  # It imports onnx.

        runner = web_runner(record or file, top, options, cache)
    else:
        compiler = options.compiler or find_compiler()
        library = (why_not_native(record) or shared_library(record, top, compiler)) if record else file
        options = replace(options, own_rows=record.own_rows) if record else options
        runner = Runner(library, options) if isinstance(library, Path) else library
    if not isinstance(runner, Check | str):
        try:
            runner.load()
            return runner
        except LibraryError as error:
            with runner:
                runner = str(error)
    raise InputError(
        "unusable-library",
        f"Cannot run {file}: {runner.detail if isinstance(runner, Check) else runner}.",
        "Name an archive or shared library of ONNX Runtime for this host, or the .mjs file of a module.",
    )
