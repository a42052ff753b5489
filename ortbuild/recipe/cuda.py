"""The GPU architectures that a CUDA build has code for."""

import re
from collections.abc import Iterable

from ortbuild.util.errors import InputError

DEFAULT_ARCHES = ("75", "80", "90+ptx")
PTX = "+ptx"
_ARCH = re.compile(r"(?:sm_?|compute_?)?([1-9][0-9]?)\.?([0-9])(\+ptx)?")


def parse_arch(text: str) -> str:
    """`90` for `sm_90` or `9.0`. With `+ptx`, the driver can also compile it for any later card."""
    if not (found := _ARCH.fullmatch(text.strip().lower())):
        raise InputError(
            "usage",
            f"{text!r} is not a CUDA architecture.",
            "Write the card's compute capability like 90 or 8.6, and add +ptx to serve later cards too.",
        )
    return "".join(found.groups(""))


def in_order(arches: Iterable[str]) -> tuple[str, ...]:
    given = set(arches)
    return tuple(sorted((arch for arch in given if arch + PTX not in given), key=number))


def number(arch: str) -> int:
    return int(arch.removesuffix(PTX))


def for_cmake(arches: Iterable[str]) -> str:
    return ";".join(arch.removesuffix(PTX) if PTX in arch else f"{arch}-real" for arch in arches)


def runs_on(arches: Iterable[str], card: int) -> bool:
    """Machine code runs on later cards of the same major version."""
    return any(number(arch) <= card and (PTX in arch or number(arch) // 10 == card // 10) for arch in arches)
