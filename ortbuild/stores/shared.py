"""A store as a cache between machines. Whatever goes wrong with it is a miss."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import TypeVar

from ortbuild.stores.store import Store
from ortbuild.util import background
from ortbuild.util.errors import OrtbuildError
from ortbuild.util.reporter import Reporter

LARGEST = 1_000_000_000
_LAYOUT = "1"
_FAILURES_IN_A_ROW = 3
# A store's own limits are on silence, and would never stop a server that drips.
_SECONDS = 55.0
_CHECK_BYTES = 32
_Result = TypeVar("_Result")


class SharedCache:
    """Any thread may use it. An entry ends in a hash of its name and content."""

    def __init__(self, store: Store, reporter: Reporter, *, writes: bool) -> None:
        self.writes = writes
        self._store, self._reporter = store, reporter
        self._tags: dict[str, str] = {}
        self._failures = {"read": 0, "write": 0}

    def get(self, name: str) -> bytes | None:
        stored = self._try("read", lambda: self._store.get(f"{_LAYOUT}/{name}", LARGEST + _CHECK_BYTES))
        if not stored:
            return None
        self._tags[name] = stored.tag
        data = stored.data[:-_CHECK_BYTES]
        if stored.data[-_CHECK_BYTES:] == _check(name, data):
            return data
        self._reporter.note(f"Ignoring {name} in the shared cache, which is damaged")
        return None

    def lacks(self, name: str) -> bool:
        """Whether it is worth a `put`."""
        return self.writes and self._try("read", lambda: self._store.has(f"{_LAYOUT}/{name}")) is False

    def put(self, name: str, data: bytes) -> None:
        """It replaces only what `get` has seen. If another writer came first, theirs is as good."""
        tag = self._tags.pop(name, None) or None
        if self.writes and len(data) <= LARGEST:
            entry = data + _check(name, data)
            self._try("write", lambda: self._store.put(f"{_LAYOUT}/{name}", entry, over=tag, changes=True))

    def _try(self, doing: str, action: Callable[[], _Result]) -> _Result | None:
        if max(self._failures["read"], self._failures[doing]) >= _FAILURES_IN_A_ROW:
            return None
        outcome = background.start(action)
        try:
            result = outcome.result(_SECONDS)
        except (OrtbuildError, OSError) as error:
            self._failures[doing] += 1 if outcome.done() else _FAILURES_IN_A_ROW
            if self._failures[doing] >= _FAILURES_IN_A_ROW:
                reason = str(error) or f"It took over {_SECONDS:.0f} s."
                without = "the shared cache" if doing == "read" else "writing to the shared cache"
                self._reporter.note(f"Going on without {without}. {reason}")
            return None
        self._failures[doing] = 0
        return result


def _check(name: str, data: bytes) -> bytes:
    digest = hashlib.sha256(f"{name}\n".encode())
    digest.update(data)
    return digest.digest()
