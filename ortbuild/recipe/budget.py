"""A size budget, as a recipe or `--budget` writes it."""

import re
from dataclasses import dataclass

from ortbuild.util.errors import InputError
from ortbuild.util.units import parse_size

_FORM = re.compile(r"(?:(?P<of>[^=]*[^=\s])\s*=\s*)?(?P<growth>\+\s*)?(?P<amount>.*)", re.DOTALL)
_PERCENT = re.compile(r"(\d{1,4}(?:\.\d{1,6})?)\s*%")


@dataclass(frozen=True)
class Budget:
    text: str
    of: str | None
    """A codec or a component, in lower case. None is the whole, uncompressed."""
    growth: bool
    bytes: int = 0
    percent: float = 0

    def limit(self, before: int) -> int:
        return before + self.bytes + int(before * self.percent / 100) if self.growth else self.bytes


def parse_budget(text: str) -> Budget:
    text = text.strip()
    form = _FORM.fullmatch(text)
    assert form
    of, growth = form["of"] and form["of"].lower(), bool(form["growth"])
    if growth and (percent := _PERCENT.fullmatch(form["amount"])):
        return Budget(text, of, growth, percent=float(percent[1]))
    try:
        return Budget(text, of, growth, parse_size(form["amount"]))
    except InputError as error:
        raise InputError(
            "usage",
            f"{text!r} is not a budget.",
            "Write it like 12MB, +100kB, +2%, brotli=600kB or xnnpack=1MB.",
        ) from error
