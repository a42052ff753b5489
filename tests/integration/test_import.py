"""Packages that somebody else built become archives like any other."""

import json
import subprocess
from pathlib import Path

import pytest

from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.audit.manylinux import glibc_with, libstdcxx_with
from ortbuild.pipeline.ci.forecast import release_blockers
from ortbuild.pipeline.ci.jobs import job_of
from ortbuild.pipeline.importing.contents import find_library, read_parts
from ortbuild.pipeline.importing.describe import describe
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.model import PackageEntry, Variant
from ortbuild.recipe.packages import package_plan
from ortbuild.recipe.tables import tables
from ortbuild.release.file import read_manifest
from ortbuild.util.files import hash_file
from tests.packages import VERSION, headers, plugin_bytes, runtime_bytes, small_wheel, write_package
from tests.references.microsoft import microsoft_node_library, newest_library

REAL = f"libonnxruntime.so.{VERSION}"
ACME = """
extends = "1.21"
[define.eps.acme]
description = "Acme's NPUs"
provider = "AcmeExecutionProvider"
plugin = { libraries = ["acme_ep"], runtimes = ">=1.23", devices = ["npu:acme"] }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return runtime_bytes(tmp_path_factory.mktemp("library"))


@pytest.fixture
def imported(ortbuild):
    def run(*arguments):
        outcome = ortbuild("import", *arguments, "--json")
        assert outcome.status == 0, outcome.stderr
        checks = {check["name"]: check for check in outcome.json["checks"]}
        return Path(outcome.json["archive"]), read_record(Path(outcome.json["archive"])), checks

    return run


def test_a_wheel_loses_its_binding_and_keeps_its_licences(imported, library, tmp_path):
    files = {
        f"onnxruntime/capi/{REAL}": library,
        "onnxruntime/capi/onnxruntime_pybind11_state.cpython-311-x86_64-linux-gnu.so": library + b"1",
        "onnxruntime/capi/__init__.py": "",
        "onnxruntime/LICENSE": "MIT",
        "onnxruntime/ThirdPartyNotices.txt": "Others",
        f"onnxruntime-{VERSION}.dist-info/METADATA": "Name: onnxruntime",
    }
    wheel = write_package(tmp_path / f"my wheels/onnxruntime-{VERSION}-cp311-cp311-linux_x86_64.whl", files)
    archive, record, checks = imported(wheel)
    assert (record.imported, record.variant) == (wheel.name, "linux-x86_64-cpu-imported")
    assert record.sources[0].pin == f"sha256:{hash_file(wheel)}"
    assert [name for name in record.files if name.startswith("lib/")] == [f"lib/{REAL}"]
    assert record.links == {"lib/libonnxruntime.so": REAL, "lib/libonnxruntime.so.1": REAL}
    licences = {Path(name).name for name in record.files if name.startswith("licenses/")}
    assert licences == {"LICENSE", "ThirdPartyNotices.txt", "METADATA"}
    assert (checks["known-answers"]["status"], checks["cmake-consumer"]["reason"]) == (
        "passed",
        "not-applicable",
    )
    assert str(tmp_path) not in record.model_dump_json()
    sbom = json.loads(Path(f"{archive}.cdx.json").read_text())
    assert [(each["name"], each["version"]) for each in sbom["components"]] == [("onnxruntime", VERSION)]


def test_a_release_archive_gets_a_cmake_package_and_the_same_bytes_anywhere(ortbuild, library, tmp_path):
    top = f"onnxruntime-linux-x64-{VERSION}"
    files = {f"{top}/lib/{REAL}": library, f"{top}/lib/libonnxruntime.so": REAL, f"{top}/LICENSE": b"MIT"}
    results = []
    for place in (tmp_path / "a", tmp_path / "b c"):
        package = place / f"{top}.tgz"
        package.parent.mkdir()
        if results:
            package.write_bytes((tmp_path / "a" / package.name).read_bytes())
        else:
            write_package(package, files | headers(f"{top}/include"))
        outcome = ortbuild(
            "import", package, "--json", env={"ORTBUILD_CACHE": str(place / "cache")}, cwd=place
        )
        results.append(outcome.json)
    assert len({hash_file(Path(each["archive"])) for each in results}) == 1
    assert {check["name"]: check["status"] for check in results[0]["checks"]}["cmake-consumer"] == "passed"


def test_a_package_for_many_targets_gives_each(imported, ortbuild, library, tmp_path):
    windows = microsoft_node_library("win32", "x64")
    files = {
        "runtimes/linux-x64/native/libonnxruntime.so": library,
        "runtimes/win-x64/native/onnxruntime.dll": windows.read_bytes(),
        "LICENSE": "MIT",
    }
    package = write_package(tmp_path / f"Microsoft.ML.OnnxRuntime.{VERSION}.nupkg", files | headers("build"))
    record = imported(package)[1]
    assert (record.library, record.links) == (
        "lib/libonnxruntime.so",
        {"lib/libonnxruntime.so.1": "libonnxruntime.so"},
    )
    missing = ortbuild("import", package, "--platform", "macos", "--json").error
    assert missing["next"] == "Pass --platform linux --arch x86_64 or --platform windows --arch x86_64."


@pytest.mark.parametrize(
    ("tag", "platform", "eps", "oldest"),
    [
        ("macosx_14_0_arm64", "macos", ("coreml", "cpu"), "14.0"),
        ("win_amd64", "windows", ("cpu",), "10"),
    ],
)
def test_the_providers_and_floor_of_another_platform_are_read_from_the_file(tag, platform, eps, oldest):
    file = newest_library(tag)
    entry = PackageEntry(file="onnxruntime-1.32.0.zip", digest=f"sha256:{'0' * 64}")
    plan = package_plan(load_recipe("1.21"), Variant(platform=platform, package=entry), BuildHost.current())
    found = find_library(file.parent, plan, "it")
    record = describe(plan, "0" * 64, file.parent, found, {file.name: read_parts(file)})
    assert (record.eps, record.requires["os"], record.api_version) == (eps, oldest, 32)


def test_a_download_must_be_pinned(ortbuild, server, tmp_path):
    wheel = small_wheel(tmp_path / "served")
    url = server.add(f"/{wheel.name}", wheel.read_bytes())
    assert ortbuild("import", url, "--json").error["code"] == "usage"
    wrong = ortbuild("import", url, "--sha256", "0" * 64, "--json")
    assert (wrong.status, wrong.error["code"]) == (4, "hash-mismatch")
    assert ortbuild("import", wheel, "--sha256", "0" * 64).status == 4
    first, second = (
        ortbuild("import", url, "--sha256", hash_file(wheel).upper(), "--json").json for _ in "12"
    )
    assert (first["cached"], second["cached"], first["id"]) == (False, True, second["id"])


@pytest.mark.parametrize(
    ("name", "flags", "code"),
    [
        ("onnxruntime-1.22.0.zip", (), "wrong-package"),
        ("runtime.zip", (), "usage"),
        (f"{VERSION}.zip", ("--ep", "cuda"), "wrong-package"),
        (f"{VERSION}.zip", ("--runtimes", ">=1.23"), "wrong-package"),
        (f"{VERSION}.zip", ("--runtimes", "1.23"), "usage"),
        (f"{VERSION}.zip", ("--platform", "wasm"), "impossible-selection"),
    ],
)
def test_a_claim_that_the_package_does_not_bear_out_is_refused(
    ortbuild, library, tmp_path, name, flags, code
):
    outcome = ortbuild("import", write_package(tmp_path / name, {f"lib/{REAL}": library}), *flags, "--json")
    assert (outcome.status, outcome.error["code"]) == (2, code)
    assert list(tmp_path.glob("dist/*")) == []


def test_a_library_that_would_not_load_is_not_delivered(ortbuild, tmp_path):
    files = {f"lib/{REAL}": runtime_bytes(tmp_path, "-Wl,-z,execstack")}
    outcome = ortbuild("import", write_package(tmp_path / f"{VERSION}.zip", files), "--json")
    assert (outcome.status, "executable-stack" in outcome.error["message"]) == (1, True)
    assert list(tmp_path.glob("dist/*")) == []


def test_a_vendors_plugin_needs_only_a_row(imported, ortbuild, tmp_path):
    (tmp_path / "kernels.c").write_text("int acme_kernels;")
    subprocess.run(["cc", "-shared", "-Wl,-soname,libacme.so.2", "-o", "acme.so", "kernels.c"], cwd=tmp_path)
    plugin = plugin_bytes(tmp_path, "-Wl,--no-as-needed,-rpath,$ORIGIN", tmp_path / "acme.so")
    files = {
        "acme/libacme_ep.so": plugin,
        "acme/libacme_ep.so.3.1.0": plugin,
        "acme/libacme.so.2": (tmp_path / "acme.so").read_bytes(),
        "acme/tuning.json": "{}",
        "acme-3.1.0.dist-info/METADATA": "Name: acme\nRequires-Dist: onnxruntime>=1.25.1",
    }
    wheel = write_package(tmp_path / "acme-3.1.0-py3-none-any.whl", files)
    assert ortbuild("import", wheel, "--json").error["code"] == "no-runtime"

    (tmp_path / "ortbuild.toml").write_text(ACME)
    (tmp_path / "EULA.txt").write_text("Acme's terms")
    offer = ("--manifest", "m.json", "--host", "app", "--versions", "*", "--api", 32)
    archive, record, checks = imported(wheel, "--licence", "EULA.txt", "--runtime", newest_library(), *offer)
    assert (record.variant, record.version) == ("linux-x86_64-acme-plugin-imported", "3.1.0")
    assert (record.library, record.libraries) == ("lib/libacme_ep.so.3.1.0", ("lib/libacme.so.2",))
    assert {"lib/tuning.json", "licenses/EULA.txt"} <= record.files.keys()
    statuses = [checks[name]["status"] for name in ("needed-libraries", "load", "ep:acme", "fallback")]
    assert statuses == ["passed", "passed", "unverified", "passed"]
    (entry,) = read_manifest(tmp_path / "m.json").signed.entries
    assert (entry.requires.runtime, entry.requires.devices) == (">=1.25.1", ["npu:acme"])

    alone = ortbuild("verify", archive, "--require", "load", "--json")
    assert (alone.status, "--runtime" in alone.error["message"]) == (1, True)
    too_old = ortbuild("verify", archive, "--runtime", microsoft_node_library("linux", "x64"), "--json")
    assert (too_old.status, "needs >=1.25.1" in too_old.error["message"]) == (2, True)
    assert ortbuild("export", "firefox", archive, "--json").error["code"] == "not-a-library"
    assert ortbuild("size", archive, "--json").json["components"][0]["name"] == "acme"


def test_a_standard_template_may_be_specialized_in_a_library_beside_it(ortbuild, tmp_path):
    declared = "#include <functional>\nstruct A {};\n"
    declared += "template <> struct std::hash<A> { int operator()(A) const; };\n"
    (tmp_path / "a.cc").write_text(declared + "int std::hash<A>::operator()(A) const { return 1; }")
    (tmp_path / "b.cc").write_text(declared + "int* b() { return new int(std::hash<A>()(A())); }")
    (tmp_path / "lib").mkdir()
    for words in ("a.cc -o lib/liba.so", "b.cc -Llib -la -o lib/libb.so"):
        subprocess.run(["c++", "-shared", "-fPIC", *words.split()], cwd=tmp_path, check=True)

    def status():
        checks = ortbuild("audit", "lib", "--libstdcxx", "3.4.30", "--json").json["checks"]
        return next(check["status"] for check in checks if check["name"] == "libstdc++")

    assert status() == "passed"
    (tmp_path / "lib/liba.so").unlink()
    assert status() == "failed"


def test_a_variant_imports_in_a_build_and_in_ci(ortbuild, tmp_path):
    wheel = small_wheel(tmp_path / "my packages")
    pin = f'{{ file = "my packages/{wheel.name}", digest = "sha256:{hash_file(wheel)}" }}'
    (recipe := tmp_path / "ortbuild.toml").write_text(
        f'extends = "1.21"\nfeatures = ["lto"]\n[ci]\nvariants = ["theirs"]\n'
        f"[variants.theirs]\npackage = {pin}\n"
        f'[variants.gpu]\neps = ["webgpu"]\nfeatures = ["plugin"]\npackage = {pin}\n'
    )
    plan = ortbuild("plan", "--variant", "theirs", "--json").json
    assert (plan["variant"], plan["cmake"], plan["needs"]) == ("linux-x86_64-cpu-imported", {}, [])
    assert ortbuild("doctor", "--variant", "theirs").status == 0
    assert ortbuild("plan", "--variant", "theirs", "--feature", "lto", "--json").status == 2
    assert ortbuild("build", "--variant", "gpu", "--json").error["code"] == "wrong-package"
    blockers = release_blockers(loaded := load_recipe(recipe), job_of(loaded, "gpu"), ["linux-x86_64"])
    assert ["verify_with" in each.next for each in blockers] == [True]

    assert ortbuild("ci", "fetch", "theirs", "--bundle", "sources.tar").status == 0
    wheel.unlink()
    elsewhere = {"ORTBUILD_CACHE": str(tmp_path / "another cache")}
    for step in ("build theirs --bundle sources.tar", "verify theirs --worker linux-x86_64", "manifest"):
        outcome = ortbuild("ci", *step.split(), env=elsewhere)
        assert (outcome.status, "would be refused" in outcome.stderr) == (0, False), outcome.stderr
    (archive,) = tmp_path.glob("artifacts/release/*[0-9a-f].tar.zst")
    assert unpack_archive(archive, tmp_path / "unpacked")[0].imported == wheel.name


def test_each_libstdcxx_is_on_the_systems_of_its_glibc():
    assert [glibc_with(each) for each in ("", "3.4.19", "3.4.21", "3.4.25")] == [
        "2.17",
        "2.17",
        "2.24",
        "2.31",
    ]
    assert [libstdcxx_with(each) for each in ("2.5", "2.28", "2.41")] == ["3.4.19", "3.4.24", "3.4.33"]


def test_no_two_rows_claim_one_plugin_library():
    names = [name for row in tables().eps.values() if row.plugin for name in row.plugin.libraries]
    assert len(names) == len(set(names)) > 2
