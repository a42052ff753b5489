"""Run a WebAssembly build in Node or a browser, as `Runner` runs a native one."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from ortbuild.archive.wasm import INDEX
from ortbuild.model.ort_format import is_ort_format
from ortbuild.recipe.tables import browser_api
from ortbuild.util.errors import MissingTool
from ortbuild.util.process import clean_environment, kill_tree
from ortbuild.verify.options import DEFAULT_SECONDS
from ortbuild.verify.runner import ProviderSwitch, describe_failure, read_placement
from ortbuild.verify.values import Crashed, Level, Placement, Refused, Session, Value
from ortbuild.verify.web.engines import HARNESS, Engine
from ortbuild.verify.web.package import browser_script
from ortbuild.verify.web.serialize import from_message, onnx_model_info, ort_model_info, to_message
from ortbuild.verify.web.server import HarnessServer, pack, unpack


@dataclass(frozen=True)
class WebOptions:
    """Where and how a folder with the loader and its builds is run."""

    engine: Engine
    threads: int = 2
    package: Path | None = None
    """The folder of the npm package onnxruntime-web."""
    drop_in: bool = False
    """Whether that package's JavaScript starts the first build, in place of the loader."""
    isolated: bool = True
    loader_options: Mapping[str, object] = field(default_factory=dict)


class WebRunner(ProviderSwitch):
    """Methods raise `Refused` or `Crashed`. After a crash, the next call starts a new engine."""

    def __init__(
        self, folder: Path, options: WebOptions, *, provider: str = "cpu", seconds: float = DEFAULT_SECONDS
    ) -> None:
        self.provider = provider
        self.choice: dict[str, Any] = {}
        """The build, provider and threads that the loader chose for the last session."""
        self._folder, self._options, self._seconds = folder.absolute(), options, seconds
        self._capabilities: dict[str, Any] | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop()

    @property
    def served(self) -> Sequence[str]:
        """The files that a browser has fetched."""
        return self._server.served

    def load(self) -> dict[str, Any]:
        """Start the engine. The result is the loader's `probe()`, with `engine`, `adapter` and `webnn`."""
        if self._capabilities is None:
            self._start()
            self._capabilities = self._request("start", self._harness_config())[0]
            name = re.search(r"Node \S+|(?:Chrome|Firefox)/\d+", self._capabilities["engine"])
            self._capabilities["engine"] = name[0].replace("/", " ") if name else self._options.engine.name
        return self._capabilities

    @contextmanager
    def open(self, model: bytes | Path, *, profile: bool = False, level: Level = "all") -> Iterator[Session]:
        data = model if isinstance(model, bytes) else model.read_bytes()
        info = (
            ort_model_info(model)
            if isinstance(model, Path) and is_ort_format(model)
            else onnx_model_info(data)
        )
        weights = (
            {} if isinstance(model, bytes) else {n: (model.parent / n).read_bytes() for n in info.weights}
        )
        capabilities, provider = self.load(), self.provider
        args = {
            "provider": api.name if (api := browser_api(provider)) else provider,
            "profile": profile,
            "level": level,
            "external": list(weights),
        }
        self.choice = self._request("open", args, [data, *weights.values()])[0]
        handle = self.choice["handle"]
        try:
            yield Session(handle, info.ports(self.choice["inputs"]), info.ports(self.choice["outputs"]))
        except KeyboardInterrupt:
            self._stop()  # It may be in the middle of a request.
            raise
        finally:
            if self._capabilities is capabilities:
                self._request("release", {"handle": handle})

    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]:
        outputs, buffers = self._request("run", *to_message(session, feeds))
        return [from_message(output, buffers) for output in outputs]

    def time(self, session: Session, feeds: Mapping[str, Value], *, cpu: bool = False) -> float:
        """By the wall clock, as a page has no other, and with the copies into and out of the module."""
        return float(self._request("time", *to_message(session, feeds))[0])

    def placement(self, session: Session) -> Placement:
        """Which provider ran each node. The session must have been opened with `profile`."""
        return read_placement(self._request("profile", {"handle": session.handle})[0])

    def _harness_config(self) -> dict[str, object]:
        options = self._options
        builds = json.loads((self._folder / INDEX).read_bytes())["builds"]
        names = {name for build in builds for name in (*build["eps"], *build["features"])}
        script = "dist/ort.node.min.mjs" if options.engine.name == "node" else browser_script(names)
        return {
            "loader": self._url("build", "loader.mjs"),
            "package": options.package and self._url("package", script),
            **{name: self._url("build", builds[0][name]["path"]) for name in ("glue", "wasm")},
            "dropIn": options.drop_in,
            "threads": options.threads,
            "needsAdapter": bool(names & {"jsep", "webgpu", "webnn"}),
            "options": dict(options.loader_options),
        }

    def _url(self, folder: str, path: str) -> str:
        if self._options.engine.name == "node":
            return (self._server.folders[folder].absolute() / path).as_uri()
        return self._server.url(f"{folder}/{quote(path)}")

    def _start(self) -> None:
        self._stop()
        options, resources = self._options, self._resources
        folders = {"harness": HARNESS, "build": self._folder}
        if options.package:
            folders["package"] = options.package
        self._server = HarnessServer(folders, isolated=options.isolated)
        resources.callback(self._server.close)
        home = Path(resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._output = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._child = subprocess.Popen(
                options.engine.command(self._server, home),
                env=clean_environment() | {"HOME": str(home)},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        except OSError as error:
            message = f"Cannot run {options.engine.program}: {error.strerror}."
            raise MissingTool("missing-tool", message, "Install it again.") from error
        resources.enter_context(self._child)
        resources.callback(_kill_with_children, self._child)

    def _stop(self) -> None:
        self._capabilities = None
        self._resources.close()

    def _request(self, method: str, args: object, buffers: Sequence[bytes] = ()) -> tuple[Any, list[bytes]]:
        self._server.requests.put(pack({"method": method, "args": args}, buffers))
        reply, received = unpack(self._reply())
        if "error" not in reply:
            return reply.get("result"), received
        text = " ".join(reply["error"].split())
        if reply["trapped"]:
            self._stop()
            raise Crashed(f"the module crashed: {text}")
        raise Refused(text)

    def _reply(self) -> bytes:
        deadline = time.monotonic() + self._seconds
        while self._child.poll() is None and time.monotonic() < deadline:
            with suppress(queue.Empty):
                return self._server.replies.get(timeout=0.1)
        message = describe_failure(self._options.engine.name, self._child.poll(), self._seconds, self._output)
        self._stop()
        raise Crashed(message)


def _kill_with_children(child: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        kill_tree(child)
        return
    # The process group includes the children of a dead browser. macOS refuses a group of only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
