"""The options for running a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ortbuild.recipe.rows import OwnRows
from ortbuild.toolchains.toolchain import Emscripten, Toolchain

DEFAULT_SECONDS = 60.0
LIBRARY_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1"}
"""For each process that loads a library. Microsoft's newer builds would report every session to Microsoft."""
BROWSERS = ("chromium", "firefox")


@dataclass(frozen=True)
class Emulator:
    name: str
    command: tuple[str, ...]
    """A program's path follows it."""
    environment: Mapping[str, str]
    is_windows: bool = False
    probe: Path | None = None
    """The program that loads a library there."""


@dataclass(frozen=True)
class RunOptions:
    compiler: Sequence[str] | None = None
    """A C compiler. By default, one on PATH."""
    toolchain: Toolchain | None = None
    """The one that `compiler` belongs to, for a build that needs a cross compiler."""
    emulator: Emulator | None = None
    library_path: tuple[Path, ...] = ()
    """Folders with the libraries of a provider's vendor."""
    emscripten: Emscripten | None = None
    """With its Node. By default, any that is installed."""
    browser: str | None = None
    """For WebAssembly, in place of Node."""
    web_package: Path | None = None
    """The npm package onnxruntime-web, whose JavaScript then runs a module."""
    ep: str = "cpu"
    """The provider for the user's models."""
    ep_options: Mapping[str, str] = field(default_factory=dict)
    """Its provider options, over those of its row."""
    runtime: Path | None = None
    """The archive or library that a plugin's archive is loaded in."""
    plugin: Path | None = None
    """The library to register for that provider."""
    device: str | None = None
    """The kind of device that the plugin is to use."""
    own_rows: OwnRows = field(default_factory=dict)
    """Those of the archive's record."""
    bound: bool = False
    """Whether timed runs keep their tensors in that provider's memory."""
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    """Further environment variables and the working folder of the process that loads a native library."""
    threads: int = 2
    seconds: float = DEFAULT_SECONDS
    """The limit for each call of the library."""

    def options_for(self, provider: str) -> dict[str, str]:
        """`ep_options` go to the provider that is named, or with none named, to each."""
        return dict(self.ep_options) if self.ep in (provider, "cpu") else {}
