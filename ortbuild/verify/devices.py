"""Which of a plugin's devices to run on, and what to call it."""

import os
import re
from collections.abc import Iterable

from ortbuild.recipe.devices import KINDS_BEST_FIRST
from ortbuild.recipe.tables import SoftwareAdapter
from ortbuild.verify.values import PluginDevice

DRIVER_VARIABLES = ("VK_", "OCL_ICD_")
"""Those by which Vulkan and OpenCL find their drivers."""
SOFTWARE = "a software adapter"


def choose_device(devices: Iterable[PluginDevice], provider: str, kind: str | None) -> PluginDevice | None:
    own = [device for device in devices if device.provider == provider]
    return next(
        (each for name in ([kind] if kind else KINDS_BEST_FIRST) for each in own if each.kind == name), None
    )


def has_only_software(adapter: SoftwareAdapter | None) -> bool:
    """Whether Vulkan is confined to such drivers. A plugin then still names the machine's GPU."""
    files = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    return bool(adapter and files and all(re.search(adapter.drivers, f) for f in files.split(os.pathsep)))


def describe_device(device: PluginDevice, *, is_software: bool) -> str:
    return SOFTWARE if is_software else f"the {device.vendor} {device.kind.upper()}".replace("  ", " ")
