"""Packages as others publish them, around the stand-in library and a plugin with no providers."""

import gzip
import subprocess
import zipfile

from ortbuild.verify import loading
from tests.archives import tar_of
from tests.stand_in import HERE, compile_library

VERSION = "1.21.0"


def runtime_bytes(folder, *flags):
    (source := folder / "version.c").parent.mkdir(parents=True, exist_ok=True)
    source.write_text(f'__attribute__((used)) static const char version[] = "{VERSION}";')
    return compile_library(folder / "runtime.so", source, *flags).read_bytes()


def plugin_bytes(folder, *flags):
    source = loading._EMPTY_PLUGIN / "empty.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, *flags, "-o", folder / "plugin.so"], check=True)
    return (folder / "plugin.so").read_bytes()


def headers(folder):
    return {f"{folder}/{file.name}": file.read_bytes() for file in HERE.glob("*.h")}


def write_package(path, files):
    """A zip file, or by its name a tar file, in which a string is a link's target."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix != ".tgz":
        with zipfile.ZipFile(path, "w") as packed:
            for name, data in files.items():
                packed.writestr(name, data)
        return path
    path.write_bytes(gzip.compress(tar_of(files)))
    return path


def small_wheel(folder):
    files = {
        f"onnxruntime/capi/libonnxruntime.so.{VERSION}": runtime_bytes(folder),
        "onnxruntime/LICENSE": "MIT",
    }
    return write_package(folder / f"onnxruntime-{VERSION}-py3-none-any.whl", files)
