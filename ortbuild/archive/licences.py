"""Licence texts: a dependency's part of a Debian package's, and all of a build's in one file."""

import re
from collections.abc import Mapping

FOLDER = "licenses"
JOINED = "LICENSES.txt"
_DEBIAN_FORMAT = re.compile(rb"Format: https?://www\.debian\.org/doc/packaging-manuals/copyright-format/")
_FILES = re.compile(rb"Files:(.*(?:\n[ \t].*)*)")
_LICENCE = re.compile(rb"^License: *(.*)", re.MULTILINE)


def part_for(name: str, text: bytes) -> bytes:
    """All of `text`, or of a Debian copyright file in which `name` is a folder, only what covers that.

    Boost's lists every file of a hundred libraries, in 2 MB.
    """
    header, *paragraphs = re.split(rb"\n[ \t]*\n", text.strip())
    if not _DEBIAN_FORMAT.match(header):
        return text
    folder, kept, is_a_part = name.encode(), [], False
    for paragraph in paragraphs:
        if files := _FILES.match(paragraph):
            own = [pattern for pattern in files[1].split() if folder in pattern.split(b"/")[:-1]]
            is_a_part |= bool(own)
            if patterns := own or [pattern for pattern in files[1].split() if pattern == b"*"]:
                kept.append(b"\n ".join([b"Files:", *patterns]) + paragraph[files.end() :])
    if not is_a_part:
        return text
    used = {word for each in kept for line in _LICENCE.findall(each) for word in re.split(rb"[ ,]+", line)}
    texts = [each for each in paragraphs if (found := _LICENCE.match(each)) and used & {*found[1].split()}]
    return b"\n\n".join([header.splitlines()[0], *kept, *texts]) + b"\n"


def joined(licences: Mapping[str, bytes]) -> bytes:
    """For a web server, beside a module. The keys are paths in the archive."""
    return b"".join(
        f"===== {name.removeprefix(f'{FOLDER}/')} =====\n\n".encode() + text.rstrip() + b"\n\n"
        for name, text in sorted(licences.items())
    )
