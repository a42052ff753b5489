"""The programs that run WebAssembly, and how to start each on the harness."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ortbuild.util import process
from ortbuild.util.errors import MissingTool
from ortbuild.verify.web.server import HarnessServer

HARNESS = Path(__file__).parent
_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox", "firefox-esr"),
}
NO_NODE = "it needs Node.js 20.16 or later on PATH"
_PACKAGES = {"chromium": "chromium", "firefox": "firefox-esr"}
_OLDEST_NODE = (20, 16)
_CHROMIUM = (
    "--headless",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-dev-shm-usage",
)
WEB_GPU_AND_NN = ("--enable-unsafe-webgpu", "--enable-features=WebMachineLearningNeuralNetwork")


@dataclass(frozen=True)
class Engine:
    name: str
    """`node`, `chromium` or `firefox`."""
    program: Path
    arguments: tuple[str, ...] = ()

    def command(self, server: HarnessServer, profile: Path) -> list[str]:
        """`profile` is an empty folder for a browser's state."""
        start = [str(self.program), *self.arguments]
        if self.name == "node":
            return [*start, str(HARNESS / "harness.mjs"), server.url("harness/exchange")]
        page = server.url("harness/page.html")
        if self.name == "firefox":
            settings = (HARNESS / "firefox-prefs.js").read_text(encoding="utf-8")
            (profile / "user.js").write_text(
                settings.replace("@port@", str(server.server_port)), encoding="utf-8"
            )
            return [*start, "--headless", "--no-remote", "--profile", str(profile), page]
        # Its sandbox refuses to start as root. The proxy is our server, which rejects all outside traffic.
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        isolation = [f"--user-data-dir={profile}", f"--proxy-server=127.0.0.1:{server.server_port}"]
        return [*start, *_CHROMIUM, *as_root, *isolation, page]


def find_browser(name: str) -> Engine:
    variable = f"ORTBUILD_{name.upper()}"
    names = [os.environ[variable]] if os.environ.get(variable) else _PROGRAMS[name]
    if found := next(filter(None, map(shutil.which, names)), None):
        return Engine(name, Path(found), WEB_GPU_AND_NN if name == "chromium" else ())
    raise MissingTool(
        "missing-tool",
        f"The browser {name} was not found as {' or '.join(names)}.",
        f"Install it (`apt-get install {_PACKAGES[name]}`), or set {variable} to its program.",
    )


def find_node(candidates: Iterable[Path | str], oldest: tuple[int, int] = _OLDEST_NODE) -> Engine | None:
    """The first candidate of at least the version `oldest`, which by default is what the loader needs."""
    for found in filter(None, map(shutil.which, candidates)):
        version = re.findall(r"\d+", process.run([found, "--version"], timeout=60).output)
        if tuple(map(int, version[:2])) >= oldest:
            return Engine("node", Path(found))
    return None
