"""Binaries that were linked to another ONNX Runtime: `verify --consumer`, and upstream's add-on for Node."""

import json
import tarfile

import pytest

from ortbuild.archive.read import unpack_archive
from ortbuild.archive.write import write_archive
from ortbuild.audit.consumers import check_consumer, read_consumer
from tests.archives import make_archive, make_record
from tests.binaries import BARE, ENTRY, Maker
from tests.references.microsoft import npm_package
from tests.sdks import llvm, needs_llvm, write
from tests.web import needs_node

pytestmark = needs_llvm
APPEND = "OrtSessionOptionsAppendExecutionProvider"


@pytest.fixture
def maker(tmp_path):
    return Maker(tmp_path)


def defining(*names):
    return ENTRY + "".join(f"void {name}(void) {{}}" for name in names)


def using(*names):
    return "".join(f"void {name}(void); void use{at}(void) {{ {name}(); }}" for at, name in enumerate(names))


def archive_of(library, **facts):
    stage = library.parents[1] / f"stage-{library.stat().st_mtime_ns}"
    write(stage / "licenses/LICENSE", "A licence")
    (stage / "lib").mkdir()
    library.rename(stage / "lib" / library.name)
    return write_archive(
        stage, make_record(library=f"lib/{library.name}", variant=stage.name, **facts), stage.parent
    )


def verdict(consumer, archive):
    check = check_consumer("app", read_consumer(consumer), *unpack_archive(archive, archive.with_suffix("")))
    return f"{check.status}: {check.detail}"


def elf_runtime(maker, release, *more, name="libonnxruntime.so.1"):
    script = write(maker.scratch / "versions", f"VERS_{release} {{ Ort*; }};")
    return maker.elf(defining(*more), f"-Wl,--version-script={script}", name=name)


@pytest.mark.parametrize(
    ("release", "more", "name", "expected"),
    [
        ("1.21.0", (), "so.1", "passed: it was linked to 1.21"),
        (
            "1.21.1",
            (),
            "so.1",
            "failed: it needs the symbol version VERS_1.21.1, which `--feature earlier-versions`",
        ),
        ("1.28.2", (), "so.1", "failed: it was linked to 1.28, and this build serves API versions up to 21"),
        (
            "1.21.0",
            (f"{APPEND}_CUDA",),
            "so.1",
            f"failed: it needs {APPEND}_CUDA, which comes with `--ep cuda`",
        ),
        ("1.21.0", (), "so.1.21.0", "failed: it asks for the file libonnxruntime.so.1.21.0"),
    ],
)
def test_an_elf_consumer(maker, release, more, name, expected):
    theirs = elf_runtime(maker, release, *more, name=f"libonnxruntime.{name}")
    consumer = maker.elf(using("OrtGetApiBase", *more), theirs, name="libapp.so")
    assert verdict(consumer, archive_of(elf_runtime(maker, "1.21.0"))).startswith(expected)


def test_a_snapshot_does_not_serve_its_own_release(maker):
    consumer = maker.elf(using("OrtGetApiBase"), elf_runtime(maker, "1.21.0"), name="libapp.so")
    assert "API versions up to 20" in verdict(
        consumer, archive_of(elf_runtime(maker, "1.21.0"), snapshot=True)
    )


def test_what_cannot_be_told_is_unverified_and_another_target_fails(maker):
    linux = archive_of(elf_runtime(maker, "1.21.0"))
    assert verdict(maker.elf(name="libapp.so"), linux).startswith("unverified: it is not linked")
    assert verdict(maker.macho(), linux) == "failed: it is for macos aarch64, and this build for linux x86_64"
    assert verdict(maker.elf(name="libarm.so", target="aarch64-linux-gnu"), linux).startswith(
        "failed: it is for"
    )
    definition = write(maker.scratch / "x.def", "LIBRARY onnxruntime.dll\nEXPORTS\nOrtGetApiBase @1 NONAME")
    llvm("llvm-dlltool", "-m", "i386:x86-64", "-d", definition, "-l", imports := maker.scratch / "x.lib")
    flags = ("--target=x86_64-pc-windows-msvc", *BARE, "-Wl,/noentry,/noimplib,/export:use0", imports)
    consumer = maker.compile("app.dll", using("OrtGetApiBase"), *flags)
    assert verdict(consumer, archive_of(maker.pe(), platform="windows")).startswith(
        "unverified: it will load"
    )


def test_the_command_refuses_what_is_no_consumer(maker, ortbuild, tmp_path):
    archive = make_archive(tmp_path)
    for file in (write(tmp_path / "notes.txt", "text"), maker.static((ENTRY, "x86_64-linux-gnu"))):
        assert ortbuild("verify", archive, "--consumer", file).status == 2
    assert "Add --consumer" in ortbuild("verify", archive, "--require", "consumer").stderr


@needs_node
def test_a_package_for_node_has_only_builds_that_its_add_on_can_load(maker, ortbuild, tmp_path):
    upstream = npm_package("onnxruntime-node", "1.21.0")

    def export(*archives):
        options = ("--replaces", "onnxruntime-node", "--node-package", upstream, "--json")
        return ortbuild("export", "npm", *archives, *options)

    def windows(*names, **facts):
        exports = (f"-Wl,/export:{APPEND}{name}" for name in names)
        library = maker.pe(defining(*(APPEND + name for name in names)), *exports)
        return archive_of(library, platform="windows", **facts)

    def mac(*names):
        return archive_of(maker.macho(defining(*names)), platform="macos", arch="aarch64")

    assert "comes with `--ep coreml`" in export(mac()).error["message"]
    # The second has a fourth function too, which is another one.
    for other in (windows("_CPU"), windows("_CPU", "_CUDA", "_Tensorrt")):
        assert "must be directml" in export(other).error["message"]
    newer = archive_of(elf_runtime(maker, "1.22.0"), version="1.22.0")
    assert "is version 1.21.0, and the builds are 1.22.0" in export(newer).error["message"]

    outcome = export(mac(f"{APPEND}_CoreML"), windows("_CPU", "_DML", "Ex_DML", eps=("directml", "cpu")))
    with tarfile.open(tmp_path / outcome.json["file"]) as tar:
        names, package = tar.getnames(), json.load(tar.extractfile("package/package.json"))
    assert [name.removeprefix("package/bin/napi-v3/") for name in names if "/bin/" in name] == [
        *(f"darwin/arm64/{name}" for name in ("libonnxruntime.1.21.0.dylib", "onnxruntime_binding.node")),
        *(f"win32/x64/{name}" for name in ("DirectML.dll", "onnxruntime.dll", "onnxruntime_binding.node")),
    ]
    assert (package["name"], package["dependencies"]) == (
        "onnxruntime-node",
        {"onnxruntime-common": "1.21.0"},
    )
