"""Vendors' SDKs are recognized as they are shipped, and in the versions that a release can use."""

from types import SimpleNamespace

import pytest
from packaging.specifiers import SpecifierSet

from ortbuild.compile.static import _system_libraries
from ortbuild.recipe.tables import tables
from ortbuild.toolchains.sdks import recognize
from tests.recipe_support import FEDORA, plan_of
from tests.sdks import write

OLD_TENSORRT = "#define NV_TENSORRT_MAJOR 10 //!< Major.\n#define NV_TENSORRT_MINOR 4 //!< Minor.\n"
NEW_TENSORRT = (
    "#define TRT_MAJOR_ENTERPRISE 10\n#define TRT_MINOR_ENTERPRISE 14\n"
    "#define NV_TENSORRT_MAJOR TRT_MAJOR_ENTERPRISE\n#define NV_TENSORRT_MINOR TRT_MINOR_ENTERPRISE\n"
)
OPENVINO = "set(PACKAGE_VERSION_MAJOR 2025)\nset(PACKAGE_VERSION_MINOR 3)\n"


@pytest.mark.parametrize(
    ("name", "marker", "text", "version"),
    [
        ("tensorrt", "include/NvInferVersion.h", OLD_TENSORRT, "10.4"),
        ("tensorrt", "include/x86_64-linux-gnu/NvInferVersion.h", NEW_TENSORRT, "10.14"),
        ("openvino", "runtime/cmake/OpenVINOConfig-version.cmake", OPENVINO, "2025.3"),
        ("openvino", "lib/cmake/openvino2025.3.0/OpenVINOConfig-version.cmake", OPENVINO, "2025.3"),
        ("openvino", "openvino/cmake/OpenVINOConfig-version.cmake", OPENVINO, "2025.3"),
    ],
)
def test_layout(tmp_path, name, marker, text, version):
    write(tmp_path / marker, text)
    assert recognize(name, tables().sdks[name], tmp_path).version == version


@pytest.mark.parametrize(
    ("name", "usable", "later"), [("openvino", "2025.4", "2026"), ("tensorrt", "10.14", "11")]
)
def test_a_major_version_from_after_the_release_is_refused(name, usable, later):
    (need,) = (need for need in plan_of(FEDORA, eps=(name,)).needs if need.name == name)
    assert list(SpecifierSet(need.versions).filter([usable, later])) == [usable]


def test_directml_is_verified_with_the_library_for_its_processor():
    needs = plan_of(FEDORA, platform="windows", arch="aarch64", eps=("directml",)).needs
    assert [need.libraries for need in needs if need.name == "directml"] == [("bin/arm64-win",)]


@pytest.mark.parametrize(
    "path", ["sdks/directml/bin/x64-win/DirectML.lib", r'"C$:\Program Files\DirectML.lib"']
)
def test_a_static_library_names_an_import_library_that_upstream_gives_by_path(tmp_path, path):
    write(tmp_path / "build.ninja", f"build a.dll: LINK a.obj\n  LINK_LIBRARIES = {path} d3d12.lib\n")
    assert _system_libraries(SimpleNamespace(root=tmp_path), "a.dll") == ["DirectML", "d3d12"]
