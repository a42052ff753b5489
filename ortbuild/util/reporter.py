"""Progress reporting. Stages never print; the command line supplies a reporter that does."""

from collections.abc import Iterator
from contextlib import contextmanager


class Reporter:
    """The interface, and a silent reporter. Any thread may call `progress` and `note`."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A timed piece of work. Steps do not nest."""
        yield

    def progress(self, done: float, total: float, detail: str = "") -> None:
        """How far the current step is, in any unit that is roughly proportional to time."""

    def note(self, message: str) -> None:
        """One line that is worth keeping in a CI log."""


class NotesOnly(Reporter):
    """Passes on notes only, for background work that runs during another step."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def note(self, message: str) -> None:
        self._reporter.note(message)
