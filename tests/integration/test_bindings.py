"""Bindings and their packages for each platform, on the tiny project."""

import hashlib
import io
import json
import plistlib
import shutil
import subprocess
import zipfile
from email.parser import Parser
from pathlib import Path
from xml.etree import ElementTree

import numpy
import pytest
from packaging.version import Version

from ortbuild.archive.read import read_record
from ortbuild.binary.formats import parse_binary
from tests.archives import make_archive
from tests.sdks import android_ndk, android_note, apple_sdk, import_library, msvc_wine, needs_llvm, write
from tests.tiny import ROOT, Tiny

pytestmark = needs_llvm
needs_jdk = pytest.mark.skipif(not shutil.which("javac"), reason="no JDK")
NUMPY = f"numpy={Path(numpy.__file__).parent}"
SOURCES = {
    "requirements.txt": "numpy >= 1.21.6\npackaging  # A comment\nsympy\n",
    "onnxruntime/python/module.c": """#include <patchlevel.h>
#ifdef _WIN32
__declspec(dllexport)
#endif
int PyInit_onnxruntime_pybind11_state(void) {
  int PyOfTheInterpreter(const char*);
  return PyOfTheInterpreter(PY_VERSION);
}
""",
    "onnxruntime/python/package/__init__.py": "import packaging\n",
    "onnxruntime/python/package/capi/__init__.py": "",
    "onnxruntime/python/package/tools/__init__.py": "import sympy\n",
    "java/src/main/java/ai/onnxruntime/Tiny.java": """package ai.onnxruntime;
public class Tiny { static native long base(); }
""",
    "java/src/main/jvm/ai/onnxruntime/Desktop.java": "package ai.onnxruntime; class Desktop {}",
    "java/src/main/android/ai/onnxruntime/Phone.java": "package ai.onnxruntime; class Phone {}",
    "java/src/main/native/tiny.c": f"""const char* OrtGetApiBase(void);
int hidden_helper(void) {{ return 1; }}
#if __has_include(<stdio.h>)
#include "ai_onnxruntime_Tiny.h"
JNIEXPORT jlong JNICALL Java_ai_onnxruntime_Tiny_base(JNIEnv* env, jclass type) {{
#else
__attribute__((visibility("default"))) long Java_ai_onnxruntime_Tiny_base(void) {{
#endif
  return *OrtGetApiBase();
}}
#if defined(__ELF__) && !__has_include(<stdio.h>)
{android_note(24)}
#endif
""",
}


@pytest.fixture
def tiny(tmp_path):
    tiny = Tiny(tmp_path / "tiny", "conda")
    tiny.add({"located": "int located() { return *Caller(); }"})
    for name, text in SOURCES.items():
        write(tiny.source / name, text)
    lines = (ROOT / "tests/tiny/bindings.cmake").read_text().splitlines()
    tiny.extend_project(*lines, before="if(onnxruntime_USE_DNNL)")
    return tiny


@pytest.fixture
def export(ortbuild):
    def run(*arguments):
        outcome = ortbuild("export", *arguments, "--json")
        assert outcome.status == 0, outcome.stderr
        return outcome.json

    return run


def members(file):
    with zipfile.ZipFile(file) as packed:
        assert packed.testzip() is None
        return {name: packed.read(name) for name in packed.namelist()}


def python_home(folder, include):
    write(folder / "python" / include / "patchlevel.h", '#define PY_VERSION "3.12.4"\n')
    return folder / "python"


def metadata_of(files):
    return Parser().parsestr(
        next(data for name, data in files.items() if name.endswith("/METADATA")).decode()
    )


