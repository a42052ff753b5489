"""The features for bindings, in a Plan."""

import pytest

from ortbuild.recipe.bindings import RUNNING_PYTHON
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.util.errors import InputError

HOST = BuildHost("linux", "x86_64")


def plan(*features, **more):
    return resolve(Selection(features=features, **more), HOST)


def test_a_python_build_names_its_version():
    assert plan("python").variant == f"linux-x86_64-cpu-python-{RUNNING_PYTHON}"
    assert plan("Python3.10").variant == "linux-x86_64-cpu-python-3.10"
    assert {need.name: need.versions for need in plan("cp310").needs} == {
        "python": "==3.10.*",
        "numpy": ">=2",
    }
    assert plan("python-3.12", no_features=("python",)) == plan()


def test_only_a_binding_unpacks_and_fetches_what_it_needs():
    def parts(*features):
        runtime, *others = plan(*features).sources
        return {"docs", "java"} - set(runtime.skip), {"pybind11", "dlpack"} & {each.name for each in others}

    assert parts() == (set(), set())
    assert parts("java") == ({"java"}, set())
    assert parts("python") == ({"docs"}, {"pybind11", "dlpack"})


@pytest.mark.parametrize(
    ("features", "platform"),
    [
        (("python-3.11", "python-3.12"), None),
        (("python", "static"), None),
        (("python", "no-exceptions"), None),
        (("python", "mingw"), "windows"),
        (("python",), "wasm"),
        (("java",), "ios"),
        (("java", "static"), None),
        (("earlier-versions",), "macos"),
    ],
)
def test_what_cannot_work_is_refused(features, platform):
    with pytest.raises(InputError) as caught:
        plan(*features, platform=platform)
    assert caught.value.problems[0].code == "impossible-selection"


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("ENABLE_PYTHON", "--feature python"),
        ("BUILD_JAVA", "--feature java"),
        ("BUILD_NODEJS", "--replaces onnxruntime-node"),
        ("BUILD_OBJC", "export swift"),
        ("BUILD_CSHARP", "NuGet"),
    ],
)
def test_an_option_for_a_binding_that_no_export_packs_is_refused(option, advice):
    with pytest.raises(InputError) as caught:
        plan(defines=(f"onnxruntime_{option}=ON",))
    assert advice in caught.value.problems[0].next
    assert plan(defines=(f"onnxruntime_{option}=OFF",)).cmake[f"onnxruntime_{option}"] == "OFF"
