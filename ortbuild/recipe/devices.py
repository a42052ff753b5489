"""The devices of a machine, as `KIND` or `KIND:VENDOR`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ortbuild.util.errors import InputError

DEVICE = r"^(cpu|gpu|npu)(:[a-z0-9-]{1,40})?$"
KINDS_BEST_FIRST = ("gpu", "npu", "cpu")
_PCI_VENDORS = {"10de": "nvidia", "1002": "amd", "1022": "amd", "8086": "intel", "qcom": "qualcomm"}
_CPUS = {"GenuineIntel": "cpu:intel", "AuthenticAMD": "cpu:amd"}
_WINDOWS_CLASSES = {
    "gpu": "{4d36e968-e325-11ce-bfc1-08002be10318}",
    "npu": "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}",
}


def parse_devices(typed: Iterable[str]) -> frozenset[str]:
    names = {name.strip().lower() for name in typed} - {"none"}
    for name in sorted(names):
        if not re.fullmatch(DEVICE, name):
            message = f"{name!r} is not a kind of device."
            raise InputError("usage", message, "Write it like gpu, gpu:nvidia, npu:intel or none.")
    return _with_kinds(names)


def detect_devices() -> frozenset[str]:
    from archspec.cpu import detect

    cpu = _CPUS.get(detect.detected_info().vendor, "cpu")
    if sys.platform == "darwin":
        return _with_kinds([cpu, "gpu:apple"])
    return _with_kinds([cpu, *(_on_windows() if sys.platform == "win32" else on_linux(Path("/")))])


def on_linux(root: Path) -> Iterator[str]:
    """Those that this process can reach. A container sees the whole host in /sys, but not in /dev."""
    # A server's management chip and a virtual machine's display have no render node.
    for kind, nodes, group in (("gpu", "dev/dri/renderD*", "drm"), ("npu", "dev/accel/accel*", "accel")):
        for node in root.glob(nodes):
            vendor = root / "sys/class" / group / node.name / "device/vendor"
            yield _named(kind, vendor.read_text(encoding="ascii").strip()[2:] if vendor.is_file() else "")
    if any(root.glob("dev/nvidia[0-9]*")):
        yield "gpu:nvidia"
    if (root / "dev/dxg").exists():  # WSL
        yield "gpu:nvidia" if any(root.glob("usr/lib/wsl/lib/libcuda.so*")) else "gpu"


def _on_windows() -> Iterator[str]:
    if sys.platform != "win32":
        return
    import winreg

    for kind, guid in _WINDOWS_CLASSES.items():
        path = rf"SYSTEM\CurrentControlSet\Control\Class\{guid}"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as drivers:
            for index in range(winreg.QueryInfoKey(drivers)[0]):
                with suppress(OSError), winreg.OpenKey(drivers, winreg.EnumKey(drivers, index)) as driver:
                    # Microsoft's basic and remote displays name no vendor.
                    device = winreg.QueryValueEx(driver, "MatchingDeviceId")[0].lower()
                    if vendor := re.search(r"(?:ven_|^acpi\\)(\w{4})", device):
                        yield _named(kind, vendor[1])


def _named(kind: str, vendor_id: str) -> str:
    return f"{kind}:{_PCI_VENDORS[vendor_id]}" if vendor_id in _PCI_VENDORS else kind


def _with_kinds(names: Iterable[str]) -> frozenset[str]:
    return frozenset(each for name in names for each in (name, name.partition(":")[0]))
