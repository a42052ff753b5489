"""Run any ONNX Runtime shared library in a child process, with a time limit on each call."""

from __future__ import annotations

import json
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, cast

from ortbuild.recipe.kernels import COPIES
from ortbuild.recipe.tables import EpRow, ep_rows
from ortbuild.util.errors import InputError
from ortbuild.util.process import clean_environment, kill_tree
from ortbuild.verify.capi import OLDEST_API
from ortbuild.verify.devices import DRIVER_VARIABLES, choose_device, describe_device, has_only_software
from ortbuild.verify.options import LIBRARY_VARIABLES, RunOptions
from ortbuild.verify.values import (
    LEVELS,
    Crashed,
    Level,
    Loaded,
    NotRegistered,
    Placement,
    PluginDevice,
    ProviderRequest,
    Refused,
    Session,
    Value,
)

_LIBRARY_PATH = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
_FIRST_WINDOWS_EXCEPTION = 0xC0000000
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def read_placement(profile: str | bytes) -> Placement:
    try:
        events = json.loads(profile)
    except ValueError as error:
        raise Refused(f"the runtime's profile is not JSON: {profile[:100]!r}") from error
    nodes = {event["name"]: event["args"] for event in events if "provider" in event["args"]}
    computing = [node for node in nodes.values() if node.get("op_name") not in COPIES]
    operators: dict[str, Counter[str]] = {}
    for node in computing:
        operators.setdefault(node["provider"], Counter())[node.get("op_name", "")] += 1
    fastest: dict[str, float] = {}
    for event in (event for event in events if event["name"] in nodes):
        fastest[event["name"]] = min(event["dur"], fastest.get(event["name"], math.inf))
    milliseconds: dict[str, float] = defaultdict(float)
    for name, microseconds in fastest.items():
        milliseconds[nodes[name].get("op_name", "")] += microseconds / 1000
    return Placement(operators, len(nodes) - len(computing), dict(milliseconds))


def describe_exit(status: int) -> str:
    if status >= _FIRST_WINDOWS_EXCEPTION:
        return f"crashed (exception {status:#x})"
    if status < 0:
        return f"crashed ({signal.strsignal(-status) or f'signal {-status}'})"
    return f"ended its process with status {status}"


def describe_failure(name: str, status: int | None, seconds: float, output: IO[bytes]) -> str:
    """How a process ended, with its last output. `status` is None if it timed out."""
    cause = f"gave no answer in {seconds:g} s" if status is None else describe_exit(status)
    output.seek(max(0, output.seek(0, 2) - 400))
    last_lines = output.read().decode(errors="replace").strip().splitlines()[-2:]
    return ": ".join([f"{name} {cause}", *map(str.strip, last_lines)])


class ProviderSwitch:
    provider: str
    """The provider of new sessions."""

    @contextmanager
    def using(self, provider: str) -> Iterator[None]:
        """Open sessions on another provider for a while."""
        previous, self.provider = self.provider, provider
        try:
            yield
        finally:
            self.provider = previous


