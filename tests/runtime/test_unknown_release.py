"""The real tree of 1.21, turned into a release that ortbuild knows nothing of."""

from pathlib import Path

import pytest

from ortbuild.archive.read import read_member, read_record
from ortbuild.util.cache import Cache
from tests.conftest import run_ortbuild
from tests.fork import API_HEADER, git, real_fork
from tests.loopback import zip_bytes
from tests.runtime.test_builds import assert_gives_microsofts_answers
from tests.sdks import write

pytestmark = pytest.mark.runtime

SGEMM = "onnxruntime/core/mlas/lib/sgemm.cpp"
DEPENDENCIES = "cmake/external/onnxruntime_external_deps.cmake"
ACME_MATH = {
    "acme/LICENSE": "Acme's licence\n",
    "acme/CMakeLists.txt": """
        find_package(Python3 REQUIRED COMPONENTS Interpreter)
        execute_process(COMMAND ${Python3_EXECUTABLE} generate.py ${CMAKE_CURRENT_BINARY_DIR}/acme_math.h
          WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
    """,
    "acme/generate.py": "import sys\nopen(sys.argv[1], 'w').write('#define ACME_MATH 1')\n",
}
ACME_PATCH = (
    "--- a/generate.py\n+++ b/generate.py\n@@ -2 +2 @@\n"
    "-open(sys.argv[1], 'w').write('#define ACME_MATH 1')\n"
    "+open(sys.argv[1], 'w').write('#define ACME_MATH 2')\n"
)
ACME_CMAKE = """
if(onnxruntime_USE_ACME)
  onnxruntime_fetchcontent_declare(acme_math URL ${DEP_URL_acme_math} URL_HASH SHA1=${DEP_SHA1_acme_math}
    PATCH_COMMAND ${Patch_EXECUTABLE} -p1 < ${PROJECT_SOURCE_DIR}/patches/acme/new.patch)
  onnxruntime_fetchcontent_makeavailable(acme_math)
  set_source_files_properties(${REPO_ROOT}/onnxruntime/core/providers/get_execution_providers.cc PROPERTIES
    INCLUDE_DIRECTORIES "${acme_math_BINARY_DIR};${onnxruntime_ACME_HOME}/include")
endif()
"""
RECIPE = """
extends = "latest"

[define.eps.acme]
description = "Acme's accelerator"
provider = "AcmeExecutionProvider"
cmake = { onnxruntime_USE_ACME = true }
needs = ["acme-sdk"]

[define.sdks.acme-sdk]
why = "The acme provider compiles against it"
install = "Ask Acme."
markers = ["include/acme_sdk.h"]
cmake = { onnxruntime_ACME_HOME = "{root}" }

[[toolchains]]
sdks.acme-sdk = "sdk"

[[patches]]
file = "fix.patch"
"""
FIX = """Apply-if: onnxruntime_USE_LOCK_FREE_QUEUE
--- a/cmake/CMakeLists.txt
+++ b/cmake/CMakeLists.txt
@@ -1 +1 @@
-    add_compile_definitions(USE_LOCK_FREE_QUEUE)
+    add_compile_definitions(USE_LOCK_FREE_QUEUE=1)
"""


def make_unknown(fork):
    fork.edit(API_HEADER, "define ORT_API_VERSION 21", "define ORT_API_VERSION 99")
    fork.edit("onnxruntime/core/session/onnxruntime_c_api.cc", '== "1.21.0"', '== "1.99.0"')
    # A moved patch of upstream's.
    (fork.repository / "cmake/ports").mkdir()
    (fork.repository / "cmake/patches/onnx/onnx.patch").rename(fork.repository / "cmake/ports/onnx.patch")
    fork.edit(DEPENDENCIES, "patches/onnx/onnx.patch", "ports/onnx.patch")
    # A removed option, which takes the fault of the recipe's fix with it.
    options = fork.read("cmake/CMakeLists.txt").replace("onnxruntime_USE_LOCK_FREE_QUEUE", "SOMETHING_ELSE")
    # An optimization that has drifted, one that applies but does not compile, and a fix gone upstream.
    fork.edit(
        "onnxruntime/core/providers/cpu/tensor/cast_op.cc", "in_vector.template", "(in_vector).template"
    )
    bridge = "onnxruntime/core/session/provider_bridge_ort.cc"
    fork.edit(
        bridge,
        "struct ProviderSharedLibrary {",
        "void* Host() { return &provider_host_; }\nstruct ProviderSharedLibrary {",
    )
    # The fork's provider is there only if its SDK, and its new dependency with a new patch, are.
    providers = "onnxruntime/core/providers/get_execution_providers.cc"
    fork.edit(
        providers,
        "#include <string_view>",
        "#include <string_view>\n#include <acme_math.h>\n#include <acme_sdk.h>",
    )
    start = "kProvidersInPriorityOrder[] =\n    {"
    fork.edit(providers, start, start + '{"AcmeExecutionProvider", ACME_MATH == ACME_SDK},')
    files = {
        "VERSION_NUMBER": "1.99.0\n",
        "cmake/CMakeLists.txt": options,
        "cmake/deps.txt": fork.read("cmake/deps.txt") + fork.serve("acme_math", zip_bytes(ACME_MATH)),
        "cmake/patches/acme/new.patch": ACME_PATCH,
        DEPENDENCIES: fork.read(DEPENDENCIES) + ACME_CMAKE,
        SGEMM: fork.read(SGEMM).replace("std::copy_n(b, 4, D);", "std::copy_n(b, 16, D);"),
    }
    fork.commit(files, tag="v1.99.0")


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unknown")
    with real_fork(folder, next(Cache.default().area("toolchains").glob("conda-*/bin/protoc"), None)) as fork:
        make_unknown(fork)
        write(folder / "sdk/include/acme_sdk.h", "#define ACME_SDK 2\n")
        write(folder / "fix.patch", FIX)
        fork.recipe.write_text(RECIPE)
        yield fork


