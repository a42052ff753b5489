"""Every promise, crossed with every kind of file: each gets a row, and fails where a file can break it."""

import io
import tarfile
from dataclasses import fields

import pytest

from ortbuild.audit.inputs import Requirements
from ortbuild.audit.run import audit
from ortbuild.binary.wasm import sections
from ortbuild.checks.result import problems
from ortbuild.cli.audit import command
from ortbuild.recipe.plan import AuditPolicy
from ortbuild.size.report import measure
from ortbuild.util.errors import InputError
from tests.archives import make_archive
from tests.binaries import BARE, ENTRY, GUARDED, LINUX, MAC, NEEDS_V3, WINDOWS, Maker, calling
from tests.sdks import android_note, import_library, llvm, needs_llvm, write

pytestmark = needs_llvm
WASM, ANDROID, INTEL_MAC = "wasm32-unknown-emscripten", "aarch64-linux-android24", "x86_64-apple-macos13.3"
MD, MT = "-fms-runtime-lib=dll", "-fms-runtime-lib=static"
FAULTY = (
    "void __isoc23_strtol(void), _ZSt28__throw_bad_array_new_lengthv(void), xnn_run(void), OWN(void);"
    '__attribute__((dllexport)) const char* leak(void) { return "/builds/0123abcd"; }'
    "void OrtGetApiBase(void) { __isoc23_strtol(); _ZSt28__throw_bad_array_new_lengthv(); xnn_run(); OWN(); }"
)
"""It breaks every promise that source code can."""


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path)


def universal(make, makers):
    slices = [maker().rename(make.scratch / f"slice{at}") for at, maker in enumerate(makers)]
    llvm("llvm-lipo", "-create", *slices, "-output", make.folder / "universal")
    return make.folder / "universal"


def faulty_static(make, target, *flags, own="own", format="gnu"):
    return make.static((FAULTY, target, f"-DOWN={own}", *flags), format=format)


def faulty_macho(make, target=MAC):
    needed = make.macho("", name="libre2.dylib", target=target)
    return make.macho(FAULTY, needed, "-Wl,-undefined,dynamic_lookup,-no_adhoc_codesign", target=target)


def faulty_pe(make):
    names = ("__isoc23_strtol", "_ZSt28__throw_bad_array_new_lengthv", "xnn_run")
    theirs = import_library(make.scratch / "a.lib", "other.dll", *names)
    return make.pe(FAULTY, theirs, import_library(make.scratch / "b.lib", "VCRUNTIME140.dll", "OWN"))


def wasm_module(make, source=FAULTY):
    flags = ("--target=wasm32", "-nostdlib", "-Wl,--no-entry,--export-all,--allow-undefined")
    return make.compile("a.wasm", source, *flags, "-fno-pic")


KINDS = {
    "ELF": lambda m: m.elf(FAULTY, m.versioned("libre2.so", "A", "OWN")),
    "ELF for Android": lambda m: m.elf(
        android_note(24) + FAULTY, m.elf("", name="libre2.so", target=ANDROID), target=ANDROID
    ),
    "Mach-O": faulty_macho,
    "Mach-O slices": lambda m: universal(m, [lambda: faulty_macho(m), lambda: faulty_macho(m, INTEL_MAC)]),
    "PE": faulty_pe,
    "wasm": wasm_module,
    "static ELF": lambda m: faulty_static(m, LINUX, own="__errno_location"),
    "static ELF for Android": lambda m: faulty_static(m, ANDROID, own="__errno"),
    "static Mach-O": lambda m: faulty_static(m, MAC, format="darwin"),
    "static Mach-O slices": lambda m: universal(
        m, [lambda each=each: faulty_static(m, each, format="darwin") for each in (MAC, INTEL_MAC)]
    ),
    "static COFF": lambda m: faulty_static(m, WINDOWS, MD, format="coff"),
    "static wasm": lambda m: faulty_static(m, WASM),
    "static bitcode for Linux": lambda m: faulty_static(m, LINUX, "-flto"),
    "static bitcode for macOS": lambda m: faulty_static(m, MAC, "-flto", format="darwin"),
    "static bitcode for Windows": lambda m: faulty_static(m, WINDOWS, "-flto", MD),
    "import library": lambda m: import_library(m.folder / "a.lib", "onnxruntime.dll", "OrtGetApiBase"),
}
BITCODE = {kind for kind in KINDS if "bitcode" in kind}
MACHO = {kind for kind in KINDS if "Mach-O" in kind}
LINKED = {kind for kind in KINDS if not kind.startswith(("static", "import"))}
# Bitcode packs its strings, but for Windows it also names a symbol after each.
UNSEARCHED = {"static bitcode for Linux", "static bitcode for macOS", "import library"}
NATIVE = KINDS.keys() - BITCODE - {"wasm", "static wasm", "import library"}
# A value that each file breaks, and the kinds that can show it. Every other kind must be unverified.
PROMISES = {
    "platform": ("ios", KINDS.keys()),
    "arch": ("arm", KINDS.keys()),
    "simulator": (True, KINDS.keys()),
    "glibc": ("2.28", {"ELF", "static ELF"}),
    "libstdcxx": ("3.4.25", {"ELF", "static ELF"}),
    "os": ("5", {*MACHO, "PE", "ELF for Android", "static bitcode for macOS"}),
    "cpu": ("x86-64", set()),
    "c_runtime": ("static", {"PE", "static COFF"}),
    "hardened": (True, NATIVE),
    "signed": (True, {"Mach-O", "Mach-O slices", "PE"}),
    "allow_libraries": (("libmine*",), NATIVE),
    "allow_exports": (("mine",), {*LINKED, "static ELF", "static ELF for Android"}),
    "private_paths": (("0123abcd",), KINDS.keys() - UNSEARCHED),
}
CHECKS = {each.name: each.metadata["check"] for each in fields(Requirements) if each.metadata}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {kind: maker(Maker(tmp_path_factory.mktemp("kind"))) for kind, maker in KINDS.items()}


