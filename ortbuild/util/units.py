"""Parsing and formatting sizes, ages and version numbers."""

import re
from fractions import Fraction

from ortbuild.util.errors import InputError

_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for word, seconds in (("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400), ("week", 604800))
    for name in (word, word + "s", "min" if word == "minute" else word[0])
}
# A comma groups thousands only where it cannot be a decimal comma.
_QUANTITY = re.compile(r"(\d{1,3}(?:,\d{3}){2,6}|\d{1,20}(?:\.\d{1,9})?)\s*([a-z]*)")


def parse_size(text: str) -> int:
    return _quantity(text, _BYTES, "a size", "12MB, 600kB, 1.5GiB or 12000000")


def parse_age(text: str) -> int:
    """In seconds."""
    return _quantity(text, _SECONDS, "an age", "30d, 12h, 2w or 90min")


def format_size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count} B"


def _quantity(text: str, units: dict[str, int], what: str, examples: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower().replace("_", ""))
    if not match or match[2] not in units:
        raise InputError("usage", f"{text!r} is not {what}.", f"Write it like {examples}.")
    return int(Fraction(match[1].replace(",", "")) * units[match[2]])


def version_numbers(version: str) -> tuple[int, ...]:
    """The numbers that a version starts with: `1.22.0-dev` gives (1, 22, 0)."""
    start = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, start[0].split("."))) if start else ()
