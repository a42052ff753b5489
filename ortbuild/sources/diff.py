"""Reading unified diffs, as `diff -u`, `git diff` and `git format-patch` write them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import webencodings

from ortbuild.util.errors import InputError
from ortbuild.util.files import decode, read_bytes
from ortbuild.util.unpack import escapes

MAX_BYTES = 16 * 10**6
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)|index"
    rb"|(?:dis)?similarity index) (.*)"
)
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
# `diff -N` dates a file that is not there at the epoch, in the local time zone.
_EPOCH = re.compile(rb"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}")
_BINARY = re.compile(rb"GIT binary patch|Binary files .* differ")
_CONDITION = re.compile(rb"Apply-(if|unless): (.*\S)")
_OPPOSITE = {b"+": b"-", b"-": b"+", b" ": b" "}
# A patch with no byte order mark keeps its bytes, whether or not they are UTF-8.
_ANY_BYTES = webencodings.Encoding(
    "utf-8", SimpleNamespace(decode=lambda data, _: (data.decode(errors="surrogateescape"), len(data)))
)


@dataclass(frozen=True)
class Hunk:
    header: str
    old_start: int
    new_start: int
    """Both count from 0."""
    lines: tuple[tuple[bytes, bytes], ...]
    """Each line's mark and text."""

    def reversed(self) -> Hunk:
        lines = tuple((_OPPOSITE[mark], text) for mark, text in self.lines)
        return Hunk(self.header, self.new_start, self.old_start, lines)


@dataclass(frozen=True)
class FileChange:
    """What a patch does to one file. `old` is None if it creates the file, and `new` if it deletes it."""

    old: str | None
    new: str | None
    hunks: tuple[Hunk, ...] = ()
    executable: bool | None = None
    copy: bool = False
    conditions: tuple[tuple[bytes, bool], ...] = ()
    """Texts, each with whether the file must hold it for this change to be made."""

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for path in (self.old, self.new) if path)

    def reversed(self) -> FileChange:
        hunks = tuple(hunk.reversed() for hunk in self.hunks)
        return replace(self, old=self.new, new=self.old, hunks=hunks, executable=None)


def read_patch(path: Path) -> bytes:
    """Returns bytes, since a patch is in the encoding of the files that it changes."""
    text = decode(read_bytes(path, limit=MAX_BYTES, what="patch"), f"The patch {path}", _ANY_BYTES)
    return text.encode(errors="surrogateescape")