def row(file, name, **promises):
    (found,) = (check for check in audit(file, promises) if check.name == name)
    return found


def test_every_requirement_and_flag_is_a_promise_in_the_table():
    assert CHECKS.keys() == PROMISES.keys()
    assert {each.name for each in fields(Requirements)} - CHECKS.keys() == {
        "is_runtime",
        "skip",
        "unpromised",
    }
    assert {each.name for each in command.params} - CHECKS.keys() == {"file", "skip", "required", "as_json"}


@pytest.mark.parametrize("promise", PROMISES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_broken_promise_fails_or_is_unverified(files, kind, promise):
    value, shown_by = PROMISES[promise]
    check = row(files[kind], CHECKS[promise], **{promise: value})
    expected = "failed" if kind in shown_by else "unverified"
    # An import library has nothing of the source. Of bitcode, only the names in it are searched.
    if (kind, promise) == ("import library", "allow_libraries") or (
        promise == "private_paths" and kind not in shown_by
    ):
        expected = "passed"
    assert check.status == expected, check


def test_a_flag_that_cannot_apply_is_reported_and_can_be_required(files, ortbuild):
    flags = (files["wasm"], "--c-runtime", "static", "--json")
    outcome = ortbuild("audit", *flags)
    (check,) = (check for check in outcome.json["checks"] if check["name"] == "c-runtime")
    assert (outcome.status, check["status"], "does not apply" in check["detail"]) == (0, "unverified", True)
    assert ortbuild("audit", *flags, "--require", "all").status == 1


def test_a_folder_names_the_files_that_a_promise_does_not_apply_to(make):
    make.pe()
    import_library(make.folder / "onnxruntime.lib", "onnxruntime.dll", "OrtGetApiBase")
    check = row(make.folder, "c-runtime", c_runtime="static")
    assert (check.status, "does not apply to onnxruntime.lib" in check.detail) == ("passed", True), check


def mismatch(key, value):
    return f'#pragma detect_mismatch("{key}", "{value}")\n'


@pytest.mark.parametrize(
    ("members", "expected", "status", "words"),
    [
        ([("", MD), ("", MD)], "static", "failed", "with /MD, but it should be static"),
        ([("", MT), ("", MT)], "dynamic", "failed", "with /MT, but it should be dynamic"),
        ([("", MT), ("", MD)], None, "failed", "/MD (a-long-name-for-member-1.o)"),
        ([("", MT), ("", f"{MT}_dbg")], "static", "failed", "/MTd"),
        ([("", f"{MD}_dbg")], None, "failed", "debug runtime"),
        ([("", MT), (mismatch("RuntimeLibrary", "MD_DynamicRelease"),)], "static", "failed", "mixes C"),
        ([(mismatch("_ITERATOR_DEBUG_LEVEL", n), MT) for n in "02"], None, "failed", "_ITERATOR_DEBUG"),
        ([("", MT), (mismatch("RuntimeLibrary", "MT_StaticRelease"),), ("",)], "static", "passed", "/MT"),
        ([("", MD)], "dynamic", "passed", "/MD"),
        ([("",)], "static", "unverified", "names none"),
        ([("", MT), ("", MD, "-flto")], "static", "unverified", "a-long-name-for-member-1.o"),
    ],
)
def test_the_c_runtime_of_a_static_library_is_read_from_each_member(make, members, expected, status, words):
    library = make.static(*((source, WINDOWS, *flags) for source, *flags in members), format="coff")
    check = row(library, "c-runtime", c_runtime=expected)
    assert (check.status, words in check.detail) == (status, True), check


def static_slices(make, first, second):
    members = ([(each, MAC) for each in first], [(each, INTEL_MAC) for each in second])
    return universal(make, [lambda each=each: make.static(*each, format="darwin") for each in members])


@pytest.mark.parametrize(
    ("name", "maker", "promises", "status", "words"),
    [
        (
            "needed-libraries",
            lambda m: static_slices(m, [calling("xnn_f"), "void xnn_f(void) {}"], [calling("xnn_f")]),
            {},
            "failed",
            "(x86_64): it calls",
        ),
        (
            "exports",
            lambda m: universal(m, [m.macho, lambda: m.macho("", target=INTEL_MAC)]),
            {"is_runtime": True},
            "failed",
            "(x86_64): OrtGetApiBase is not exported",
        ),
        (
            "architecture",
            lambda m: m.static((ENTRY, MAC), ("", INTEL_MAC)),
            {"arch": "universal"},
            "failed",
            "such a mix",
        ),
        ("architecture", lambda m: m.static((ENTRY, LINUX), ("", WINDOWS)), {}, "failed", "such a mix"),
        (
            "architecture",
            lambda m: m.static((calling("__errno_location"), "aarch64-linux-gnu")),
            {"platform": "android"},
            "failed",
            "not for android",
        ),
        (
            "minimum-os",
            lambda m: m.static((ENTRY, MAC), (ENTRY, "arm64-apple-none-macho"), format="darwin"),
            {"os": "13.3"},
            "unverified",
            "member-1.o",
        ),
        (
            "executable-stack",
            lambda m: m.static((ENTRY, LINUX), ("", LINUX, "-flto")),
            {},
            "unverified",
            "member-1.o",
        ),
        (
            "executable-stack",
            lambda m: m.changed(m.static((ENTRY, LINUX)), b".note.GNU-stack", b".note.something"),
            {},
            "failed",
            "member-0.o needs one",
        ),
        (
            "hardening",
            lambda m: m.static((GUARDED, LINUX, "-fstack-protector-all"), ("", LINUX)),
            {"hardened": True},
            "unverified",
            "1 of its 2",
        ),
        (
            "hardening",
            lambda m: m.static((ENTRY, WINDOWS, "-Xclang", "-cfguard"), format="coff"),
            {"hardened": True},
            "unverified",
            "1 of its 1",
        ),
        ("libstdc++", lambda m: m.static((ENTRY, LINUX)), {"libstdcxx": ""}, "passed", "none"),
        ("libstdc++", lambda m: m.static((calling("_Znwm"), LINUX)), {"libstdcxx": ""}, "failed", "_Znwm"),
    ],
)
def test_each_slice_and_member_counts(make, name, maker, promises, status, words):
    check = row(maker(make), name, **promises)
    assert (check.status, words in check.detail) == (status, True), check


def test_a_record_promises_nothing_that_its_platform_lacks_and_a_skip_is_shown(make, tmp_path):
    archive = make_archive(
        tmp_path,
        wasm_module(make, ENTRY).read_bytes(),
        platform="wasm",
        arch="wasm32",
        requires={},
        features=("hardening",),
        audit=AuditPolicy(("libcrypto.so.3",), ("soname", "build-paths")),
    )
    checks = audit(archive, {})
    assert [(check.name, check.status, "skipped" in check.detail) for check in checks] == [
        ("architecture", "passed", False),
        ("soname", "unverified", True),
        ("build-paths", "passed", True),
    ]
    assert (problems(checks, ["all"]), len(problems(checks, ["soname"]))) == ([], 1)


def test_a_damaged_library_in_an_archive_drops_no_promise(make, tmp_path):
    checks = audit(make_archive(tmp_path, make.elf().read_bytes()[:-9], requires={"glibc": "2.28"}), {})
    statuses = {check.name: check.status for check in checks}
    assert (statuses["architecture"], statuses["glibc"]) == ("failed", "unverified")


OTHER = "void other(void) {}"
MAIN = "void OrtGetApiBase(void); int main(void) { OrtGetApiBase(); }"


def elf_library(make, source=ENTRY, versions=None, **options):
    script = [f"-Wl,--version-script={write(make.scratch / 'versions', versions)}"] if versions else []
    return make.elf(source, *script, **options)


def elf_program(make, library, *flags, name="program"):
    flags += ("-Wl,-e,main,--dynamic-linker=/lib64/ld-linux-x86-64.so.2",)
    return make.compile(name, MAIN, f"--target={LINUX}", "-fuse-ld=lld", "-nostdlib", library, *flags)


OLD, NEW = "VERS_1.21.0 { OrtGetApiBase; };", "VERS_1.21.1 { OrtGetApiBase; };"


@pytest.mark.parametrize(
    ("linked_with", "source", "shipped", "words"),
    [
        (OLD, ENTRY, OLD, None),
        (None, ENTRY, NEW, None),
        (OLD, ENTRY, "VERS_1.21.0 { };", None),
        (OLD, ENTRY, NEW, "VERS_1.21.0, which libonnxruntime.so does not define (it has VERS_1.21.1)"),
        (OLD, ENTRY, None, "VERS_1.21.0, which"),
        (OLD, ENTRY, f"VERS_1.21.0 {{ }}; {NEW}", "OrtGetApiBase@VERS_1.21.0, which"),
        (OLD, OTHER, "VERS_1.21.0 { other; };", "OrtGetApiBase@VERS_1.21.0, which"),
        (None, OTHER, None, "OrtGetApiBase, which is not in libonnxruntime.so"),
    ],
)
def test_a_program_finds_its_versions_and_symbols_beside_it(make, linked_with, source, shipped, words):
    elf_program(make, elf_library(make, ENTRY, linked_with))
    elf_library(make, source, shipped)
    check = row(make.folder, "needed-libraries")
    assert (check.status, (words or "") in check.detail) == ("failed" if words else "passed", True), check


def test_a_library_is_followed_along_a_run_path_and_a_link(make):
    (make.folder / "bin").mkdir()
    elf_program(make, elf_library(make, ENTRY, OLD), "-Wl,-rpath,$ORIGIN/..", name="bin/program")
    link = elf_library(make, ENTRY, NEW)
    link.symlink_to(link.rename(make.folder / "libonnxruntime.so.1.21.1").name)
    check = row(make.folder, "needed-libraries", allow_libraries=("libonnxruntime.so",))
    assert (check.status, "VERS_1.21.0" in check.detail) == ("failed", True), check


def test_only_a_plug_in_may_leave_a_symbol_to_its_host(make):
    source = "void f(void); int main(void) { f(); }"
    library = make.elf("void f(void) {}", name="libf.so")
    make.elf(source, library, name="plug-in.so")
    program = make.compile(
        "p", source, f"--target={LINUX}", "-fuse-ld=lld", "-nostdlib", "-Wl,-e,main", library
    )
    make.elf(OTHER, name="libf.so")
    assert row(make.folder, "needed-libraries").detail == "p: it needs f, which is not in libf.so"
    program.unlink()
    assert row(make.folder, "needed-libraries").status == "passed"


def macho_user(make):
    make.macho(calling("f"), make.macho("void f(void) {}", name="libf.dylib"))
    return lambda source, **options: make.macho(source, name="libf.dylib", **options)


def pe_user(make):
    make.needing("F.DLL")
    flags = (*BARE, "-Wl,/noentry,/noimplib")
    return lambda source, target=WINDOWS: make.compile(
        "f.dll", f"__declspec(dllexport) {source}", f"--target={target}", *flags
    )


@pytest.mark.parametrize(("user", "foreign"), [(macho_user, INTEL_MAC), (pe_user, "aarch64-pc-windows-msvc")])
def test_mach_o_and_pe_imports_are_found_too(make, user, foreign):
    ship = user(make)
    ship("void f(void) {}")
    assert row(make.folder, "needed-libraries").status == "passed"
    ship(OTHER)
    assert "it needs f, which" in row(make.folder, "needed-libraries").detail
    ship("void f(void) {}", target=foreign)
    check = row(make.folder, "needed-libraries")
    assert (check.status, "library for" in check.detail) == ("failed", True), check


def without_section_headers(make):
    llvm("llvm-objcopy", "--strip-sections", file := make.elf())
    return file


def signed_pe(make):
    """With a table of certificates after its last section."""
    data = bytearray((file := make.pe()).read_bytes())
    directory = int.from_bytes(data[60:64], "little") + 24 + 112 + 8 * 4
    data[directory : directory + 8] = len(data).to_bytes(4, "little") + (64).to_bytes(4, "little")
    file.write_bytes(data + bytes(64))
    return file


def pe_with_symbols(make):
    """As GNU ld writes it, with no padding after the names."""
    file = make.pe(ENTRY, "-Wl,/debug:symtab")
    file.write_bytes(file.read_bytes().rstrip(b"\0") + b"\0")
    return file


WHOLE = KINDS | {
    "ELF without sections": without_section_headers,
    "signed PE": signed_pe,
    "PE with symbols": pe_with_symbols,
    **{
        f"object for {target} {flag}": lambda m, flags=(f"--target={target}", flag): m.compile(
            "a.o", ENTRY, *flags, "-c"
        )
        for target, flag in [(LINUX, "-O"), (MAC, "-O"), (WINDOWS, "-O"), (LINUX, "-flto")]
    },
}


def assert_refused(file, data):
    file.write_bytes(data)
    for read in (measure, lambda file: audit(file, {})):
        with pytest.raises(InputError, match=r"damaged|cut short"):
            read(file)


@pytest.mark.parametrize("kind", WHOLE)
def test_a_file_with_its_end_cut_off_is_refused(make, kind):
    data = (file := WHOLE[kind](make)).read_bytes()
    assert measure(file).bytes == len(data)
    # One byte can be a static library's padding.
    for cut in (2, 3, 17, 100, len(data) // 2):
        assert_refused(file, data[:-cut])


@pytest.mark.parametrize(("target", "format"), [(LINUX, "gnu"), (MAC, "darwin"), (WINDOWS, "coff")])
def test_so_is_a_static_library_that_ends_between_two_members(make, target, format):
    data = (file := make.static((ENTRY, target), (OTHER, target), format=format)).read_bytes()
    assert_refused(file, data[: data.rindex(b"`\n") - 58])


def test_so_is_a_module_that_ends_between_two_sections(make):
    data = (file := wasm_module(make, OTHER)).read_bytes()
    code = next(body for name, body in sections(data) if name == "code")
    assert_refused(file, data[: data.rindex(b"\x0a", 0, code.position)])


def test_so_is_a_tar_file_that_ends_between_two_members(make, tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.add(make.elf(), "a.so")
        end = tar.offset
        tar.add(make.pe(), "b.dll")
    (file := tmp_path / "a.tar").write_bytes(packed.getvalue()[:end])
    with pytest.raises(InputError, match="cut short"):
        audit(file, {})


@pytest.mark.parametrize(
    ("maker", "needs"),
    [
        (lambda m: m.for_x86_64_v3(), "x86-64-v3"),
        (lambda m: m.static((ENTRY, LINUX), (NEEDS_V3, LINUX)), "x86-64-v3"),
        (lambda m: m.static((ENTRY, "x86_64h-apple-macos13.3"), format="darwin"), "x86-64-v3"),
        (lambda m: m.static((ENTRY, "arm64e-apple-ios15.1"), format="darwin"), "armv8.3-a+aes+sha2"),
    ],
)
def test_a_file_that_declares_a_newer_processor_fails(make, ortbuild, maker, needs):
    file = maker(make)
    outcome = ortbuild("audit", file, "--cpu", "nehalem" if "x86" in needs else "Cortex-A72", "--json")
    assert any(f"it needs {needs}, and the floor is" in each["message"] for each in outcome.json["errors"])
    assert row(file, "processor", cpu=needs).status == row(file, "processor").status == "unverified"


def test_only_a_processor_that_the_user_names_holds_back_require_all(make, tmp_path):
    archive = make_archive(tmp_path, make.elf().read_bytes(), requires={"cpu": "x86-64"})
    assert problems([row(archive, "processor")], ["all"]) == []
    assert problems([row(archive, "processor", cpu="x86-64")], ["all"])


@pytest.mark.parametrize(("library", "status"), [("libvendor.so", "passed"), ("libstdc++.so.6", "failed")])
def test_a_shipped_library_may_specialize_a_standard_template_unless_it_is_libstdcxx(make, library, status):
    symbol = "_ZNKSt4hashI4MineEclERKS0_"
    make.elf(calling(symbol), make.elf(f"void {symbol}(void) {{}}", name=library))
    assert row(make.folder, "libstdc++", libstdcxx="3.4.19").status == status