@pytest.fixture(scope="module")
def run(fork):
    return lambda *words: run_ortbuild(*words, "--json", env=fork.as_upstream, cwd=fork.recipe.parent)


def test_an_optimization_may_drift_and_a_fix_may_be_gone(run):
    outcome = run("patch", "check", "--recipe", "1.99", "--platform", "wasm")
    assert outcome.status == 0 and "newer than this ortbuild" in outcome.stderr
    assert {row["name"]: row["status"] for row in outcome.json["patches"] if row["status"] != "applies"} == {
        "cast-in-a-plain-loop.patch": "drifted",
        "wasm-scalar-matmul.patch": "already-upstream",
    }


def test_a_fix_that_is_needed_and_does_not_fit_stops_the_build(fork, run):
    faulty = git(fork.repository, "show", f"{fork.first_commit}:{SGEMM}")
    moved = faulty.replace("#if !defined(MLAS_TARGET_WASM_SCALAR)", "#ifndef MLAS_TARGET_WASM_SCALAR")
    fork.commit(
        {SGEMM: moved, "VERSION_NUMBER": "1.98.0\n", API_HEADER: "#define ORT_API_VERSION 98\n"}, "v1.98.0"
    )
    outcome = run("build", "--recipe", "1.98", "--platform", "wasm")
    assert (outcome.status, outcome.error["code"]) == (5, "patch-drifted")
    assert "wasm-scalar-matmul.patch" in outcome.error["message"] and "Configuring" not in outcome.stderr


def test_a_removed_option_stops_the_build(run):
    outcome = run("build", "--recipe", "latest", "-D", "onnxruntime_USE_LOCK_FREE_QUEUE=ON")
    assert (outcome.status, outcome.error["code"]) == (2, "unknown-option")


@pytest.mark.long
def test_it_builds_and_gives_microsofts_answers(fork, run):
    outcome = run("build", "--recipe", fork.recipe, "--ep", "acme")
    assert outcome.status == 0, outcome.stderr
    assert "tuning patterns" not in outcome.stderr and "does not read" not in outcome.stderr
    checks = {check["name"]: check for check in outcome.json["checks"]}
    assert (
        checks["providers"]["status"] == "passed" and "AcmeExecutionProvider" in checks["providers"]["detail"]
    )
    archive = Path(outcome.json["archive"])
    record = read_record(archive)
    assert (record.version, record.api_version, record.source_set) == ("1.99.0", 99, "git")
    assert {patch.name: patch.reason for patch in record.skipped_patches} == {
        "cast-in-a-plain-loop.patch": "drifted",
        "no-provider-bridge.patch": "build-failed",
        "fix.patch": "already-upstream",
    }
    assert [each.name for each in record.patches] == [
        "environment-outlives-exit.patch",
        "out-of-line-failures.patch",
        "lean-kernel-registration.patch",
        "narrow-inline.patch",
        "check-spans-once.patch",
        "uniform-random.patch",
        "faster-kernels.patch",
        "smaller-kernels.patch",
        "faster-session-creation.patch",
        "eigen-with-clang.patch",
        "onnx-without-descriptions.patch",
    ]
    assert (checks["plugins"]["status"], checks["plugins"]["reason"]) == ("unverified", "not-applicable")
    assert read_member(archive, f"{record.stem}/licenses/acme_math/LICENSE") == b"Acme's licence\n"
    assert_gives_microsofts_answers(archive)