def split_lines(data: bytes) -> list[bytes]:
    """Unlike `splitlines`, and like diff, this does not end a line at a lone carriage return."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def parse_patch(data: bytes, name: str, strip: int = 1, *, lenient: bool = False) -> tuple[FileChange, ...]:
    """`strip` is as for `patch -p`. With `lenient`, lines that `patch` passes over are no error."""
    return _Parser(data, name, strip, lenient).parse()


class _Parser:
    def __init__(self, data: bytes, name: str, strip: int, lenient: bool) -> None:
        if b"\n" not in data:
            data = data.replace(b"\r", b"\n")
        if re.search(rb"^\+\+\+ .*\r\n", data, re.MULTILINE):
            data = data.replace(b"\r\n", b"\n")  # The patch's own line ends, not those of a patched file.
        self._lines = split_lines(data if data.endswith(b"\n") else data + b"\n")
        self._name = name
        self._strip = strip
        self._lenient = lenient
        self._index = 0

    def parse(self) -> tuple[FileChange, ...]:
        changes: list[FileChange] = []
        while line := self._peek():
            if _CONDITION.match(line) or line.startswith(b"diff --git ") or self._at_file_names():
                changes.append(self._change())
            elif _BINARY.fullmatch(line.rstrip()) and not self._lenient:
                raise self._error("it changes a binary file, and only text can be patched")
            elif _HUNK.match(line):
                raise self._error("this hunk follows neither `---` and `+++` lines nor a complete hunk")
            else:
                self._index += 1
        if not changes:
            raise self._error("it holds no unified diff")
        return tuple(changes)

    def _peek(self, ahead: int = 0) -> bytes:
        return self._lines[self._index + ahead] if self._index + ahead < len(self._lines) else b""

    def _next(self) -> bytes:
        self._index += 1
        return self._peek(-1)

    def _at_file_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _change(self) -> FileChange:
        conditions = []
        while condition := _CONDITION.match(self._peek()):
            conditions.append((condition[2], condition[1] == b"if"))
            self._index += 1
        if self._peek().startswith(b"diff --git "):
            return replace(self._git_change(), conditions=tuple(conditions))
        if not self._at_file_names():
            raise self._error("a condition must stand directly before a file's diff")
        return replace(self._plain_change(), conditions=tuple(conditions))

    def _git_change(self) -> FileChange:
        names = self._next().removeprefix(b"diff --git ").rstrip()
        headers = {}
        while header := _GIT_HEADER.match(self._peek()):
            headers[header[1].decode()] = header[2].rstrip()
            self._index += 1
        mode = headers.get("new mode") or headers.get("new file mode")
        if (mode or headers.get("index", b"").partition(b" ")[2]).startswith((b"12", b"16")):
            raise self._error("it changes a link or a submodule, and only text can be patched")
        change = self._plain_change() if self._at_file_names() else FileChange(None, None)
        action = "copy" if "copy from" in headers else "rename"
        if f"{action} from" in headers and f"{action} to" in headers:
            old, new = (self._safe_path(_unquoted(headers[f"{action} {end}"])) for end in ("from", "to"))
            change = replace(change, old=old, new=new, copy=action == "copy")
        elif not change.hunks:
            # The two names are the same, so the middle is where they split, even if they hold spaces.
            path = self._path(names[len(names) // 2 + 1 :])
            change = FileChange(
                None if "new file mode" in headers else path, None if "deleted file mode" in headers else path
            )
        return replace(change, executable=mode.endswith(b"755") if mode else None)

    def _plain_change(self) -> FileChange:
        old, new = self._path(self._next()[4:]), self._path(self._next()[4:])
        hunks = []
        while header := _HUNK.match(self._peek()):
            hunks.append(self._hunk(header))
        if not hunks or not (old or new):
            raise self._error("a file's name and a hunk (`@@ -1,2 +1,3 @@`) are expected")
        # `diff -u a/file.orig a/file` names two files, but renames nothing.
        return FileChange(old and (new or old), new, tuple(hunks))

    def _hunk(self, header: re.Match[bytes]) -> Hunk:
        self._index += 1
        old_left, new_left = int(header[2] or 1), int(header[4] or 1)
        old_start, new_start = int(header[1]) - bool(old_left), int(header[3]) - bool(new_left)
        lines: list[tuple[bytes, bytes]] = []
        while old_left or new_left:
            line = self._next()
            # Editors trim the space from an empty context line, and drop such lines from the file's end.
            mark, text = (line[:1], line[1:]) if line.rstrip(b"\r\n") else (b" ", line or b"\n")
            old_left, new_left = old_left - (mark != b"+"), new_left - (mark != b"-")
            if mark not in _OPPOSITE or min(old_left, new_left) < 0 or self._index > len(self._lines) + 3:
                self._index -= 1
                raise self._error(f"hunk {header[0].decode()} does not have as many lines as its header says")
            if self._peek().startswith(b"\\"):
                self._index += 1
                text = text.removesuffix(b"\n")
            lines.append((mark, text))
        after = self._peek()
        is_change = after.startswith((b"+", b"-")) and after.rstrip() != b"--" and not self._at_file_names()
        if is_change and not self._lenient:
            raise self._error(f"hunk {header[0].decode()} has more lines than its header says")
        return Hunk(header[0].decode(), max(old_start, 0), max(new_start, 0), tuple(lines))

    def _path(self, field: bytes) -> str | None:
        name = _unquoted(field)
        if name == "/dev/null" or _EPOCH.search(field):
            return None
        return self._safe_path(name if name.startswith("/") else name.split("/", self._strip)[-1])

    def _safe_path(self, path: str) -> str:
        if escapes(path) or not path:
            raise InputError(
                "unsafe-patch",
                f"The patch {self._name} names {path!r}, which is outside the source's folder.",
                "Make it again with `git diff` or `git format-patch`, from the top of that source.",
            )
        return "/".join(part for part in path.split("/") if part not in ("", "."))

    def _error(self, reason: str) -> InputError:
        line = min(self._index + 1, len(self._lines))
        return InputError(
            "bad-patch",
            f"Cannot read the patch {self._name}, at line {line}: {reason}.",
            "Make it again with `git diff`, `git format-patch` or `diff -u`.",
        )


def _unquoted(field: bytes) -> str:
    if quoted := _QUOTED.match(field):
        return os.fsdecode(quoted[1].decode("unicode_escape", "replace").encode("latin-1", "replace"))
    return os.fsdecode(field.partition(b"\t")[0].rstrip())