class Runner(ProviderSwitch):
    """Methods raise `Refused` or `Crashed`. After a crash, the next `load` or `open` starts a new process."""

    def __init__(
        self, library: Path, options: RunOptions | None = None, api_version: int = OLDEST_API
    ) -> None:
        self.library = library.absolute()
        self.options = options or RunOptions()
        self.provider = self.options.ep
        self._api_version = api_version
        self._hides_devices = False
        self._flags = 0
        self._software_variables: Mapping[str, str] = {}
        self._devices: list[PluginDevice] | None = None
        self._profiles: dict[int, Path] = {}
        self._loaded: Loaded | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()

    def load(self) -> Loaded:
        """`dlopen`, `GetApi`, and an environment whose global thread pools run on the host's threads."""
        if self._loaded is None:
            self._start()
            names = {name for row in ep_rows(self.options.own_rows).values() for name in row.preload}
            folders = (self.library.parent, *self.options.library_path)
            found = (next(filter(Path.is_file, (each / name for each in folders)), None) for name in names)
            preload = sorted(filter(None, found))
            self._loaded = self._request(
                "load", self.library, self._api_version, self.options.threads, preload
            )
        return self._loaded

    def register(self) -> list[PluginDevice]:
        """Register the plugin, unless this process has done so. Returns the devices of all providers."""
        self.load()
        if self._devices is None:
            self._devices = self._request("register", self.options.plugin)
        return self._devices

    def device(self) -> PluginDevice:
        """The plugin's device. Only if it has no real one is it allowed a software adapter."""
        row = self._row()
        software = row.plugin and row.plugin.software
        device = choose_device(self.register(), row.provider, self.options.device)
        if not device and software and not self._software_variables:
            self._software_variables = software.variables
            self.stop()
            return self.device()
        if not device:
            raise NotRegistered(f"the plugin offers no {self.options.device or 'device'} on this machine")
        return device

    def describe_device(self) -> str | None:
        """Where a plugin computes. None for any other provider."""
        if not self.options.plugin or self.provider == "cpu":
            return None
        device, plugin = self.device(), self._row().plugin
        is_software = self._software_variables or has_only_software(plugin.software if plugin else None)
        return describe_device(device, is_software=bool(is_software))

    @contextmanager
    def open(
        self,
        model: bytes | Path,
        *,
        optimized: Path | None = None,
        profile: bool = False,
        level: Level = "all",
        settings: Mapping[str, str] = {},
    ) -> Iterator[Session]:
        """A session. External weights need a path. `optimized` receives the graph that the optimizer made."""
        provider = None if self.provider == "cpu" else self._provider_request()
        loaded = self.load()
        source = model.absolute() if isinstance(model, Path) else model
        folder = Path(tempfile.mkdtemp(dir=self._scratch)) if profile else None
        saved, prefix = optimized and optimized.absolute(), folder and folder / "profile"
        session: Session = self._request("open", source, saved, provider, prefix, LEVELS[level], settings)
        if folder:
            self._profiles[session.handle] = folder
        try:
            yield session
        except KeyboardInterrupt:
            self.stop()  # It may be in the middle of a request.
            raise
        finally:
            if self._loaded is loaded:
                self._request("release", session.handle)

    def cpu_runner(self) -> Runner:
        """A second runner for the same library, on the CPU provider."""
        options = replace(self.options, ep="cpu", library_path=(), bound=False)
        return Runner(self.library, options, self._api_version)

    @contextmanager
    def with_flags(self, flags: int) -> Iterator[None]:
        """For a while, pass these to the function that adds the provider to a session."""
        previous, self._flags = self._flags, flags
        try:
            yield
        finally:
            self._flags = previous

    @contextmanager
    def without_devices(self) -> Iterator[None]:
        """For a while, use a process that is shown no GPU."""
        self.stop()
        self._hides_devices = True
        try:
            yield
        finally:
            self._hides_devices = False
            self.stop()

    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]:
        """The outputs, in the order of `session.outputs`."""
        return cast("list[Value]", self._request("run", session, dict(feeds)))

    def time(self, session: Session, feeds: Mapping[str, Value], *, cpu: bool = False) -> float:
        """The seconds of one run, by the wall clock or the CPU's, without the copying of values."""
        if self.options.bound:
            memory = self._row().memory
            return cast("float", self._request("time_bound", session, dict(feeds), memory))
        return cast("float", self._request("time", session, dict(feeds), cpu))

    def placement(self, session: Session) -> Placement:
        """Which provider ran each node. The session must have been opened with `profile`."""
        self._request("end_profile", session.handle)
        return read_placement(
            b"".join(file.read_bytes() for file in self._profiles.pop(session.handle).iterdir())
        )

    def unload(self) -> None:
        """Release the environment and let the process exit, which runs the library's destructors."""
        self.load()
        if running := self._request("unload"):
            self.stop()
            raise Refused(f"ReleaseEnv left {running} of its threads running")
        with self._watchdog():
            self._requests.close()
            if self._child.wait():
                raise EOFError
        self.stop()

    def _row(self) -> EpRow:
        return ep_rows(self.options.own_rows)[self.provider]

    def _provider_request(self) -> ProviderRequest:
        row = self._row()
        if not (append := self.device() if self.options.plugin else row.append):
            message = f"The row of the provider {self.provider} has no `append`, so nothing can ask for it."
            advice = "Add that key under [define.eps] in the recipe, and build again."
            raise InputError("usage", message, advice)
        prefix, suffix = ("", ".dll") if self.library.suffix.lower() == ".dll" else ("lib", ".so")
        defaults = {
            k: v.replace("{lib}", prefix).replace("{so}", suffix) for k, v in row.append_options.items()
        }
        return ProviderRequest(append, self._flags, defaults | self.options.options_for(self.provider))

    def _start(self) -> None:
        self.stop()
        self._output = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._scratch = self._resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        emulator, seconds = self.options.emulator, self.options.seconds
        probe = [*emulator.command, str(emulator.probe)] if emulator else []
        environment = clean_environment(prefixes=(*_DEVICE_VARIABLES, *DRIVER_VARIABLES))
        environment |= {**LIBRARY_VARIABLES, **self._software_variables}
        environment["PYTHONPATH"] = str(Path(__file__).parents[2])
        if self._hides_devices:
            environment |= dict.fromkeys(_DEVICE_VARIABLES, "-1")
        if emulator:
            environment |= emulator.environment
        elif self.options.library_path:
            folders = [*map(str, self.options.library_path), environment.get(_LIBRARY_PATH)]
            environment[_LIBRARY_PATH] = os.pathsep.join(filter(None, folders))
        # `process.run` cannot serve here: the child needs pipes in both directions.
        self._child = subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", "ortbuild.verify.child", str(seconds), *probe],
            env=environment | dict(self.options.variables),
            cwd=self.options.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
        )
        self._resources.enter_context(self._child)
        self._resources.callback(kill_tree, self._child)
        assert self._child.stdin is not None and self._child.stdout is not None
        self._requests, self._replies = self._child.stdin, self._child.stdout

    def stop(self) -> None:
        self._loaded = self._devices = None
        with suppress(OSError):
            self._resources.close()

    def _request(self, method: str, *arguments: object) -> Any:
        with self._watchdog():
            pickle.dump((method, arguments), self._requests)
            self._requests.flush()
            reply = pickle.load(self._replies)
        if isinstance(reply, Exception):
            raise reply
        return reply

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        """Kill the child at the time limit, and turn its death into `Crashed`."""
        child, expired = self._child, threading.Event()

        def expire() -> None:
            expired.set()
            kill_tree(child)

        timer = threading.Timer(self.options.seconds, expire)
        timer.start()
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            child.wait()
            status = None if expired.is_set() else child.returncode
            message = describe_failure("the library", status, self.options.seconds, self._output)
            self.stop()
            raise Crashed(message) from error
        finally:
            timer.cancel()
