"""A provider, a feature and an SDK that only a recipe defines."""

import pytest

from tests.sdks import write
from tests.tiny import Tiny

ROWS = """
[define.eps.acme]
description = "Acme's accelerator"
provider = "AcmeExecutionProvider"
cmake = { onnxruntime_USE_ACME = true }
needs = ["acme-sdk"]
namespaces = ["acme"]
throws = true
worker = "gpu"

[define.features.turbo]
description = "Faster"
flags.compile = ["-DTURBO=2"]
refuse = [{ when.no_eps = ["acme"], message = "Turbo is for acme.", next = "Add --ep acme." }]

[define.sdks.acme-sdk]
why = "The acme provider compiles against it"
install = "Ask Acme."
variables = ["ACME_HOME"]
markers = ["include/acme.h"]
version = 'ACME_VERSION (\\d+)'
versions = ">=20"
own_files = ["include/acme*"]
cmake = { onnxruntime_ACME_HOME = "{root}" }
cases = [{ when.versions = "<1.22", versions = "<30" }, { when.versions = ">=1.22", versions = ">=30" }]

[variants.board]
eps = ["AcmeExecutionProvider"]
features = ["turbo"]
"""
CMAKE = """if(onnxruntime_USE_ACME)
  include_directories(${onnxruntime_ACME_HOME}/include)
endif()
file(GLOB kernels"""


@pytest.fixture
def tiny(tmp_path):
    tiny = Tiny(tmp_path, "gcc")
    tiny.write_recipe(ROWS)
    return tiny


def test_they_follow_the_same_rules_and_stay_in_their_recipe(tiny, ortbuild):
    def plan(*flags):
        return ortbuild("plan", "--json", *flags)

    own = ("--recipe", write(tiny.folder / "child.toml", 'extends = "tiny.toml"\nvariants.v.eps = ["acme"]'))
    assert plan(*own, "--variant", "v", "--ep", "xnnpack").json["eps"] == ["acme", "xnnpack", "cpu"]
    assert plan(*own, "--ep", "acne").error["next"] == "Did you mean 'acme'?"
    assert plan(*own, "--feature", "turbo").error["message"] == "Turbo is for acme."
    assert "acme provider throws" in plan(*own, "--ep", "acme", "--feature", "no-exceptions").error["message"]
    assert plan("--ep", "acme").error["code"] == "unknown-ep"
    assert "acme" in {row["name"] for row in ortbuild("list", *own, "--json").json["eps"]}
    listed = ortbuild("ci", "matrix", "board", *own, "--json").json
    assert [job["worker"] for job in listed["verify"]] == ["linux-x86_64"]
    assert "runners.linux-gpu-x86_64" in listed["blockers"][0]["next"]


def test_the_provider_is_built_with_its_sdk_measured_and_offered(tiny, ortbuild, tmp_path):
    write(tmp_path / "old/include/acme.h", "#define ACME_VERSION 19\n")
    write(tmp_path / "new/include/acme.h", "#define ACME_VERSION 21\n")
    assert tiny.attempt("--variant", "board").error["code"] == "missing-sdk"
    assert (
        tiny.attempt("--variant", "board", env={"ACME_HOME": str(tmp_path / "old")}).error["code"]
        == "old-sdk"
    )
    write(tmp_path / "later/include/acme.h", "#define ACME_VERSION 30\n")
    assert (
        "needs >=20,<30" in tiny.attempt("--variant", "board", "--sdk", tmp_path / "later").error["message"]
    )
    write(tmp_path / "new/include/stdio.h", "#error As in /usr, this is not the target's.\n")
    flags = ("--variant", "board", "--sdk", f"acme-sdk={tmp_path / 'new'}")
    assert "has no acme provider" in tiny.attempt(*flags).error["message"]

    lists = tiny.source / "cmake/CMakeLists.txt"
    lists.write_text(lists.read_text().replace("file(GLOB kernels", CMAKE))
    device = (
        "#include <stdio.h>\nnamespace acme { [[gnu::noipa]] int Device() { return ACME_VERSION * TURBO; } }"
    )
    tiny.add({"device": f"#include <acme.h>\n{device}\nint device() {{ return acme::Device(); }}"})
    result = tiny.build(*flags, "--manifest", tmp_path / "m.json", "--host", "app", "--versions", "*")
    assert (result["variant"], tiny.answers(result)["device"]) == ("linux-x86_64-acme-turbo", 42)
    assert "acme" in {
        part["name"] for part in ortbuild("size", result["archive"], "--json").json["components"]
    }

    find = ("manifest", "resolve", "m.json", "--host", "app", "--version", "1", "--json")
    found = ortbuild(*find, "--ep", "Acme", "--feature", "turbo").json
    assert [each["id"] for each in found["artifacts"]] == [result["id"]]
    assert ortbuild(*find, "--ep", "acne").error["code"] == "unknown-ep"


def test_cmake_may_turn_off_an_option_that_is_only_wanted_where_supported(tiny):
    tiny.write_recipe(
        '[define.features.quick]\ndescription = ""\nwhere_supported = [{ when = {}, cmake.TINY_FAST = true }]'
    )
    outcome = tiny.attempt("--feature", "quick")
    assert outcome.status == 0 and "turned TINY_FAST off" in outcome.stderr
    assert (
        tiny.attempt("--feature", "quick", "-DTINY_FAST=ON", "-DOTHER=1").error["code"] == "option-overridden"
    )