def test_a_wheel_has_the_runtime_once_and_its_tools_only_when_asked(tiny, export, tmp_path):
    built = tiny.build("--feature", "cp313")
    assert built["variant"] == "linux-x86_64-cpu-python-3.13"
    wheel = export("wheel", built["archive"])
    version = f"1.21.0+ortbuild.{built['id'][:12]}"
    assert Path(wheel["file"]).name.startswith("onnxruntime-1.21.0+ortbuild.")
    assert wheel["tag"] == "cp313-cp313-manylinux_2_17_x86_64"
    files = members(tmp_path / wheel["file"])
    assert [name for name in files if ".so" in name] == ["onnxruntime/capi/onnxruntime_pybind11_state.so"]
    assert b"3.13." in files["onnxruntime/capi/onnxruntime_pybind11_state.so"]
    assert not [name for name in files if "/tools/" in name]
    assert metadata_of(files).get_all("Requires-Dist") == ["numpy>=1.21.6", "packaging"]
    assert Version(metadata_of(files)["Version"]) == Version(version)

    named = export("wheel", built["archive"], "--tools", "--name", "onnxruntime-gpu", "--version", "1.21.0")
    files = members(tmp_path / named["file"])
    assert Path(named["file"]).name.startswith("onnxruntime_gpu-1.21.0-")
    assert "onnxruntime/tools/__init__.py" in files
    assert "sympy" in metadata_of(files).get_all("Requires-Dist")


def test_a_universal_wheel_for_macos(tiny, export, tmp_path):
    selection = ("--platform", "macos", "--arch", "universal", "--feature", "python-3.12")
    selection += ("--sdk", apple_sdk(tmp_path))
    refused = tiny.attempt(*selection)
    assert (refused.status, "needs python" in refused.error["message"]) == (3, True)
    built = tiny.build(*selection, "--sdk", python_home(tmp_path, "include/python3.12"), "--sdk", NUMPY)
    wheel = export("wheel", built["archive"])
    assert wheel["tag"] == "cp312-cp312-macosx_14_0_universal2"
    module = members(tmp_path / wheel["file"])["onnxruntime/capi/onnxruntime_pybind11_state.so"]
    assert [part.machine for part in parse_binary(module, "")] == ["x86_64", "aarch64"]


def test_a_wheel_for_windows_links_to_its_python(tiny, export, tmp_path):
    home = python_home(tmp_path, "include")
    import_library(home / "libs/python312.lib", "python312.dll", "PyOfTheInterpreter")
    tiny.toolchain = None
    sdks = ("--sdk", msvc_wine(tmp_path), "--sdk", f"python={home}", "--sdk", NUMPY)
    wrong = tiny.attempt("--platform", "windows", "--feature", "python-3.11", *sdks)
    assert (wrong.status, wrong.error["code"]) == (3, "old-sdk")
    wheel = export("wheel", tiny.build("--platform", "windows", "--feature", "python-3.12", *sdks)["archive"])
    assert wheel["tag"] == "cp312-cp312-win_amd64"
    (module,) = parse_binary(
        members(tmp_path / wheel["file"])["onnxruntime/capi/onnxruntime_pybind11_state.pyd"], ""
    )
    assert "python312.dll" in module.needed


def test_missing_type_information_costs_only_the_patch_that_shares_objects(tiny):
    module = tiny.source / "onnxruntime/python/module.c"
    module.write_text("// Type information\n" + module.read_text().replace("PyOfTheInterpreter", "TAKEN"))
    module.write_text("#define TAKEN PyOfTheInterpreter\n" + module.read_text())
    changes = {
        "python-shares-objects": ("#define TAKEN PyOfTheInterpreter", "#define TAKEN _ZTI4Sink", 1),
        "other": ("// Type information", "// Faster", 2),
    }
    series = ""
    for name, (old, new, line) in changes.items():
        path = "onnxruntime/python/module.c"
        write(
            tiny.folder / f"{name}.patch",
            f"--- a/{path}\n+++ b/{path}\n@@ -{line} +{line} @@\n-{old}\n+{new}\n",
        )
        series += f'[[patches]]\nfile = "{name}.patch"\nkind = "optimization"\n'
    tiny.write_recipe(series)
    built = tiny.build("--feature", "python")
    assert [(each["name"], each["reason"]) for each in built["skipped_patches"]] == [
        ("python-shares-objects.patch", "build-failed")
    ]
    assert not built["plain"]


