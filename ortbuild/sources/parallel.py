"""Running a job for each source on a few threads."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ortbuild.util.errors import OrtbuildError

Item = TypeVar("Item")


def each_finished(
    job: Callable[[Item], None], items: Sequence[Item], threads: int, tick: Callable[[], None] = lambda: None
) -> Iterator[Item]:
    """Yield each item once its job has succeeded. When all have ended, raise their failures together."""
    waiting = list(reversed(items))
    ended: queue.SimpleQueue[tuple[Item, Exception | None]] = queue.SimpleQueue()

    def work() -> None:
        while True:
            try:
                item = waiting.pop()
            except IndexError:
                return
            try:
                job(item)
                ended.put((item, None))
            except Exception as error:
                ended.put((item, error))

    # An executor joins its threads at exit, so Ctrl-C would wait for every transfer to end.
    for _ in range(min(threads, len(items))):
        threading.Thread(target=work, daemon=True).start()
    failures: list[tuple[int, Exception]] = []
    left = len(items)
    try:
        while left:
            try:
                item, error = ended.get(timeout=0.25)
            except queue.Empty:
                tick()
                continue
            left -= 1
            if error:
                failures.append((items.index(item), error))
            else:
                yield item
    finally:
        waiting.clear()
    if failures:
        raise _together([error for _, error in sorted(failures, key=lambda failure: failure[0])])


def _together(errors: list[Exception]) -> Exception:
    known = [error for error in errors if isinstance(error, OrtbuildError)]
    if len(known) < len(errors):
        return next(error for error in errors if error not in known)
    return type(known[0]).of(dict.fromkeys(problem for error in known for problem in error.problems))
