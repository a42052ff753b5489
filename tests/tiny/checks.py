"""The checks that only read files, as the tiny project runs no model."""

import tempfile
from pathlib import Path

from ortbuild.archive.read import unpack_archive
from ortbuild.audit.run import audit_build
from ortbuild.verify.contents import check_contents


def check_files(archive, *_, **__):
    with tempfile.TemporaryDirectory() as folder:
        record, top = unpack_archive(archive, Path(folder) / "unpacked")
        return (check_contents(record, top), *audit_build(record, top))
