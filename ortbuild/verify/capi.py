"""ONNX Runtime's C API, over an `Ffi`. It runs in the child process, so it uses only the standard library."""

import math
import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from ortbuild.verify.ffi import Ffi, path_bytes
from ortbuild.verify.values import (
    DEVICE_KINDS,
    STRING,
    Kind,
    Loaded,
    NotRegistered,
    PluginDevice,
    Port,
    ProviderRequest,
    Refused,
    Session,
    Tensor,
    UnsupportedValue,
    Value,
)

SLOTS = {
    "GetErrorMessage": 2,
    "CreateSession": 7,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetOptimizedModelFilePath": 11,
    "EnableProfiling": 14,
    "DisableMemPattern": 17,
    "SetSessionGraphOptimizationLevel": 23,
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
    "CreateMemoryInfo": 68,
    "AllocatorFree": 76,
    "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80,
    "GetValueCount": 81,
    "CreateValue": 82,
    "ReleaseEnv": 92,
    "ReleaseStatus": 93,
    "ReleaseMemoryInfo": 94,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTypeInfo": 98,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "SessionEndProfiling": 110,
    "CreateEnvWithGlobalThreadPools": 119,
    "DisablePerSessionThreads": 120,
    "CreateThreadingOptions": 121,
    "ReleaseThreadingOptions": 122,
    "GetAvailableProviders": 125,
    "AddSessionConfigEntry": 130,
    "RunWithBinding": 133,
    "CreateIoBinding": 134,
    "ReleaseIoBinding": 135,
    "BindInput": 136,
    "BindOutputToDevice": 138,
    "SetGlobalIntraOpNumThreads": 147,
    "SetGlobalInterOpNumThreads": 148,
    "SessionOptionsAppendExecutionProvider_ROCM": 153,
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": 170,
    "CreateTensorRTProviderOptions": 171,
    "UpdateTensorRTProviderOptions": 172,
    "ReleaseTensorRTProviderOptions": 174,
    "HasValue": 192,
    "SetGlobalCustomCreateThreadFn": 199,
    "SetGlobalCustomJoinThreadFn": 201,
    "SynchronizeBoundInputs": 202,
    "SynchronizeBoundOutputs": 203,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
    "ReleaseCUDAProviderOptions": 208,
    "SessionOptionsAppendExecutionProvider": 216,
    "SessionOptionsAppendExecutionProvider_Dnnl": 239,
    "CreateDnnlProviderOptions": 240,
    "UpdateDnnlProviderOptions": 241,
    "ReleaseDnnlProviderOptions": 243,
    "CreateROCMProviderOptions": 255,
    "UpdateROCMProviderOptions": 256,
    "ReleaseROCMProviderOptions": 258,
}
"""Positions in `struct OrtApi`, which only ever grows at its end."""

PLUGIN_SLOTS = {
    "RegisterExecutionProviderLibrary": 301,
    "GetEpDevices": 303,
    "SessionOptionsAppendExecutionProvider_V2": 304,
    "HardwareDevice_Type": 307,
    "HardwareDevice_Vendor": 309,
    "EpDevice_EpName": 312,
    "EpDevice_Device": 316,
}
_PLUGIN_API = 22

OLDEST_API = 10
"""The first version that has those slots up to 201. Only a provider needs the later ones."""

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
_TO_ONNX = {24: 25, 25: 26, 26: 24}
"""The C API has uint2, int2 and float8e8m0 in another order than ONNX. Its other numbers are ONNX's."""
_FROM_ONNX = {number: own for own, number in _TO_ONNX.items()}
_KINDS: tuple[Kind, ...] = get_args(Kind)
_LOG_ERRORS = 3
_APPEND = "OrtSessionOptionsAppendExecutionProvider_"
_OPTION_STRUCTS = {
    f"{_APPEND}CUDA": ("CUDAProviderOptions", "CUDA_V2"),
    f"{_APPEND}Tensorrt": ("TensorRTProviderOptions", "TensorRT_V2"),
    f"{_APPEND}ROCM": ("ROCMProviderOptions", "ROCM"),
    f"{_APPEND}Dnnl": ("DnnlProviderOptions", "Dnnl"),
}
"""The general function does not know these providers. Each takes options in a struct, by its own function."""
_Argument = int | bytes
"""Bytes are passed as the address of a copy."""


