"""Zip files that have the same bytes for the same contents."""

import io
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ortbuild.archive.write import MTIME
from ortbuild.util.outputs import OutputKind

Members = Mapping[str, Path | bytes | str]
"""By name, a file to copy or the contents."""
_COMMENT = b"Written by ortbuild"


def zipped(members: Members) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        packed.comment = _COMMENT
        for name, content in members.items():
            member = zipfile.ZipInfo(name, time.gmtime(MTIME)[:6])
            member.create_system, member.external_attr = 3, 0o100644 << 16
            data = content.read_bytes() if isinstance(content, Path) else content
            packed.writestr(member, data, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


def zip_kind(description: str) -> OutputKind:
    return OutputKind(description, lambda file: file.read_bytes().endswith(_COMMENT))
