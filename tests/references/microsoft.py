"""Microsoft's own builds, from PyPI and npm."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from pathlib import Path

import click

from ortbuild.util.cache import Cache
from ortbuild.util.files import replacing
from ortbuild.util.reporter import Reporter

NEWEST = "1.32.0"


def newest_package(platform: str | None = None) -> Path:
    """A folder with the `onnxruntime` wheel of that release in it, for this Python or for a platform tag."""
    name = f"onnxruntime-{NEWEST}-{platform or sys.implementation.cache_tag}"
    with Cache.default().locked("work", name, Reporter()) as folder:
        if not folder.is_dir():
            with replacing(folder) as scratch:
                options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", scratch]
                options += [f"--platform={platform}"] if platform else []
                command = [sys.executable, "-m", "pip", "install", *options, f"onnxruntime=={NEWEST}"]
                subprocess.run(command, check=True)
    return folder


def newest_library(platform: str | None = None) -> Path:
    return next(newest_package(platform).glob("onnxruntime/capi/*onnxruntime.*"))


def npm_package(name: str, version: str) -> Path:
    """Its folder, kept in the cache."""
    with Cache.default().locked("work", f"{name}-{version}", Reporter()) as folder:
        if not folder.is_dir():
            with replacing(folder) as scratch:
                scratch.mkdir()
                options = ["--silent", "--ignore-scripts", "--no-audit", "--prefix", str(scratch)]
                subprocess.run(["npm", "install", *options, f"{name}@{version}"], check=True)
    return folder / "node_modules" / name


def microsoft_library() -> Path:
    """The shared library in the `onnxruntime` wheel, found without importing it."""
    spec = importlib.util.find_spec("onnxruntime")
    found = sorted(Path(spec.origin).parent.glob("capi/libonnxruntime.*")) if spec and spec.origin else []
    if not found:
        raise click.ClickException("Microsoft's library is missing. Run `pip install onnxruntime==1.21.0`.")
    return found[0]


def microsoft_node_library(system: str, cpu: str) -> Path:
    folder = npm_package("onnxruntime-node", "1.21.0") / "bin/napi-v3" / system / cpu
    return max(folder.glob("*onnxruntime.*"), key=lambda path: len(path.name))


def microsoft_package(version: str = "1.21.0") -> Path:
    return npm_package("onnxruntime-web", version)


def microsoft_glue(version: str = "1.21.0") -> Path:
    return microsoft_package(version) / "dist/ort-wasm-simd-threaded.mjs"
