"""The plugins of an installed runtime, each in a folder of its own. No failure here is the runtime's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.release.model import Delta, Entry, File
from ortbuild.release.occupant import inspect_folder, installed_record
from ortbuild.release.placing import clean, place, settle
from ortbuild.release.state import holding, refuse_foreign, state_folder
from ortbuild.util.errors import InputError, OrtbuildError, Problem, from_os_error
from ortbuild.util.files import remove, rename, scratch_name
from ortbuild.util.reporter import Reporter


@dataclass(frozen=True)
class AddOn:
    ep: str
    id: str
    variant: str
    version: str
    folder: Path
    library: Path
    changed: bool
    downloaded: int
    """Bytes."""
    delta: bool


def update(
    runtime: Path, fitting: Sequence[Entry], bases: Sequence[str | Path], reporter: Reporter
) -> tuple[tuple[AddOn, ...], list[Problem]]:
    """Install the best for each provider, or else keep one that still fits. Remove all others."""
    usable: list[AddOn] = []
    problems: list[Problem] = []
    for ep, group in groupby(fitting, lambda entry: entry.eps[0]):
        entries, folder, base, fetched = list(group), _root(runtime) / ep, None, None
        with _noting(problems, f"The add-on for {ep} was not installed."):
            if folder.is_symlink():
                raise InputError("folder-in-use", f"{folder} is a link.", "Move it elsewhere.")
            base = inspect_folder(folder).intact_record()
            if not base or base.id != entries[0].id:
                with _working_on(folder, reporter) as work:
                    fetched = place(entries[0], bases, folder, base, work, reporter)
                    settle(folder, work)
        present = entries[0].id if fetched else base and base.id
        usable += [_described(entry, folder, fetched) for entry in entries if entry.id == present]
    # A damaged one goes too, as a library that is cut short crashes its host.
    kept = {each.id for each in usable}
    return tuple(usable), [*problems, *remove_where(runtime, lambda record: record.id not in kept, reporter)]


def remove_where(runtime: Path, is_unwanted: Callable[[Record], bool], reporter: Reporter) -> list[Problem]:
    problems: list[Problem] = []
    for folder in sorted(_root(runtime).glob("[!.]*")):
        record = None if folder.is_symlink() else installed_record(folder)
        if not record or not record.is_plugin or record.eps != (folder.name,) or not is_unwanted(record):
            continue
        with _noting(problems, f"The add-on in {folder} must not be loaded, and could not be removed."):
            with _working_on(folder, reporter) as work:
                remove(work / "new")
                (work / "new").mkdir()
                inspect_folder(folder).preserve(work / "new", reporter)
                rename(folder, scratch_name(work / "old"))
            reporter.note(f"Removed the add-on {record.variant} {record.id[:12]}")
    return problems


def _root(runtime: Path) -> Path:
    return runtime.with_name(f"{runtime.name}.add-ons")


@contextmanager
def _working_on(folder: Path, reporter: Reporter) -> Iterator[Path]:
    refuse_foreign(work := state_folder(folder))
    with holding(work, reporter):
        try:
            yield work
        finally:
            clean(folder, work)


@contextmanager
def _noting(problems: list[Problem], outcome: str) -> Iterator[None]:
    try:
        yield
    except (OrtbuildError, OSError) as error:
        failure = from_os_error(error) if isinstance(error, OSError) else error
        problems += [replace(each, message=f"{outcome} {each.message}") for each in failure.problems]


def _described(entry: Entry, folder: Path, fetched: File | None) -> AddOn:
    fields = (entry.eps[0], entry.id, entry.variant, entry.version, folder, folder / entry.library)
    return AddOn(*fields, fetched is not None, fetched.size if fetched else 0, isinstance(fetched, Delta))
