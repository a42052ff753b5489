"""ONNX Runtime's C API through ctypes. Only the child process uses this.

It imports nothing outside the standard library: numpy would load a C++ runtime, and so hide that a
library forgot to ask for its own.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, get_args

from ortbuild.verify.values import STRING, Kind, Loaded, Port, Refused, Session, Tensor, Uncarried, Value

SLOTS = {
    "GetErrorMessage": 2,
    "CreateSession": 7,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetOptimizedModelFilePath": 11,
    "SessionGetInputCount": 30,
    "SessionGetOutputCount": 31,
    "SessionGetInputTypeInfo": 33,
    "SessionGetOutputTypeInfo": 34,
    "SessionGetInputName": 36,
    "SessionGetOutputName": 37,
    "CreateTensorAsOrtValue": 48,
    "GetTensorMutableData": 51,
    "FillStringTensor": 52,
    "GetStringTensorDataLength": 53,
    "GetStringTensorContent": 54,
    "CastTypeInfoToTensorInfo": 55,
    "GetOnnxTypeFromTypeInfo": 56,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetSymbolicDimensions": 63,
    "GetTensorTypeAndShape": 65,
    "GetValueType": 67,
    "AllocatorFree": 76,
    "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80,
    "GetValueCount": 81,
    "CreateValue": 82,
    "ReleaseEnv": 92,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTypeInfo": 98,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "CreateEnvWithGlobalThreadPools": 119,
    "DisablePerSessionThreads": 120,
    "CreateThreadingOptions": 121,
    "ReleaseThreadingOptions": 122,
    "GetAvailableProviders": 125,
    "SetGlobalIntraOpNumThreads": 147,
    "SetGlobalInterOpNumThreads": 148,
    "HasValue": 192,
    "SetGlobalCustomCreateThreadFn": 199,
    "SetGlobalCustomJoinThreadFn": 201,
}
"""Positions in `struct OrtApi`, which only ever grows at its end."""

OLDEST_API = 10
"""The first version that has all of those slots."""

_ELEMENT_BITS = {
    element_type: bits
    for bits, element_types in {
        2: (25, 26),
        4: (21, 22, 23),
        8: (2, 3, 9, 17, 18, 19, 20, 24),
        16: (4, 5, 10, 16),
        32: (1, 6, 12),
        64: (7, 11, 13, 14),
        128: (15,),
    }.items()
    for element_type in element_types
}
_KINDS: tuple[Kind, ...] = get_args(Kind)
_LOG_ERRORS = 3
_Worker = CFUNCTYPE(None, c_void_p)


class _ApiBase(ctypes.Structure):
    _fields_ = (("GetApi", CFUNCTYPE(c_void_p, c_uint32)), ("GetVersionString", CFUNCTYPE(c_char_p)))


def _path(path: Path) -> str | bytes:
    return str(path) if sys.platform == "win32" else os.fsencode(path)


def _array(element: Any, items: Sequence[object]) -> Any:
    return (element * len(items))(*items)


class Library:
    """One loaded library with its environment. The public methods are what a `Runner` may ask for."""

    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., int | None]] = {}
        self._threads: list[threading.Thread] = []
        self._sessions: set[int] = set()
        # Members, since the library calls them for as long as the environment lives.
        self._on_create = CFUNCTYPE(c_void_p, c_void_p, _Worker, c_void_p)(self._create_thread)
        self._on_join = CFUNCTYPE(None, c_void_p)(lambda handle: self._threads[handle - 1].join())

    def load(self, path: Path, api_version: int, threads: int) -> Loaded:
        try:
            entry = ctypes.CDLL(str(path)).OrtGetApiBase
        except (OSError, AttributeError) as error:
            raise Refused(f"dlopen: {error}") from error
        entry.restype = POINTER(_ApiBase)
        if not (base := entry()):
            raise Refused("OrtGetApiBase() returned null")
        version = (base.contents.GetVersionString() or b"").decode(errors="replace")
        if not (table := base.contents.GetApi(api_version)):
            raise Refused(f"GetApi({api_version}) returned null from version {version}")
        slots = ctypes.cast(table, POINTER(c_void_p))
        self._functions = {name: CFUNCTYPE(c_void_p)(slots[slot] or 0) for name, slot in SLOTS.items()}

        with self._owned("ThreadingOptions", "CreateThreadingOptions") as options:
            self._call("SetGlobalIntraOpNumThreads", options, threads)
            self._call("SetGlobalInterOpNumThreads", options, 1)
            self._call("SetGlobalCustomCreateThreadFn", options, self._on_create)
            self._call("SetGlobalCustomJoinThreadFn", options, self._on_join)
            self._env = self._get("CreateEnvWithGlobalThreadPools", _LOG_ERRORS, b"ortbuild", options)
        self._allocator = self._get("GetAllocatorWithDefaultOptions")
        names, count = POINTER(c_char_p)(), c_int()
        self._call("GetAvailableProviders", byref(names), byref(count))
        providers = tuple(name.decode(errors="replace") for name in names[: count.value])
        return Loaded(version, providers, len(self._threads))

    def unload(self) -> int:
        for handle in list(self._sessions):
            self.release(handle)
        self._functions["ReleaseEnv"](self._env)
        return sum(thread.is_alive() for thread in self._threads)

    def open(self, model: bytes | Path, optimized: Path | None) -> Session:
        with self._owned("SessionOptions", "CreateSessionOptions") as options:
            self._call("DisablePerSessionThreads", options)
            if optimized:
                self._call("SetOptimizedModelFilePath", options, _path(optimized))
            if isinstance(model, bytes):
                session = self._get("CreateSessionFromArray", self._env, model, c_size_t(len(model)), options)
            else:
                session = self._get("CreateSession", self._env, _path(model), options)
        self._sessions.add(session.value)
        return Session(session.value, self._ports(session, "Input"), self._ports(session, "Output"))

    def release(self, handle: int) -> None:
        self._sessions.remove(handle)
        self._functions["ReleaseSession"](c_void_p(handle))

    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]:
        with self._fed(session, feeds) as infer, infer() as outputs:
            return [self._read(output) for output in outputs]

    def time(self, session: Session, feeds: Mapping[str, Value], cpu: bool) -> float:
        clock = time.process_time if cpu else time.perf_counter
        with self._fed(session, feeds) as infer:
            started = clock()
            with infer():
                return clock() - started

    def _create_thread(self, _options: int, work: Callable[[int], None], argument: int) -> int:
        self._threads.append(threading.Thread(target=work, args=(argument,), daemon=True))
        self._threads[-1].start()
        return len(self._threads)

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            message = ctypes.string_at(self._functions["GetErrorMessage"](c_void_p(status)) or 0)
            self._functions["ReleaseStatus"](c_void_p(status))
            raise Refused(f"{name}: {' '.join(message.decode(errors='replace').split())}")

    def _get(self, name: str, *arguments: object, result: Any = c_void_p) -> Any:
        """Call a function whose last parameter receives its result."""
        out = result()
        self._call(name, *arguments, byref(out))
        return out

    @contextmanager
    def _owned(self, kind: str, name: str, *arguments: object) -> Iterator[c_void_p]:
        handle = self._get(name, *arguments)
        try:
            yield handle
        finally:
            self._functions[f"Release{kind}"](handle)

    def _ports(self, session: c_void_p, side: str) -> tuple[Port, ...]:
        count = self._get(f"SessionGet{side}Count", session, result=c_size_t).value
        return tuple(self._port(session, side, c_size_t(index)) for index in range(count))

    def _port(self, session: c_void_p, side: str, index: c_size_t) -> Port:
        text = self._get(f"SessionGet{side}Name", session, index, self._allocator, result=c_char_p)
        name = text.value.decode(errors="surrogateescape")
        self._call("AllocatorFree", self._allocator, text)
        with self._owned("TypeInfo", f"SessionGet{side}TypeInfo", session, index) as type_info:
            kind = _KINDS[self._get("GetOnnxTypeFromTypeInfo", type_info, result=c_int).value]
            if kind != "tensor":
                return Port(name, kind)
            info = self._get("CastTypeInfoToTensorInfo", type_info)
            element_type, sizes = self._type_and_shape(info)
            symbols = (c_char_p * len(sizes))()
            self._call("GetSymbolicDimensions", info, symbols, c_size_t(len(sizes)))
            shape = tuple(
                size if size >= 0 else (symbols[axis] or b"").decode(errors="replace")
                for axis, size in enumerate(sizes)
            )
            return Port(name, kind, element_type, shape)

    def _type_and_shape(self, info: c_void_p) -> tuple[int, tuple[int, ...]]:
        rank = self._get("GetDimensionsCount", info, result=c_size_t)
        sizes = (c_int64 * rank.value)()
        self._call("GetDimensions", info, sizes, rank)
        return self._get("GetTensorElementType", info, result=c_int).value, tuple(sizes)

    @contextmanager
    def _fed(self, session: Session, feeds: Mapping[str, Value]) -> Iterator[Callable[[], Any]]:
        """Copy the inputs in once. Yield what runs the session, and holds the outputs for a block."""

        def names(texts: Sequence[str]) -> Any:
            return _array(c_char_p, [text.encode(errors="surrogateescape") for text in texts])

        # An empty optional is given by leaving the input out.
        given = {name: value for name, value in feeds.items() if value is not None}
        wanted = names([port.name for port in session.outputs])
        with ExitStack() as held:
            values = _array(c_void_p, [self._write(value, held) for value in given.values()])
            inputs = (names(list(given)), values, c_size_t(len(given)))

            @contextmanager
            def infer() -> Iterator[list[c_void_p]]:
                slots = (c_void_p * len(wanted))()
                self._call(
                    "Run", c_void_p(session.handle), None, *inputs, wanted, c_size_t(len(slots)), slots
                )
                outputs = [c_void_p(slot) for slot in slots]
                try:
                    yield outputs
                finally:
                    for output in outputs:
                        self._functions["ReleaseValue"](output)

            yield infer

    def _write(self, value: Value, held: ExitStack) -> c_void_p:
        if not isinstance(value, Tensor):
            if not value:
                raise Uncarried("the C API cannot make an empty sequence")
            items = _array(c_void_p, [self._write(item, held) for item in value])
            sequence = (items, c_size_t(len(items)), _KINDS.index("sequence"))
            return held.enter_context(self._owned("Value", "CreateValue", *sequence))
        layout = (_array(c_int64, value.shape), c_size_t(len(value.shape)), value.element_type)
        handle = held.enter_context(self._owned("Value", "CreateTensorAsOrtValue", self._allocator, *layout))
        if isinstance(value.data, tuple):
            self._call("FillStringTensor", handle, _array(c_char_p, value.data), c_size_t(len(value.data)))
        elif value.data:
            ctypes.memmove(self._get("GetTensorMutableData", handle), value.data, len(value.data))
        return handle

    def _read(self, handle: c_void_p) -> Value:
        if not handle or not self._get("HasValue", handle, result=c_int).value:
            return None
        kind = _KINDS[self._get("GetValueType", handle, result=c_int).value]
        if kind == "tensor":
            return self._read_tensor(handle)
        if kind not in ("sequence", "map"):
            raise Uncarried(f"an output of the kind {kind!r} cannot be read")
        items = []
        for index in range(self._get("GetValueCount", handle, result=c_size_t).value):
            with self._owned("Value", "GetValue", handle, index, self._allocator) as item:
                items.append(self._read(item))
        return items

    def _read_tensor(self, handle: c_void_p) -> Tensor:
        with self._owned("TensorTypeAndShapeInfo", "GetTensorTypeAndShape", handle) as info:
            element_type, shape = self._type_and_shape(info)
        count = math.prod(shape)
        if element_type == STRING:
            length = self._get("GetStringTensorDataLength", handle, result=c_size_t)
            text, starts = ctypes.create_string_buffer(length.value), (c_size_t * count)()
            self._call("GetStringTensorContent", handle, text, length, starts, c_size_t(count))
            joined, bounds = text.raw, [*starts, length.value]
            return Tensor(STRING, shape, tuple(joined[bounds[i] : bounds[i + 1]] for i in range(count)))
        if element_type not in _ELEMENT_BITS:
            raise Uncarried(f"an output has the unknown element type {element_type}")
        size = (count * _ELEMENT_BITS[element_type] + 7) // 8
        data = ctypes.string_at(self._get("GetTensorMutableData", handle), size) if size else b""
        return Tensor(element_type, shape, data)
