"""Run a build on the oldest processor that it claims."""

from dataclasses import replace
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import NOT_EMULATED, PROCESSOR, Check, why_no_builtin_models
from ortbuild.verify.emulation import emulate_own_architecture, why_not_started
from ortbuild.verify.known_answers import check_known_answers
from ortbuild.verify.options import Emulator, RunOptions
from ortbuild.verify.qemu import NEWEST, oldest_model
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LibraryError


def check_processor(record: Record, library: Path, options: RunOptions, scratch: Path) -> Check:
    """Under `qemu-user`, on the oldest processor that it claims, a Linux build gives the known answers. For
    aarch64 that is a Cortex-A72 or a Neoverse N1, and there is none for AVX-512 or Armv8.3.

    `options` has an emulator only for a build of another platform or architecture.
    """
    model = oldest_model(record) if record.platform == "linux" else None
    if not model or model.option == NEWEST:
        return _unverified("no emulator has the oldest processor that it claims")
    emulator = options.emulator or emulate_own_architecture(record, model, options, scratch)
    if isinstance(emulator, str):
        return _unverified(emulator)
    if not (fault := _run(record, library, options, emulator)):
        if skip := why_no_builtin_models(record.features):
            return _unverified(f"it loads on {model.description} under qemu, but {skip.detail}")
        return Check(PROCESSOR, "passed", f"on {model.description} under qemu it gives the known answers")
    # qemu may lack an extension, and the host's own C library may need a newer processor.
    if cause := why_not_started(emulator):
        return _unverified(cause)
    if _run(record, library, options, replace(emulator, command=(*emulator.command, "-cpu", NEWEST))):
        return _unverified(f"it also fails on qemu's newest processor: {fault}")
    detail = f"it runs on qemu's newest processor, but on {model.description} {fault}"
    if PROCESSOR in record.audit.skip:
        return Check(PROCESSOR, "unverified", f"skipped, though {detail}")
    return Check(PROCESSOR, "failed", detail)


def _run(record: Record, library: Path, options: RunOptions, emulator: Emulator) -> str | None:
    """What went wrong, if anything."""
    with Runner(library, replace(options, ep="cpu", emulator=emulator), record.api_version) as runner:
        try:
            runner.load()
            if not why_no_builtin_models(record.features):
                answers = check_known_answers(runner, has_exceptions=False)
                if answers.status != "passed":
                    return answers.detail
            runner.unload()
        except LibraryError as error:
            return str(error)
    return None


def _unverified(detail: str) -> Check:
    return Check(PROCESSOR, "unverified", detail, reason=NOT_EMULATED)
