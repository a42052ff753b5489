"""When builds were added to a manifest that had them already.

That leaves the manifest and its signatures as they are. But a store may have later builds by now, and the
next `publish` must put these in front of them, so the times are kept in a file beside the manifest.
"""

from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortbuild.release.model import Entry, Signed, added_after
from ortbuild.util.files import write_json
from ortbuild.util.outputs import OutputKind

EntryKey = tuple[str, str, str]
_TIMES = OutputKind.matching("a list of added builds", rb'\[\s*\[\s*\[\s*"')


def note_added_again(manifest: Path, signed: Signed, entries: Iterable[Entry]) -> None:
    """The caller holds the manifest's lock."""
    times = read_added_again(manifest) | dict.fromkeys((e.key for e in entries), added_after(signed.entries))
    _TIMES.check_replaceable(_path(manifest))
    write_json(_path(manifest), list(times.items()))


def read_added_again(manifest: Path) -> dict[EntryKey, str]:
    try:
        return dict(TypeAdapter(list[tuple[EntryKey, str]]).validate_json(_path(manifest).read_bytes()))
    except (FileNotFoundError, ValidationError):
        return {}


def _path(manifest: Path) -> Path:
    return manifest.resolve().with_name(f".{manifest.resolve().name}.ortbuild-added")
