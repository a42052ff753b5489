"""Getting a pinned wheel through pip, which knows the user's index, proxy and credentials."""

import sys
import tempfile
from pathlib import Path

from ortbuild.recipe.plan import WheelFile
from ortbuild.util import process
from ortbuild.util.errors import DownloadError
from ortbuild.util.urls import redact


def fetch_wheel(name: str, origin: WheelFile, partial: Path) -> None:
    """Only wheels are accepted, so none of the package's code runs."""
    project, version, python, abi, platforms = origin.parts
    # The file is the same whichever Python and platform run pip.
    tags = [f"--platform={platform}" for platform in platforms.split(".")]
    if python.startswith("cp"):
        tags += ["--implementation=cp", f"--python-version={python[2:]}", f"--abi={abi}"]
    with tempfile.TemporaryDirectory(prefix=f".{project}.", suffix=".tmp", dir=partial.parent) as folder:
        requirements = Path(folder, "requirements.txt")
        requirements.write_text(f"{project}=={version} --hash={origin.digest}\n", encoding="utf-8")
        options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", "--no-input", "--quiet", *tags]
        finished = process.run(
            [sys.executable, "-m", "pip", "download", *options, "--dest", folder, "-r", str(requirements)],
            env=process.clean_environment(network=True, prefixes=("PIP_", "XDG_CONFIG")),
        )
        if finished.ok and (file := next(Path(folder).glob("*.whl"), None)):
            file.replace(partial)
            return
    output = redact("\n".join(finished.output.strip().splitlines()[-6:]))
    raise DownloadError(
        "hash-mismatch" if "DO NOT MATCH THE HASHES" in finished.output else "download-failed",
        f"pip cannot download {origin.file} for {name}:\n{output}",
        "Check the network and the index that pip is set to use, then run the same command again.",
    )
