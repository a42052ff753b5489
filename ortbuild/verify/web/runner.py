"""Drive a WebAssembly build in an engine of its own, as `Runner` drives a native one."""

from __future__ import annotations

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
from ortbuild.verify.runner import ProviderChoice, describe_end, read_placement
from ortbuild.verify.values import Crashed, Level, Placement, Refused, Session, Value
from ortbuild.verify.web.engines import HARNESS, Engine
from ortbuild.verify.web.serialize import from_message, model_facts, ort_facts, to_message
from ortbuild.verify.web.site import Site, pack, unpack


@dataclass(frozen=True)
class Page:
    """Where and how a folder with the loader and its builds is run."""

    engine: Engine
    threads: int = 2
    package: Path | None = None
    """The folder of the npm package onnxruntime-web."""
    drop_in: bool = False
    """Whether that package's JavaScript starts the first build, in place of the loader."""
    isolated: bool = True
    loader_options: Mapping[str, object] = field(default_factory=dict)


class WebRunner(ProviderChoice):
    """Methods raise `Refused` or `Crashed`. After a crash, the next call starts a new engine."""

    def __init__(
        self, folder: Path, page: Page, *, provider: str = "cpu", seconds: float = DEFAULT_SECONDS
    ) -> None:
        self.provider = provider
        self.choice: dict[str, Any] = {}
        """What the loader said of the last session."""
        self._folder, self._page, self._seconds = folder.absolute(), page, seconds
        self._abilities: dict[str, Any] | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop()

    @property
    def served(self) -> Sequence[str]:
        """The files that a browser has fetched."""
        return self._site.served

    def load(self) -> dict[str, Any]:
        """Start the engine. The result is the loader's `probe()`, with `engine`, `adapter` and `webnn`."""
        if self._abilities is None:
            self._start()
            self._abilities = self._ask("start", self._setting())[0]
            name = re.search(r"Node \S+|(?:Chrome|Firefox)/\d+", self._abilities["engine"])
            self._abilities["engine"] = name[0].replace("/", " ") if name else self._page.engine.name
        return self._abilities

    @contextmanager
    def open(self, model: bytes | Path, *, profile: bool = False, level: Level = "all") -> Iterator[Session]:
        data = model if isinstance(model, bytes) else model.read_bytes()
        facts = ort_facts(model) if isinstance(model, Path) and is_ort_format(model) else model_facts(data)
        weights = (
            {} if isinstance(model, bytes) else {n: (model.parent / n).read_bytes() for n in facts.weights}
        )
        abilities, provider = self.load(), self.provider
        given = {
            "provider": api.name if (api := browser_api(provider)) else provider,
            "profile": profile,
            "level": level,
            "external": list(weights),
        }
        self.choice = self._ask("open", given, [data, *weights.values()])[0]
        handle = self.choice["handle"]
        try:
            yield Session(handle, facts.ports(self.choice["inputs"]), facts.ports(self.choice["outputs"]))
        except KeyboardInterrupt:
            self._stop()  # It may be in the middle of a request.
            raise
        finally:
            if self._abilities is abilities:
                self._ask("release", {"handle": handle})

    def run(self, session: Session, feeds: Mapping[str, Value]) -> list[Value]:
        outputs, buffers = self._ask("run", *to_message(session, feeds))
        return [from_message(output, buffers) for output in outputs]

    def time(self, session: Session, feeds: Mapping[str, Value], *, cpu: bool = False) -> float:
        """By the wall clock, as a page has no other, and with the copies into and out of the module."""
        return float(self._ask("time", *to_message(session, feeds))[0])

    def placement(self, session: Session) -> Placement:
        """By the profile of a session that was opened with one."""
        return read_placement(self._ask("profile", {"handle": session.handle})[0])

    def _setting(self) -> dict[str, object]:
        page = self._page
        builds = json.loads((self._folder / INDEX).read_bytes())["builds"]
        has_gpu = any("jsep" in build["eps"] for build in builds)
        browser_script = "ort.webgpu.min.mjs" if has_gpu else "ort.wasm.min.mjs"
        script = "ort.node.min.mjs" if page.engine.name == "node" else browser_script
        return {
            "loader": self._url("build", "loader.mjs"),
            "package": page.package and self._url("package", f"dist/{script}"),
            **{name: self._url("build", builds[0][name]["path"]) for name in ("glue", "wasm")},
            "dropIn": page.drop_in,
            "threads": page.threads,
            "wantsAdapter": has_gpu,
            "options": dict(page.loader_options),
        }

    def _url(self, folder: str, path: str) -> str:
        if self._page.engine.name == "node":
            return (self._site.folders[folder].absolute() / path).as_uri()
        return self._site.url(f"{folder}/{quote(path)}")

    def _start(self) -> None:
        self._stop()
        page, resources = self._page, self._resources
        folders = {"harness": HARNESS, "build": self._folder} | (
            {"package": page.package} if page.package else {}
        )
        self._site = Site(folders, isolated=page.isolated)
        resources.callback(self._site.close)
        home = Path(resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._printed = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._child = subprocess.Popen(
                page.engine.command(self._site, home),
                env=clean_environment() | {"HOME": str(home)},
                stdin=subprocess.DEVNULL,
                stdout=self._printed,
                stderr=self._printed,
                start_new_session=True,
            )
        except OSError as error:
            message = f"Cannot run {page.engine.program}: {error.strerror}."
            raise MissingTool("missing-tool", message, "Install it again.") from error
        resources.enter_context(self._child)
        resources.callback(_kill_with_children, self._child)

    def _stop(self) -> None:
        self._abilities = None
        self._resources.close()

    def _ask(self, method: str, given: object, buffers: Sequence[bytes] = ()) -> tuple[Any, list[bytes]]:
        self._site.requests.put(pack({"method": method, "given": given}, buffers))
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
                return self._site.replies.get(timeout=0.1)
        account = describe_end(self._page.engine.name, self._child.poll(), self._seconds, self._printed)
        self._stop()
        raise Crashed(account)


def _kill_with_children(child: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        kill_tree(child)
        return
    # A group takes in the children of a browser that has died. macOS refuses one that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
