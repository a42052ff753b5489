"""All checks of one archive, in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.cache import Cache
from ortbuild.errors import InputError
from ortbuild.files import remove
from ortbuild.report import Reporter
from ortbuild.verify.checks import STANDARD, Check, model_check, unverified
from ortbuild.verify.consumer import NO_COMPILER, check_consumer, find_compiler
from ortbuild.verify.contents import check_contents
from ortbuild.verify.known import check_known_answers
from ortbuild.verify.linkage import check_linkage
from ortbuild.verify.loading import check_load, check_providers, check_unload
from ortbuild.verify.opening import loadable, obstacle, open_library
from ortbuild.verify.runner import DEFAULT_SECONDS, Runner
from ortbuild.verify.values import LibraryError, Tolerance

_ORT_FORMAT_ONLY = "a minimal build reads only .ort models"


@dataclass(frozen=True)
class _Subject:
    """An unpacked archive, and how to run it."""

    record: Record
    top: Path
    compiler: Sequence[str] | None
    seconds: float

    @property
    def minimal(self) -> bool:
        return "minimal" in self.record.features

    def runner(self, library: Path) -> Runner:
        return Runner(library, api_version=self.record.api_version, seconds=self.seconds)


def verify_archive(
    archive: Path,
    cache: Cache,
    reporter: Reporter,
    *,
    compiler: Sequence[str] | None = None,
    models: Sequence[Path] = (),
    conformance: bool = False,
    reference: Path | None = None,
    tolerance: Tolerance = Tolerance(),  # noqa: B008
    seconds: float = DEFAULT_SECONDS,
) -> tuple[Check, ...]:
    """Every check that was asked for, whether or not it could run. `seconds` limits each library call."""
    # Models and conformance import `onnx`, which takes longer than all the standard checks.
    if models:
        from ortbuild.verify.models import require_model

        for model in models:
            require_model(model)
    names = [*STANDARD, *dict.fromkeys(map(model_check, models)), *["conformance"] * conformance]
    compiler = compiler or find_compiler()
    with (
        _scratch(cache, read_record(archive), reporter) as scratch,
        _reference(reference, scratch / "reference", compiler, seconds) as theirs,
    ):
        with reporter.step("Verify the archive"):
            subject = _Subject(*unpack_archive(archive, scratch), compiler, seconds)
            checks, library = _standard(subject)
        if isinstance(library, str):
            done = {check.name for check in checks}
            checks += unverified((name for name in names if name not in done), library)
        else:
            with subject.runner(library) as ours:
                checks += [_model(subject, model, ours, theirs, tolerance, reporter) for model in models]
                if conformance and subject.minimal:
                    checks += unverified(["conformance"], _ORT_FORMAT_ONLY)
                elif conformance:
                    from ortbuild.verify.conformance import check_conformance

                    checks.append(check_conformance(subject.record, ours, theirs, cache, reporter, scratch))
    by_name = {check.name: check for check in checks}
    return tuple(by_name[name] for name in names)


def _standard(subject: _Subject) -> tuple[list[Check], Path | str]:
    """The standard checks that could run; and the library if it loads, or else why the rest cannot run."""
    record, top = subject.record, subject.top
    contents = check_contents(record, top)
    if contents.status == "failed":
        return [contents], "the contents are not what the record says"
    if reason := obstacle(record):
        return [contents, *check_linkage(record, top)], reason
    # This one mostly waits for CMake, so it goes on beside the others.
    with ThreadPoolExecutor(1) as pool:
        consumer = pool.submit(_consumer, subject)
        linkage = check_linkage(record, top)
        running, library = _running(subject)
        return [contents, *linkage, *running, consumer.result()], library


def _consumer(subject: _Subject) -> Check:
    if subject.compiler is None:
        return Check("cmake-consumer", "unverified", NO_COMPILER)
    build = subject.top.with_name("consumer")
    return check_consumer(subject.record, subject.top, subject.compiler, build, subject.seconds)


def _running(subject: _Subject) -> tuple[list[Check], Path | str]:
    library = loadable(subject.record, subject.top, subject.compiler)
    if isinstance(library, Check):
        return [library], "the library was not loaded"
    with subject.runner(library) as runner:
        load = check_load(subject.record, runner)
        if load.status == "failed":
            return [load], "the library was not loaded"
        providers = check_providers(subject.record, runner.load().providers)
        unread = Check("known-answers", "unverified", _ORT_FORMAT_ONLY)
        has_exceptions = "no-exceptions" not in subject.record.features
        answers = unread if subject.minimal else check_known_answers(runner, has_exceptions=has_exceptions)
        return [load, providers, answers, check_unload(runner)], library


def _model(
    subject: _Subject,
    model: Path,
    ours: Runner,
    theirs: Runner | None,
    tolerance: Tolerance,
    reporter: Reporter,
) -> Check:
    from ortbuild.verify.models import check_model, is_ort_format

    if subject.minimal and not is_ort_format(model):
        return Check(model_check(model), "unverified", _ORT_FORMAT_ONLY)
    with reporter.step(f"Run {model}"):
        return check_model(model, ours, theirs, tolerance)


@contextmanager
def _scratch(cache: Cache, record: Record, reporter: Reporter) -> Iterator[Path]:
    """In the cache, as the system's temporary folder may forbid running code. The space is on purpose."""
    with cache.locked("work", f"verify-{record.id[:12]}", reporter) as entry:
        remove(entry)
        try:
            yield entry / "another place"
        finally:
            remove(entry)


@contextmanager
def _reference(
    file: Path | None, scratch: Path, compiler: Sequence[str] | None, seconds: float
) -> Iterator[Runner | None]:
    if file is None:
        yield None
        return
    with Runner(open_library(file, scratch, compiler), seconds=seconds) as runner:
        try:
            runner.load()
        except LibraryError as error:
            raise InputError(
                "unusable-library",
                f"Cannot load the reference {file}: {error}.",
                "Name an ONNX Runtime shared library for this host, or an archive of one.",
            ) from error
        yield runner
