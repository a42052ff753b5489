"""A store used as a cache between machines. Any failure counts as a miss."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from ortbuild.stores.store import Store
from ortbuild.util import background
from ortbuild.util.errors import OrtbuildError
from ortbuild.util.reporter import Reporter

LARGEST = 1_000_000_000
_LAYOUT = "1"
_MAX_FAILURES = 3
# A store's timeouts measure inactivity, so they would never stop a server that responds very slowly.
_TIMEOUT_SECONDS = 55.0
_CHECKSUM_BYTES = 32
_Result = TypeVar("_Result")


class SharedCache:
    """Thread-safe. Each entry ends in a checksum of its name and content."""

    def __init__(self, store: Store, reporter: Reporter, *, writes: bool) -> None:
        self.writes = writes
        self._store, self._reporter = store, reporter
        self._etags: dict[str, str] = {}
        self._failures = {"read": 0, "write": 0}

    def get(self, name: str) -> bytes | None:
        stored = self._try("read", lambda: self._store.get(f"{_LAYOUT}/{name}", LARGEST + _CHECKSUM_BYTES))
        if not stored:
            return None
        self._etags[name] = stored.etag
        data = stored.data[:-_CHECKSUM_BYTES]
        if stored.data[-_CHECKSUM_BYTES:] == _checksum(name, data):
            return data
        self._reporter.note(f"Ignoring {name} in the shared cache, which is damaged")
        return None

    def lacks(self, name: str) -> bool:
        """Whether the cache is writable and the entry is missing, so that a `put` is worthwhile."""
        return self.writes and self._try("read", lambda: self._store.has(f"{_LAYOUT}/{name}")) is False

    def put(self, name: str, data: bytes) -> None:
        """Overwrite only the version that `get` read. If another writer was first, its entry is kept."""
        etag = self._etags.pop(name, None) or None
        if self.writes and len(data) <= LARGEST:
            entry = data + _checksum(name, data)
            self._try("write", lambda: self._store.put(f"{_LAYOUT}/{name}", entry, etag=etag, mutable=True))

    def _try(self, operation: str, action: Callable[[], _Result]) -> _Result | None:
        if max(self._failures["read"], self._failures[operation]) >= _MAX_FAILURES:
            return None
        future = background.start(action)
        try:
            result = future.result(_TIMEOUT_SECONDS)
        except (OrtbuildError, OSError) as error:
            self._failures[operation] += 1 if future.done() else _MAX_FAILURES
            if self._failures[operation] >= _MAX_FAILURES:
                reason = str(error) or f"It took over {_TIMEOUT_SECONDS:.0f} s."
                disabled = "the shared cache" if operation == "read" else "writing to the shared cache"
                self._reporter.note(f"Going on without {disabled}. {reason}")
            return None
        self._failures[operation] = 0
        return result


def _checksum(name: str, data: bytes) -> bytes:
    digest = hashlib.sha256(f"{name}\n".encode())
    digest.update(data)
    return digest.digest()
