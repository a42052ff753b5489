"""Providers and their fallback, and Microsoft's libraries for other systems under an emulator."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ortbuild.archive.record import WasmRecord
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.emulation import emulate
from ortbuild.verify.known_answers import check_known_answers
from ortbuild.verify.launch import check_options
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.suite import verify_archive
from ortbuild.verify.tensors import from_array, to_array
from ortbuild.verify.values import Crashed, Refused
from tests.archives import make_record
from tests.references.microsoft import microsoft_node_library
from tests.sdks import llvm, needs_llvm, write
from tests.stand_in import stand_in_archive, write_model
from tests.web import needs_node

needs_qemu = pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="no qemu-user")


def checked(archive, cache, **options):
    return {check.name: check for check in verify_archive(archive, cache, Reporter(), RunOptions(**options))}


def test_asking_for_an_absent_provider_falls_back_and_is_not_passed(ortbuild, tmp_path):
    archive = stand_in_archive(tmp_path)
    model = write_model(tmp_path / "m", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    outcome = ortbuild(
        "verify", archive, "--ep", "CoreML", "--model", model, "--require", "ep,fallback", "--json"
    )
    assert outcome.json["checks"][-1]["detail"].endswith("on the CPU, and not on coreml")
    assert [(check["name"], check["status"]) for check in outcome.json["checks"][-3:-1]] == [
        ("ep:coreml", "unverified"),
        ("fallback", "passed"),
    ]
    assert (outcome.status, len(outcome.json["errors"])) == (1, 1)


def test_provider_options_go_only_to_the_provider_that_is_named():
    given = {"use_tf32": "0"}
    named, unnamed = RunOptions(ep="cuda", ep_options=given), RunOptions(ep_options=given)
    assert (named.options_for("cuda"), named.options_for("tensorrt")) == (given, {})
    assert unnamed.options_for("cuda") == given
    wasm = WasmRecord(emscripten="4.0.4", threads=False, exceptions="uncaught")
    with pytest.raises(InputError, match="no provider options"):
        check_options(make_record(wasm=wasm), unnamed, Path("web.tar.zst"))


@pytest.mark.parametrize(
    ("flag", "words"),
    [("-DABORT_ON_PROVIDER", "should give an error"), ("-DIGNORE_PROVIDER", "gives no error")],
)
def test_a_library_that_crashes_on_a_provider_request_or_ignores_it_fails(tmp_path, cache, flag, words):
    check = checked(stand_in_archive(tmp_path, flag), cache, ep="cuda")["fallback"]
    assert (check.status, words in check.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("flags", "needs", "status", "words"),
    [
        ((), {}, "failed", "not supported"),
        ((), {"xnnpack": ("A device",)}, "unverified", "does not start here"),
        (("-DIGNORE_PROVIDER",), {}, "failed", "0 of"),
    ],
)
def test_a_provider_that_the_record_claims_must_take_nodes(tmp_path, cache, flags, needs, status, words):
    claims = {"eps": ("xnnpack", "cpu"), "providers": ("XnnpackExecutionProvider", "CPUExecutionProvider")}
    check = checked(stand_in_archive(tmp_path, *flags, user_needs=needs, **claims), cache)["ep:xnnpack"]
    assert (check.status, words in check.detail) == (status, True)


@pytest.fixture(scope="module")
def under_qemu(tmp_path_factory):
    record = make_record(arch="aarch64", requires={"glibc": "2.28", "cpu": "armv8.2-a"})
    return emulate(
        record, RunOptions(seconds=120), Cache.default(), Reporter(), tmp_path_factory.mktemp("qemu")
    )


@needs_llvm
@needs_node
@needs_qemu
def test_microsofts_aarch64_library_runs_under_qemu(under_qemu, tmp_path):
    library = microsoft_node_library("linux", "arm64")
    words = np.array(["é", "", "a b"], dtype=object)
    model = write_model(tmp_path / "a b", "(string[N] x) => (string[N] y) { y = Identity(x) }")
    with Runner(library, under_qemu) as runner:
        assert (runner.load().threads, check_known_answers(runner, has_exceptions=True).status) == (
            1,
            "passed",
        )
        with runner.open(model) as session:
            assert list(to_array(runner.run(session, {"x": from_array(words)})[0])) == list(
                to_array(from_array(words))
            )
        runner.unload()


@needs_llvm
@needs_qemu
@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("*(volatile int*)0 = 1;", Crashed, "Segmentation"),
        ("for (;;);", Crashed, "no answer"),
        ("return 0;", Refused, "null"),
    ],
)
def test_a_foreign_library_that_crashes_or_hangs_is_reported(under_qemu, tmp_path, body, error, words):
    source = write(tmp_path / "a.c", f"void* OrtGetApiBase(void) {{ {body} }}")
    llvm(
        "clang",
        "-w",
        "--target=aarch64-linux-gnu",
        "-fuse-ld=lld",
        "-shared",
        "-nostdlib",
        source,
        "-o",
        tmp_path / "a.so",
    )
    with (
        Runner(tmp_path / "a.so", replace(under_qemu, seconds=3)) as runner,
        pytest.raises(error, match=words),
    ):
        runner.load()


def test_without_an_emulator_a_foreign_archive_is_audited_and_not_run(ortbuild, tmp_path):
    archive = stand_in_archive(tmp_path, arch="aarch64")
    checks = ortbuild("verify", archive, "--json", env={"PATH": str(Path(tmp_path, "none"))}).json["checks"]
    by_name = {check["name"]: check for check in checks}
    assert (by_name["architecture"]["status"], by_name["load"]["status"]) == ("failed", "unverified")
    assert "qemu-user" in by_name["load"]["detail"]
