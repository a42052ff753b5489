"""What passes between ortbuild and the child process or engine that runs a build."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self, TypeAlias, runtime_checkable

STRING = 8
"""ONNX's number for string elements. Every element type here has ONNX's number."""


@dataclass(frozen=True)
class Tensor:
    element_type: int
    shape: tuple[int, ...]
    data: bytes | tuple[bytes, ...]
    """The elements, packed as in ONNX's `raw_data`, or the strings."""


Value: TypeAlias = "Tensor | list[Value] | None"
"""A list is a sequence, or a map's keys and values. None is an empty optional."""

Kind = Literal["unknown", "tensor", "sequence", "map", "opaque", "sparse tensor", "optional"]
"""In the order of the C API's `ONNXType`."""

Level = Literal["disabled", "basic", "extended", "all"]
LEVELS: dict[Level, int] = {"disabled": 0, "basic": 1, "extended": 2, "all": 99}
"""The graph optimization levels, with their numbers in the C API."""


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    kind: Kind
    element_type: int = 0
    shape: tuple[int | str, ...] = ()
    """A free dimension is its name, which may be empty."""


@dataclass(frozen=True)
class Session:
    handle: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class Loaded:
    version: str
    providers: tuple[str, ...]
    threads: int
    """How many workers the library started through the host's callback."""


DEVICE_KINDS = ("cpu", "gpu", "npu")
"""In the order of the C API's `OrtHardwareDeviceType`."""


@dataclass(frozen=True)
class PluginDevice:
    handle: int
    provider: str
    kind: str
    vendor: str


@dataclass(frozen=True)
class ProviderRequest:
    """How to add a provider to a session."""

    append: str | PluginDevice
    """An exported function, or a name for the general one."""
    flags: int
    options: Mapping[str, str]


@dataclass(frozen=True)
class Tolerance:
    """A float matches within `atol + rtol * abs(expected)`. Other types must be equal."""

    rtol: float = 1e-3
    atol: float = 1e-5
    peak: float = 0.0
    """The share of the tensor's largest value that is allowed on top."""


# GPUs and NPUs multiply in fewer bits by default, so a sum's error goes with its terms, not with its size.
COARSE = Tolerance(peak=5e-3)


@dataclass(frozen=True)
class Placement:
    """Where the nodes of one run ran."""

    operators: Mapping[str, Counter[str]]
    """The count of each operator, by provider."""
    copies: int
    """How many nodes the runtime inserted to copy between devices. They are not in `operators`."""
    milliseconds: Mapping[str, float]
    """By operator, the sum of its nodes' times in their fastest runs."""

    @property
    def nodes(self) -> Counter[str]:
        return Counter({provider: each.total() for provider, each in self.operators.items()})


class ModelRunner(Protocol):
    """A build that runs models, native or WebAssembly. Leaving the block stops it until the next call."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    def load(self) -> object: ...
    def open(self, model: bytes | Path) -> AbstractContextManager[Session]: ...
    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]: ...
    def time(self, session: Session, feeds: Mapping[str, Value], *, cpu: bool = False) -> float: ...


@runtime_checkable
class ProfilingRunner(ModelRunner, Protocol):
    """A runner that opens its sessions on a provider, and can report where their nodes ran."""

    provider: str

    def open(
        self, model: bytes | Path, *, profile: bool = False, level: Level = "all"
    ) -> AbstractContextManager[Session]: ...
    def placement(self, session: Session) -> Placement: ...


class LibraryError(Exception):
    """A call into the library failed."""


class Refused(LibraryError):
    """The library returned an error, and can still be used."""


class NotRegistered(Refused):
    """The library would not add a provider to a session's options."""


class Crashed(LibraryError):
    """The library crashed its process, or exceeded the time limit."""


class UnsupportedValue(Exception):
    """A value that cannot pass through the C API, which is no fault of the library."""