@pytest.mark.parametrize("option", [("--name", "onnxruntime"), ("--name", "ONNXRuntime.GPU"), ("--tools",)])
def test_the_c_library_never_takes_the_place_of_upstreams_wheel(ortbuild, option, tmp_path):
    outcome = ortbuild("export", "wheel", make_archive(tmp_path), *option, "--json")
    assert (outcome.status, outcome.error["code"]) == (2, "no-binding")
    assert "--feature python" in outcome.error["next"]


@needs_jdk
@pytest.mark.skipif(not Path("/usr/x86_64-w64-mingw32").is_dir(), reason="no MinGW-w64")
def test_one_jar_has_each_desktop(tiny, export, ortbuild, tmp_path):
    selections = (
        (),
        ("--platform", "windows", "--feature", "mingw"),
        ("--platform", "macos", "--arch", "universal", "--sdk", apple_sdk(tmp_path)),
    )
    archives = [tiny.build("--feature", "java", *each)["archive"] for each in selections]
    jar = tmp_path / export("jar", *tiny.folder.glob("out/*.tar.zst"))["file"]
    files = members(jar)
    assert {name.removeprefix("ai/onnxruntime/") for name in files if not name.startswith("META-INF/")} == {
        *("Tiny.class", "Desktop.class"),
        *(f"native/linux-x64/libonnxruntime{each}.so" for each in ("", "4j_jni")),
        *(f"native/win-x64/onnxruntime{each}.dll" for each in ("", "4j_jni")),
        *(
            f"native/osx-{arch}/libonnxruntime{each}.dylib"
            for each in ("", "4j_jni")
            for arch in ("x64", "aarch64")
        ),
    }
    assert files["ai/onnxruntime/Tiny.class"][6:8] == (52).to_bytes(2)  # Java 8
    (windows,) = parse_binary(files["ai/onnxruntime/native/win-x64/onnxruntime4j_jni.dll"], "")
    assert windows.exports == ("Java_ai_onnxruntime_Tiny_base",)
    described = subprocess.check_output(["jar", "--describe-module", "--file", jar], text=True)
    assert "com.microsoft.onnxruntime@1.21.0 automatic" in described

    first = jar.read_bytes()
    export("jar", *archives)
    assert jar.read_bytes() == first
    jar.write_bytes(first[:-1])
    assert ortbuild("export", "jar", *archives, "--json").error["code"] == "file-exists"
    plain = tiny.build()["archive"]
    assert ortbuild("export", "jar", plain, "--json").error["code"] == "no-binding"
    assert (
        "are both for linux x86_64"
        in ortbuild("export", "jar", plain, archives[0], "--json").error["message"]
    )
    assert ortbuild("export", "aar", plain, "--json").error["code"] == "not-a-library"


@needs_jdk
def test_an_aar_has_the_layouts_of_android_and_prefab(tiny, export, ortbuild, tmp_path):
    tiny.toolchain = None
    tiny.add({"noted": f"{android_note(24)}\nint noted() {{ return 1; }}"})
    android = ("--platform", "android", "--sdk", android_ndk(tmp_path))
    archives = [
        tiny.build(*android, "--arch", arch, "--feature", "java")["archive"] for arch in ("arm64", "x64")
    ]
    files = members(tmp_path / export("aar", *archives)["file"])
    manifest = ElementTree.fromstring(files["AndroidManifest.xml"])
    assert (manifest.get("package"), list(manifest.find("uses-sdk").attrib.values())) == (
        "ai.onnxruntime",
        ["24"],
    )
    classes = members(io.BytesIO(files["classes.jar"]))
    assert {name for name in classes if ".class" in name} == {
        "ai/onnxruntime/Tiny.class",
        "ai/onnxruntime/Phone.class",
    }
    prefab = {"schema_version": 2, "name": "onnxruntime", "version": "1.21.0", "dependencies": []}
    assert json.loads(files["prefab/prefab.json"]) == prefab
    module = "prefab/modules/onnxruntime"
    assert {"R.txt", "proguard.txt", f"{module}/module.json", f"{module}/include/onnxruntime_c_api.h"} <= set(
        files
    )
    for abi in ("arm64-v8a", "x86_64"):
        facts = {"abi": abi, "api": 24, "ndk": 27, "stl": "none", "static": False}
        assert json.loads(files[f"{module}/libs/android.{abi}/abi.json"]) == facts
        assert (
            files[f"{module}/libs/android.{abi}/libonnxruntime.so"] == files[f"jni/{abi}/libonnxruntime.so"]
        )
        assert parse_binary(files[f"jni/{abi}/libonnxruntime4j_jni.so"], "")[0].needed == (
            "libonnxruntime.so",
        )

    native = tiny.build(*android, "--arch", "arm")["archive"]
    assert ortbuild("export", "aar", native, *archives, "--json").error["code"] == "no-binding"
    files = members(tmp_path / export("aar", native)["file"])
    assert [name for name in files if name.startswith("jni/")] == ["jni/armeabi-v7a/libonnxruntime.so"]


