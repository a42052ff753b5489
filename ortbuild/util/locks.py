"""Waiting for a lock that another run may hold for minutes."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from ortbuild.util.reporter import Reporter


@contextmanager
def acquired(lock: FileLock, waiting_note: str, reporter: Reporter) -> Iterator[None]:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        reporter.note(waiting_note)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