def _c_string(text: str) -> bytes:
    return text.encode(errors="surrogateescape") + b"\0"


class Library:
    """One loaded library with its environment. The public methods are the requests of a `Runner`."""

    def __init__(self, ffi: Ffi) -> None:
        self._ffi = ffi
        self._functions: dict[str, int] = {}
        self._sessions: set[int] = set()
        self._word_size = struct.calcsize(ffi.word)

    def load(self, path: Path, api_version: int, threads: int, preload: Sequence[Path]) -> Loaded:
        ffi = self._ffi
        for each in (*preload, path):
            ffi.open(each)
        if not (entry := ffi.symbol("OrtGetApiBase")):
            raise Refused(f"dlopen: {path}: undefined symbol: OrtGetApiBase")
        if not (base := ffi.call(entry)):
            raise Refused("OrtGetApiBase() returned null")
        get_api, get_version = self._read_words(base, 2)
        version = self._read_string(ffi.call(get_version))
        if not (table := ffi.call(get_api, api_version)):
            raise Refused(f"GetApi({api_version}) returned null from version {version}")
        self._table, self._get_api = table, get_api

        on_create, on_join = ffi.thread_hooks()
        with self._handle("ThreadingOptions", "CreateThreadingOptions") as options:
            self._call("SetGlobalIntraOpNumThreads", options, threads)
            self._call("SetGlobalInterOpNumThreads", options, 1)
            self._call("SetGlobalCustomCreateThreadFn", options, on_create)
            self._call("SetGlobalCustomJoinThreadFn", options, on_join)
            self._env = self._get("CreateEnvWithGlobalThreadPools", _LOG_ERRORS, b"ortbuild\0", options)
        self._allocator = self._get("GetAllocatorWithDefaultOptions")
        with self._allocate(2) as out:
            self._call("GetAvailableProviders", out, out + self._word_size)
            providers = tuple(map(self._read_string, self._read_words(*self._read_words(out, 2))))
        return Loaded(version, providers, ffi.threads()[0])

    def register(self, plugin: Path) -> list[PluginDevice]:
        """Returns the devices of all providers."""
        if not self._ffi.call(self._get_api, _PLUGIN_API):
            raise NotRegistered(f"this runtime is older than 1.{_PLUGIN_API}, so it takes no plugins")
        try:
            self._call("RegisterExecutionProviderLibrary", self._env, b"ortbuild\0", self._path(plugin))
        except Refused as error:
            raise NotRegistered(*error.args) from None
        with self._allocate(2) as out:
            self._call("GetEpDevices", self._env, out, out + self._word_size)
            return list(map(self._device, self._read_words(*self._read_words(out, 2))))

    def unload(self) -> int:
        for handle in list(self._sessions):
            self.release(handle)
        self._release("Env", self._env)
        return self._ffi.threads()[1]

    def open(
        self,
        model: bytes | Path,
        optimized: Path | None,
        provider: ProviderRequest | None,
        profile: Path | None,
        level: int,
        settings: Mapping[str, str],
    ) -> Session:
        with self._handle("SessionOptions", "CreateSessionOptions") as options:
            self._call("DisablePerSessionThreads", options)
            self._call("SetSessionGraphOptimizationLevel", options, level)
            for key, value in settings.items():
                self._call("AddSessionConfigEntry", options, _c_string(key), _c_string(value))
            if optimized:
                self._call("SetOptimizedModelFilePath", options, self._path(optimized))
            if profile:
                self._call("EnableProfiling", options, self._path(profile))
            if provider:
                try:
                    self._append(options, provider)
                except Refused as error:
                    raise NotRegistered(*error.args) from None
            if isinstance(model, bytes):
                session = self._get("CreateSessionFromArray", self._env, model, len(model), options)
            else:
                session = self._get("CreateSession", self._env, self._path(model), options)
        self._sessions.add(session)
        return Session(session, self._ports(session, "Input"), self._ports(session, "Output"))

    def end_profile(self, handle: int) -> None:
        self._call(
            "AllocatorFree", self._allocator, self._get("SessionEndProfiling", handle, self._allocator)
        )

    def release(self, handle: int) -> None:
        self._sessions.remove(handle)
        self._release("Session", handle)

    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]:
        with self._prepare_run(session, feeds) as infer, infer() as outputs:
            return [self._read(output) for output in outputs]

    def time(self, session: Session, feeds: Mapping[str, Value], cpu: bool) -> float:
        clock = time.process_time if cpu else time.perf_counter
        with self._prepare_run(session, feeds) as infer:
            started = clock()
            with infer():
                return clock() - started

    def time_bound(self, session: Session, feeds: Mapping[str, Value], memory: str) -> float:
        """Binding an input copies it to the device that uses it. That is not timed."""
        with (
            ExitStack() as stack,
            self._handle("IoBinding", "CreateIoBinding", session.handle) as binding,
            self._handle(
                "MemoryInfo", "CreateMemoryInfo", stack.enter_context(self._copy(_c_string(memory))), 0, 0, 0
            ) as device,
        ):
            for name, value in feeds.items():
                if value is not None:
                    self._call("BindInput", binding, _c_string(name), self._write(value, stack))
            for port in session.outputs:
                self._call("BindOutputToDevice", binding, _c_string(port.name), device)
            self._call("SynchronizeBoundInputs", binding)
            started = time.perf_counter()
            self._call("RunWithBinding", session.handle, 0, binding)
            self._call("SynchronizeBoundOutputs", binding)
            return time.perf_counter() - started

    def _device(self, handle: int) -> PluginDevice:
        def ask(name: str, about: int) -> int:
            return self._ffi.call(self._function(name), about)

        hardware = ask("EpDevice_Device", handle)
        # It returns an enum, so the rest of the register is undefined.
        kind = dict(enumerate(DEVICE_KINDS)).get(ask("HardwareDevice_Type", hardware) & 0xFFFFFFFF, "device")
        provider, vendor = ask("EpDevice_EpName", handle), ask("HardwareDevice_Vendor", hardware)
        return PluginDevice(handle, self._read_string(provider), kind, self._read_string(vendor))

    def _append(self, options: int, provider: ProviderRequest) -> None:
        append, flags, given = provider.append, provider.flags, provider.options
        with ExitStack() as stack:
            texts = (
                self._string_array([t.encode() for t in each], stack) for each in (given, given.values())
            )
            pairs = (*texts, len(given))
            if isinstance(append, PluginDevice):
                devices = (self._env, self._pack([append.handle]), 1)
                return self._call("SessionOptionsAppendExecutionProvider_V2", options, *devices, *pairs)
            if given and append in _OPTION_STRUCTS:
                kind, suffix = _OPTION_STRUCTS[append]
                with self._handle(kind, f"Create{kind}") as filled:
                    self._call(f"Update{kind}", filled, *pairs)
                    return self._call(f"SessionOptionsAppendExecutionProvider_{suffix}", options, filled)
            if given or not (function := append.startswith(_APPEND) and self._ffi.symbol(append)):
                if flags:
                    raise Refused(f"the library does not export {append}, which takes the flags {flags:#x}")
                name = _c_string(append.removeprefix(_APPEND))
                return self._call("SessionOptionsAppendExecutionProvider", options, name, *pairs)
        if append.endswith("_DML"):
            self._call("DisableMemPattern", options)  # DirectML refuses a session with it.
        # The number is a device, flags, or whether to use an arena.
        return self._check(append, self._ffi.call(function, options, flags))

    def _path(self, path: Path) -> bytes:
        return path_bytes(path, wide=self._ffi.wide_paths)

    def _read_string(self, address: int, errors: str = "replace") -> str:
        return self._ffi.text(address).decode(errors=errors) if address else ""

    def _pack(self, words: Sequence[int]) -> bytes:
        return struct.pack(f"<{len(words)}{self._ffi.word}", *words)

    def _read_words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}{self._ffi.word}", self._ffi.read(address, count * self._word_size))

    @contextmanager
    def _copy(self, data: bytes) -> Iterator[int]:
        address = self._ffi.put(data)
        try:
            yield address
        finally:
            self._ffi.free(address)

    def _allocate(self, words: int) -> AbstractContextManager[int]:
        """Zeroed memory for results, so that one which is narrower than a pointer is read correctly."""
        return self._copy(bytes(words * self._word_size))

    def _string_array(self, texts: Sequence[bytes], stack: ExitStack) -> int:
        addresses = [stack.enter_context(self._copy(text + b"\0")) for text in texts]
        return stack.enter_context(self._copy(self._pack(addresses)))

    def _function(self, name: str) -> int:
        if name not in self._functions:
            slot = (SLOTS | PLUGIN_SLOTS)[name]
            (self._functions[name],) = self._read_words(self._table + slot * self._word_size, 1)
        return self._functions[name]

    def _release(self, kind: str, handle: int) -> None:
        self._ffi.call(self._function(f"Release{kind}"), handle)

    def _call(self, name: str, *arguments: _Argument) -> None:
        with ExitStack() as stack:
            words = [stack.enter_context(self._copy(a)) if isinstance(a, bytes) else a for a in arguments]
            self._check(name, self._ffi.call(self._function(name), *words))

    def _check(self, name: str, status: int) -> None:
        if status:
            message = self._read_string(self._ffi.call(self._function("GetErrorMessage"), status))
            self._release("Status", status)
            raise Refused(f"{name}: {' '.join(message.split())}")

    def _get(self, name: str, *arguments: _Argument) -> int:
        """Call a function whose last parameter receives its result."""
        with self._allocate(1) as out:
            self._call(name, *arguments, out)
            return self._read_words(out, 1)[0]

    @contextmanager
    def _handle(self, kind: str, name: str, *arguments: _Argument) -> Iterator[int]:
        handle = self._get(name, *arguments)
        try:
            yield handle
        finally:
            self._release(kind, handle)

    def _ports(self, session: int, side: str) -> tuple[Port, ...]:
        count = self._get(f"SessionGet{side}Count", session)
        return tuple(self._port(session, side, index) for index in range(count))

    def _port(self, session: int, side: str, index: int) -> Port:
        text = self._get(f"SessionGet{side}Name", session, index, self._allocator)
        name = self._read_string(text, "surrogateescape")
        self._call("AllocatorFree", self._allocator, text)
        with self._handle("TypeInfo", f"SessionGet{side}TypeInfo", session, index) as type_info:
            kind = _KINDS[self._get("GetOnnxTypeFromTypeInfo", type_info)]
            if kind != "tensor":
                return Port(name, kind)
            info = self._get("CastTypeInfoToTensorInfo", type_info)
            element_type, sizes = self._type_and_shape(info)
            with self._allocate(len(sizes)) as out:
                self._call("GetSymbolicDimensions", info, out, len(sizes))
                symbols = self._read_words(out, len(sizes))
            shape = tuple(
                size if size >= 0 else self._read_string(symbol)
                for size, symbol in zip(sizes, symbols, strict=True)
            )
            return Port(name, kind, element_type, shape)

    def _type_and_shape(self, info: int) -> tuple[int, tuple[int, ...]]:
        rank = self._get("GetDimensionsCount", info)
        with self._copy(bytes(8 * rank)) as out:
            self._call("GetDimensions", info, out, rank)
            sizes = struct.unpack(f"<{rank}q", self._ffi.read(out, 8 * rank))
        element_type = self._get("GetTensorElementType", info)
        return _TO_ONNX.get(element_type, element_type), sizes

    @contextmanager
    def _prepare_run(
        self, session: Session, feeds: Mapping[str, Value]
    ) -> Iterator[Callable[[], AbstractContextManager[tuple[int, ...]]]]:
        """Copy the inputs in once. Yields a context manager that runs the session and owns the outputs."""
        # An empty optional is given by leaving the input out.
        inputs = {name: value for name, value in feeds.items() if value is not None}
        count = len(session.outputs)
        with ExitStack() as stack:
            names, output_names = (
                self._string_array([text.encode(errors="surrogateescape") for text in texts], stack)
                for texts in (inputs, [port.name for port in session.outputs])
            )
            values = self._pack([self._write(value, stack) for value in inputs.values()])

            @contextmanager
            def infer() -> Iterator[tuple[int, ...]]:
                with self._allocate(count) as out:
                    self._call("Run", session.handle, 0, names, values, len(inputs), output_names, count, out)
                    outputs = self._read_words(out, count)
                try:
                    yield outputs
                finally:
                    for output in outputs:
                        self._release("Value", output)

            yield infer

    def _write(self, value: Value, stack: ExitStack) -> int:
        if not isinstance(value, Tensor):
            if not value:
                raise UnsupportedValue("the C API cannot make an empty sequence")
            items = self._pack([self._write(item, stack) for item in value])
            sequence = (items, len(value), _KINDS.index("sequence"))
            return stack.enter_context(self._handle("Value", "CreateValue", *sequence))
        rank = len(value.shape)
        element_type = _FROM_ONNX.get(value.element_type, value.element_type)
        layout = (struct.pack(f"<{rank}q", *value.shape), rank, element_type)
        handle = stack.enter_context(
            self._handle("Value", "CreateTensorAsOrtValue", self._allocator, *layout)
        )
        if isinstance(value.data, tuple):
            self._call("FillStringTensor", handle, self._string_array(value.data, stack), len(value.data))
        elif value.data:
            self._ffi.write(self._get("GetTensorMutableData", handle), value.data)
        return handle

    def _read(self, handle: int) -> Value:
        if not handle or not self._get("HasValue", handle):
            return None
        kind = _KINDS[self._get("GetValueType", handle)]
        if kind == "tensor":
            return self._read_tensor(handle)
        if kind not in ("sequence", "map"):
            raise UnsupportedValue(f"an output of the kind {kind!r} cannot be read")
        items = []
        for index in range(self._get("GetValueCount", handle)):
            with self._handle("Value", "GetValue", handle, index, self._allocator) as item:
                items.append(self._read(item))
        return items

    def _read_tensor(self, handle: int) -> Tensor:
        with self._handle("TensorTypeAndShapeInfo", "GetTensorTypeAndShape", handle) as info:
            element_type, shape = self._type_and_shape(info)
        count = math.prod(shape)
        if element_type == STRING:
            length = self._get("GetStringTensorDataLength", handle)
            with self._copy(bytes(length)) as text, self._allocate(count) as starts:
                self._call("GetStringTensorContent", handle, text, length, starts, count)
                joined, bounds = self._ffi.read(text, length), [*self._read_words(starts, count), length]
            return Tensor(STRING, shape, tuple(joined[bounds[i] : bounds[i + 1]] for i in range(count)))
        if element_type not in _ELEMENT_BITS:
            raise UnsupportedValue(f"an output has the unknown element type {element_type}")
        size = (count * _ELEMENT_BITS[element_type] + 7) // 8
        data = self._ffi.read(self._get("GetTensorMutableData", handle), size) if size else b""
        return Tensor(element_type, shape, data)