@pytest.mark.parametrize("static", [False, True])
def test_a_swift_package_names_its_xcframework_by_checksum(tiny, export, ortbuild, static, tmp_path):
    sdk = ("--sdk", apple_sdk(tmp_path, "iPhoneOS"))
    archive = tiny.build("--platform", "ios", "--arch", "arm64", *sdk, *["--feature=static"] * static)[
        "archive"
    ]
    url = "https://example.com/1.21/onnxruntime.zip"
    remote = export("swift", archive, "--url", url)
    file, manifest = tmp_path / remote["file"], tmp_path / remote["folder"] / "Package.swift"
    checksum = hashlib.sha256(file.read_bytes()).hexdigest()
    assert f'.binaryTarget(name: "onnxruntime", url: "{url}", checksum: "{checksum}")' in manifest.read_text()
    assert (
        manifest.read_text().startswith("// swift-tools-version:") and '.iOS("15.1")' in manifest.read_text()
    )
    files = members(file)
    (library,) = plistlib.loads(files["onnxruntime.xcframework/Info.plist"])["AvailableLibraries"]
    framework = f"onnxruntime.xcframework/{library['LibraryIdentifier']}/{library['LibraryPath']}"
    assert {f"{framework}/onnxruntime", f"{framework}/Modules/module.modulemap"} <= set(files)
    settings = ('.linkedLibrary("c++")', '.linkedFramework("Foundation")')
    assert [each in manifest.read_text() for each in settings] == [static, static]
    assert bool(list(manifest.parent.glob("Sources/OnnxRuntimeLinking/*.swift"))) == static

    local = export("swift", archive)
    assert local["checksum"] == checksum and (tmp_path / local["file"]).parent == manifest.parent
    assert f'path: "{read_record(Path(archive)).stem}.xcframework.zip")' in manifest.read_text()
    for bad in ("http://example.com/a.zip", 'https://example.com/a".zip', "https://u:p@example.com/a.zip"):
        assert ortbuild("export", "swift", archive, "--url", bad).status == 2
    manifest.write_text("// swift-tools-version:5.9\n// The user's own\n")
    assert ortbuild("export", "swift", archive, "--json").error["code"] == "file-exists"


@pytest.mark.parametrize("toolchain", ["conda", "gcc"])
def test_earlier_versions_leave_the_builds_own_as_the_default(toolchain, tmp_path):
    tiny = Tiny(tmp_path, toolchain)
    write(tiny.source / "cmake/exports.lds", "VERS_1.21.0 {\n global:\n  OrtGetApiBase;\n local:\n  *;\n};\n")
    record, top = tiny.unpack(tiny.build("--feature", "earlier-versions"))
    symbols = subprocess.check_output(
        ["readelf", "--wide", "--dyn-syms", top / record.library], text=True
    ).split()
    assert [name for name in symbols if name.startswith("OrtGetApiBase@@")] == ["OrtGetApiBase@@VERS_1.21.0"]
    versions = {name.partition("@VERS_")[2] for name in symbols if name.startswith("OrtGetApiBase")}
    assert versions >= {"1.1.0", "1.17.3", "1.20.1", "1.21.1"} and "1.22.0" not in versions
