"""The npm package onnxruntime-web, which has the JavaScript of the browser's providers."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ortbuild.util.errors import InputError

WEB_PACKAGE = "onnxruntime-web"
# The script that drives a module with this provider or feature. The first that holds wins.
_SCRIPTS = {
    "jspi": "ort.jspi.min.mjs",
    "jsep": "ort.all.min.mjs",
    "webgpu": "ort.webgpu.min.mjs",
    "webnn": "ort.webgpu.min.mjs",
}


def browser_script(names: Collection[str]) -> str:
    """Its path in the package, for a module with these providers and features."""
    return "dist/" + next((script for name, script in _SCRIPTS.items() if name in names), "ort.wasm.min.mjs")


def web_package_version(folder: Path) -> str:
    return str(read_npm_package(folder, WEB_PACKAGE)["version"])


def read_npm_package(folder: Path, name: str) -> dict[str, Any]:
    """The `package.json` of an installed package of upstream's."""
    try:
        package = json.loads((folder / "package.json").read_bytes())
        if package["name"] == name and package["version"] and (folder / "dist").is_dir():
            return dict(package)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(
        "usage",
        f"{folder} is not the npm package {name}.",
        f"Run `npm install {name}@VERSION`, and name node_modules/{name}.",
    )
