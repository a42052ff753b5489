"""Small archives with real records, for tests."""

import hashlib
import io
import random
import struct
import tarfile

import zstandard

from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive
from ortbuild.util.files import remove
from ortbuild.util.link_copies import LINKS_ARE_COPIES

LIBRARY = "lib/libonnxruntime.so.1.21.0"


def calls(arch):
    """Machine code that calls a few functions from many places."""
    targets = enumerate(random.Random(0).choices(range(0, 4000, 500), k=20_000))
    if arch == "aarch64":
        return b"".join(struct.pack("<I", 0x94000000 | (to - at) & 0x03FFFFFF) for at, to in targets)
    return b"".join(struct.pack("<Bi", 0xE8, to - 5 * at) for at, to in targets)


def make_record(**changes):
    values = {
        "recipe": "onnxruntime-1.21",
        "version": "1.21.0",
        "api_version": 21,
        "snapshot": False,
        "variant": "linux-x86_64-cpu",
        "platform": "linux",
        "arch": "x86_64",
        "eps": ("cpu",),
        "providers": ("CPUExecutionProvider",),
        "features": (),
        "requires": {"glibc": "2.28"},
        "library": LIBRARY,
        "source_set": "git",
        "sources": (),
        "patches": (),
        "cmake": {},
        "toolchain": {},
        "unity": True,
    } | changes
    return Record(**{"id": hashlib.sha256(repr(values).encode()).hexdigest()} | values)


def make_folder(folder, library=b"a library", name=LIBRARY):
    (folder / "lib").mkdir(parents=True)
    (folder / "include").mkdir()
    (folder / "include/api.h").write_bytes(b"int f(void);\n")
    (folder / name).write_bytes(library)
    if LINKS_ARE_COPIES:
        (folder / "lib/link.so").write_bytes(library)
    else:
        (folder / "lib/link.so").symlink_to(name.removeprefix("lib/"))
    return folder


def make_archive(out_dir, contents=b"a library", **changes):
    record = make_record(**changes)
    remove(out_dir / f"stage-{record.id}")
    record = record.model_copy(update={"links": {"lib/link.so": record.library.removeprefix("lib/")}})
    return write_archive(
        make_folder(out_dir / f"stage-{record.id}", contents, record.library), record, out_dir
    )


def forge(path, members):
    """An archive that the tool would not write. A member is bytes, or a string for a link's target."""
    path.write_bytes(zstandard.compress(tar_of(members)))
    return path


def tar_of(members):
    """A string is a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, value in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, str):
                member.type, member.linkname = tarfile.SYMTYPE, value
                tar.addfile(member)
            else:
                member.size = len(value)
                tar.addfile(member, io.BytesIO(value))
    return packed.getvalue()
