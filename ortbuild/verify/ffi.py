"""Foreign function calls into a library: in this process, or in a probe program under an emulator.

Only the child process uses this. It imports nothing outside the standard library: numpy would load a C++
runtime, and so hide that a library fails to link one.
"""

import ctypes
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import CFUNCTYPE, c_void_p
from pathlib import Path
from typing import NoReturn, Protocol

from ortbuild.verify.values import Refused

_Worker = CFUNCTYPE(None, c_void_p)
# As an application would: search the library's folder first, and then PATH.
_ALTERED_SEARCH_PATH = 0x8
# The requests of foreign/probe.c.
_OPEN, _SYMBOL, _CALL, _PUT, _WRITE, _READ, _TEXT, _FREE, _THREADS = range(9)


class Ffi(Protocol):
    """Addresses and the arguments of calls are plain numbers."""

    word: str
    """The `struct` code of a pointer."""
    wide_paths: bool

    def open(self, path: Path) -> None: ...
    def symbol(self, name: str) -> int: ...
    def call(self, function: int, *arguments: int) -> int: ...
    def put(self, data: bytes) -> int: ...
    def write(self, address: int, data: bytes) -> None: ...
    def read(self, address: int, size: int) -> bytes: ...
    def text(self, address: int) -> bytes: ...
    def free(self, address: int) -> None: ...
    def thread_hooks(self) -> tuple[int, int]:
        """The addresses of the callbacks to create and to join a thread."""

    def threads(self) -> tuple[int, int]:
        """How many those have started, and how many still run."""

    def close(self) -> None: ...


class CtypesFfi:
    word = "Q" if ctypes.sizeof(c_void_p) == 8 else "I"
    wide_paths = sys.platform == "win32"

    def __init__(self) -> None:
        self._buffers: dict[int, object] = {}
        self._threads: list[threading.Thread] = []
        # Members, since the library calls them for as long as its environment lives.
        self._on_create = CFUNCTYPE(c_void_p, c_void_p, _Worker, c_void_p)(self._create_thread)
        self._on_join = CFUNCTYPE(None, c_void_p)(lambda handle: self._threads[handle - 1].join())

    def open(self, path: Path) -> None:
        try:
            self._library = ctypes.CDLL(str(path), winmode=_ALTERED_SEARCH_PATH)
        except OSError as error:
            raise Refused(f"dlopen: {error}") from error

    def symbol(self, name: str) -> int:
        return hasattr(self._library, name) and (ctypes.cast(self._library[name], c_void_p).value or 0)

    def call(self, function: int, *arguments: int) -> int:
        # On 32-bit Windows the C API is stdcall.
        prototype = getattr(ctypes, "WINFUNCTYPE", CFUNCTYPE)(c_void_p, *[c_void_p] * len(arguments))
        return prototype(function)(*arguments) or 0

    def put(self, data: bytes) -> int:
        buffer = ctypes.create_string_buffer(data)
        self._buffers[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)

    def text(self, address: int) -> bytes:
        return ctypes.string_at(address)

    def free(self, address: int) -> None:
        del self._buffers[address]

    def thread_hooks(self) -> tuple[int, int]:
        create, join = (ctypes.cast(hook, c_void_p).value or 0 for hook in (self._on_create, self._on_join))
        return create, join

    def threads(self) -> tuple[int, int]:
        return len(self._threads), sum(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        """The library is unloaded when this process exits."""

    def _create_thread(self, _options: int, work: Callable[[int], None], argument: int) -> int:
        self._threads.append(threading.Thread(target=work, args=(argument,), daemon=True))
        self._threads[-1].start()
        return len(self._threads)


class ProbeFfi:
    """This process ends as the probe does, so that a crash looks the same to its parent."""

    word = "Q"

    def __init__(self, command: Sequence[str], *, wide_paths: bool) -> None:
        self.wide_paths = wide_paths
        self._probe = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._probe.stdin and self._probe.stdout
        self._requests, self._replies = self._probe.stdin, self._probe.stdout

    def open(self, path: Path) -> None:
        name = f"Z:{path}".replace("/", "\\") if self.wide_paths else path
        loaded, error = self._request(_OPEN, 0, path_bytes(name, wide=self.wide_paths))
        if not loaded:
            raise Refused(f"dlopen: {error.decode(errors='replace')}")

    def symbol(self, name: str) -> int:
        return self._request(_SYMBOL, 0, name.encode())[0]

    def call(self, function: int, *arguments: int) -> int:
        return self._request(_CALL, function, struct.pack(f"<{len(arguments)}Q", *arguments))[0]

    def put(self, data: bytes) -> int:
        return self._request(_PUT, 0, data)[0]

    def write(self, address: int, data: bytes) -> None:
        self._request(_WRITE, address, data)

    def read(self, address: int, size: int) -> bytes:
        return self._request(_READ, address, struct.pack("<Q", size))[1]

    def text(self, address: int) -> bytes:
        return self._request(_TEXT, address)[1]

    def free(self, address: int) -> None:
        self._request(_FREE, address)

    def thread_hooks(self) -> tuple[int, int]:
        return struct.unpack("<2Q16x", self._request(_THREADS)[1])

    def threads(self) -> tuple[int, int]:
        return struct.unpack("<16x2Q", self._request(_THREADS)[1])

    def close(self) -> None:
        self._requests.close()
        if self._probe.wait():
            self._exit_like_probe()

    def _request(self, request: int, address: int = 0, data: bytes = b"") -> tuple[int, bytes]:
        with suppress(BrokenPipeError):
            self._requests.write(struct.pack("<3Q", request, address, len(data)) + data)
            self._requests.flush()
        value, size = struct.unpack("<2Q", self._read_exactly(16))
        return value, self._read_exactly(size)

    def _read_exactly(self, size: int) -> bytes:
        data = self._replies.read(size)
        return data if len(data) == size else self._exit_like_probe()

    def _exit_like_probe(self) -> NoReturn:
        status = self._probe.wait()
        if status < 0:
            os.kill(os.getpid(), -status)
        os._exit(abs(status))


def path_bytes(path: Path | str, *, wide: bool) -> bytes:
    return f"{path}\0".encode("utf-16-le", "surrogatepass") if wide else os.fsencode(path) + b"\0"
