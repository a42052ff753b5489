"""Finding where hunks fit in a file's text, and applying them."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortbuild.sources.diff import Hunk, split_lines


@dataclass(frozen=True)
class Fuzz:
    """Offsets, line ends and trailing white space never matter."""

    fuzz: int = 0
    """How many context lines at each end of a hunk may differ."""
    any_white_space: bool = False

    def key(self, line: bytes) -> bytes:
        line = line.removeprefix(codecs.BOM_UTF8)
        return b" ".join(line.split()) if self.any_white_space else line.rstrip()


@dataclass
class Misfit(Exception):
    number: int
    """The hunk's place among the file's hunks, from 1."""


def apply_hunks(data: bytes, hunks: Sequence[Hunk], tolerance: Fuzz) -> tuple[bytes, int]:
    """The new text, and the sum of how far each hunk was from where it was expected."""
    lines = split_lines(data)
    keys = [tolerance.key(line) for line in lines]
    output: list[bytes] = []
    done = offset = distance = 0
    for number, hunk in enumerate(hunks, 1):
        fit = next(_fits(hunk, keys, done, hunk.old_start + offset, tolerance), None)
        if fit is None:
            raise Misfit(number)
        at, moved, body = fit
        offset, distance = offset + moved, distance + abs(moved)
        old = [text for mark, text in body if mark != b"+"]
        ending = _other_ending(old, lines[at : at + len(old)])
        output += lines[done:at]
        for mark, text in body:
            if mark == b"+":
                output.append(text.rstrip(b"\r\n") + ending if ending and text.endswith(b"\n") else text)
            elif mark == b" ":
                output.append(lines[at])
            at += mark != b"+"
        done = at
    output += lines[done:]
    # A last line with no line end needs one, once something follows it.
    ended = (line if line.endswith(b"\n") else line + b"\n" for line in output[:-1])
    return b"".join((*ended, *output[-1:])), distance


def _fits(
    hunk: Hunk, keys: list[bytes], first: int, expected: int, tolerance: Fuzz
) -> Iterator[tuple[int, int, Sequence[tuple[bytes, bytes]]]]:
    """Each line at which a hunk fits, with how far it moved and what fuzz leaves of it. Best first."""
    marks = b"".join(mark for mark, _ in hunk.lines)
    before, after = len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())
    for fuzz in range(tolerance.fuzz + 1):
        head, tail = min(fuzz, before), min(fuzz, after)
        body = hunk.lines[head : len(marks) - tail]
        wanted = [tolerance.key(text) for mark, text in body if mark != b"+"]
        if fuzz and not wanted:
            return
        last, target = len(keys) - len(wanted), expected + head
        places = [
            at
            for at in range(first, last + 1)
            if not wanted or (keys[at] == wanted[0] and keys[at : at + len(wanted)] == wanted)
        ]
        # Context on one side only means that the hunk touches that end of the file.
        if not fuzz and before and not after:
            places = [at for at in places if at == last]
        elif not fuzz and after and not before and hunk.old_start == 0:
            places = [at for at in places if at == 0]
        for _, at in sorted((abs(at - target), at) for at in places):
            yield at, at - target, body


def _other_ending(expected: list[bytes], found: list[bytes]) -> bytes:
    """The file's line end, if it is not the one that the patch was made for."""
    crlf = any(line.endswith(b"\r\n") for line in found)
    if crlf == any(line.endswith(b"\r\n") for line in expected):
        return b""
    return b"\r\n" if crlf else b"\n"
