"""Matching hunks against a file's text, and applying them."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortbuild.sources.diff import Hunk, split_lines


@dataclass(frozen=True)
class MatchRules:
    """How inexactly a hunk may match. Offsets, line ends and trailing white space are always ignored."""

    fuzz: int = 0
    """How many context lines at each end of a hunk may differ."""
    ignore_white_space: bool = False

    def key(self, line: bytes) -> bytes:
        line = line.removeprefix(codecs.BOM_UTF8)
        return b" ".join(line.split()) if self.ignore_white_space else line.rstrip()


@dataclass
class HunkMismatch(Exception):
    number: int
    """The hunk's position among the file's hunks, from 1."""


def holds(data: bytes, text: bytes) -> bool:
    return b" ".join(text.split()) in b" ".join(data.split())


def apply_hunks(data: bytes, hunks: Sequence[Hunk], tolerance: MatchRules) -> tuple[bytes, int]:
    """The new text, and the sum of how far each hunk was from where it was expected."""
    lines = split_lines(data)
    keys = [tolerance.key(line) for line in lines]
    output: list[bytes] = []
    done = offset = distance = 0
    for number, hunk in enumerate(hunks, 1):
        match = next(_matches(hunk, keys, done, hunk.old_start + offset, tolerance), None)
        if match is None:
            raise HunkMismatch(number)
        start, moved, body = match
        offset, distance = offset + moved, distance + abs(moved)
        old = [text for mark, text in body if mark != b"+"]
        ending = _other_ending(old, lines[start : start + len(old)])
        output += lines[done:start]
        for mark, text in body:
            if mark == b"+":
                output.append(text.rstrip(b"\r\n") + ending if ending and text.endswith(b"\n") else text)
            elif mark == b" ":
                output.append(lines[start])
            start += mark != b"+"
        done = start
    output += lines[done:]
    # A last line with no line end needs one, once something follows it.
    terminated = (line if line.endswith(b"\n") else line + b"\n" for line in output[:-1])
    return b"".join((*terminated, *output[-1:])), distance


def _matches(
    hunk: Hunk, keys: list[bytes], first: int, expected: int, tolerance: MatchRules
) -> Iterator[tuple[int, int, Sequence[tuple[bytes, bytes]]]]:
    """Each match of a hunk, best first: its line, its offset, and the hunk's lines that fuzz leaves."""
    marks = b"".join(mark for mark, _ in hunk.lines)
    before, after = len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())
    for fuzz in range(tolerance.fuzz + 1):
        head, tail = min(fuzz, before), min(fuzz, after)
        body = hunk.lines[head : len(marks) - tail]
        old_keys = [tolerance.key(text) for mark, text in body if mark != b"+"]
        if fuzz and not old_keys:
            return
        last, target = len(keys) - len(old_keys), expected + head
        starts = [
            start
            for start in range(first, last + 1)
            if not old_keys
            or (keys[start] == old_keys[0] and keys[start : start + len(old_keys)] == old_keys)
        ]
        # Context on one side only means that the hunk touches that end of the file.
        if not fuzz and before and not after:
            starts = [start for start in starts if start == last]
        elif not fuzz and after and not before and hunk.old_start == 0:
            starts = [start for start in starts if start == 0]
        for _, start in sorted((abs(start - target), start) for start in starts):
            yield start, start - target, body


def _other_ending(expected: list[bytes], found: list[bytes]) -> bytes:
    """The file's line end, if it is not the one that the patch was made for."""
    crlf = any(line.endswith(b"\r\n") for line in found)
    if crlf == any(line.endswith(b"\r\n") for line in expected):
        return b""
    return b"\r\n" if crlf else b"\n"
