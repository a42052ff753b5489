"""Whether an unpacked archive has the files in its record, and no others."""

from pathlib import Path

from ortbuild.archive.contents import differences
from ortbuild.archive.record import Record
from ortbuild.checks.result import Check


def check_contents(record: Record, top: Path) -> Check:
    """Files, hashes and links are the record's, with nothing extra. If not, nothing else is checked."""
    if mismatches := differences(record, top):
        return Check("contents", "failed", "; ".join(mismatches))
    return Check("contents", "passed", f"{len(record.files)} files and {len(record.links)} links as recorded")
