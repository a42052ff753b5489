"""Pictures of real runs: the progress display in a terminal, and the size report in a browser."""

import io
import os
import pty
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

from ortbuild import api
from ortbuild.util.cache import Cache
from ortbuild.util.files import write_text

_ORTBUILD = (sys.executable, "-m", "ortbuild")
_COLUMNS = 104


def _screen(output):
    """What a terminal would show: a bar erases its line, and when it ends goes back up to do so."""
    lines = re.sub(r"\x1b\[\?25[lh]|\r\n(\x1b\[\?25h)?\r\x1b\[1A", "", output).split("\r\n")
    return "\n".join(line.rpartition("\x1b[2K")[2] for line in lines)


def _progress(folder):
    """A cold build, which is stopped a quarter of the way through."""
    (cache := folder / "cache").mkdir()
    for area in ("toolchains", "downloads"):
        (cache / area).symlink_to(Cache.default().area(area))
    variables = {name: value for name, value in os.environ.items() if name != "CI"}
    variables |= {"ORTBUILD_CACHE": str(cache), "TERM": "xterm-256color", "COLUMNS": str(_COLUMNS)}
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen(
        [*_ORTBUILD, "build"], cwd=folder, env=variables, stdout=theirs, stderr=theirs
    ) as run:
        os.close(theirs)
        while not re.search(rb" (2[5-9]|[3-9]\d)%.{0,200}left\W*$", output[-600:]):
            output += os.read(ours, 65536)
        run.send_signal(signal.SIGINT)
    console = Console(record=True, width=_COLUMNS, file=io.StringIO())
    shown = _screen(output.decode()).replace(str(cache), "~/.cache/ortbuild")
    console.print(Text.from_ansi(f"$ ortbuild build\n{shown}"))
    # Without the fonts that it would load from the web.
    template = re.sub(r"(?s)@font-face \{\{.*?\}\}\s*", "", CONSOLE_SVG_FORMAT)
    return console.export_svg(title="", code_format=template, unique_id="terminal")


def take_pictures(images):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        archive = api.build(out=folder).archive
        page = subprocess.check_output([*_ORTBUILD, "size", archive.name, "--format", "html"], cwd=folder)
        (folder / "size.html").write_bytes(page)
        write_text(images / "progress.svg", _progress(folder))
        options = ("--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1100,700")
        profile, picture = f"--user-data-dir={folder / 'profile'}", f"--screenshot={images / 'size.png'}"
        subprocess.run(["chromium", *options, profile, picture, (folder / "size.html").as_uri()], check=True)
