"""Optimizations that do not apply, compile or link, on the tiny project."""

import json

import pytest

from tests.tiny import ANSWERS, Tiny

KERNELS = "onnxruntime/core/kernels"


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path, "gcc")


def optimize(tiny, more="", **changes):
    """Each change is a kernel's line, and what an optimization of that kernel's name makes of it."""
    entries = ""
    for name, (old, new, *after) in changes.items():
        file = f"{KERNELS}/{name}.cc"
        (tiny.folder / f"{name}.patch").write_text(
            f"--- a/{file}\n+++ b/{file}\n@@ -2 +2 @@\n-{old}\n+{new}\n"
        )
        entries += f'[[patches]]\nfile = "{name}.patch"\nkind = "optimization"\nafter = {json.dumps(after)}\n'
    tiny.write_recipe(more + entries)


def helper(value):
    return f"static int Helper() {{ return {value}; }}"


def skipped(result):
    return {patch["name"]: patch["reason"] for patch in result["skipped_patches"]}


def test_one_that_has_drifted_is_left_out_with_those_that_build_on_it(tiny):
    changes = {
        "first": ("gone", helper(10)),
        "second": (helper(2), helper(20), "first.patch"),
        "third": (helper(3), helper(30)),
    }
    optimize(tiny, **changes)
    assert tiny.attempt("--no-fallback").error["code"] == "optimization-left-out"
    outcome = tiny.attempt()
    assert "without the optimization first.patch" in outcome.stderr
    assert tiny.answers(outcome.json) == ANSWERS | {"third": 30}
    assert skipped(outcome.json) == {"first.patch": "drifted", "second.patch": "drifted"}
    assert [patch.name for patch in tiny.unpack(outcome.json)[0].patches] == ["third.patch"]

    again = tiny.attempt()
    assert again.json["cached"] and "goes without first.patch, second.patch" in again.stderr
    optimize(tiny, "fallback = false\n", **changes)
    refused = tiny.attempt()
    assert (refused.status, refused.error["code"]) == (5, "optimization-left-out")


@pytest.mark.parametrize("how", [(), ("--no-unity", "--jobs", 1)])
def test_only_those_that_do_not_compile_are_left_out(tiny, how):
    optimize(
        tiny, first=(helper(1), helper("x")), second=(helper(2), helper(20)), third=(helper(3), helper("y"))
    )
    refused = tiny.attempt("--no-fallback", *how)
    assert (refused.status, refused.error["code"]) == (5, "optimization-left-out")
    assert "second.patch" not in refused.error["message"]
    result = tiny.build(*how)
    assert tiny.answers(result) == ANSWERS | {"second": 20}
    assert skipped(result) == {"first.patch": "build-failed", "third.patch": "build-failed"}


def test_likewise_where_cmakes_own_rules_compile(tiny):
    optimize(tiny, first=(helper(1), helper("x")), second=(helper(2), helper(20)))
    result = tiny.build(env={"TINY_UNBATCHED": "1"})
    assert (tiny.answers(result)["second"], skipped(result)) == (20, {"first.patch": "build-failed"})


def test_a_link_that_fails_goes_on_without_any(tiny):
    optimize(tiny, first=(helper(1), "int Helper();"), second=(helper(2), helper(20)))
    result = tiny.build()
    assert tiny.answers(result) == ANSWERS
    assert skipped(result) == {"first.patch": "build-failed", "second.patch": "build-failed"}


def test_an_error_of_the_sources_own_is_not_blamed_on_them(tiny):
    optimize(tiny, second=(helper(2), helper(20)))
    tiny.add({"broken": "int broken() { return nothing; }"})
    outcome = tiny.attempt()
    assert (outcome.error["code"], "broken.cc" in outcome.error["message"]) == ("compile-failed", True)
    assert "Going on without" not in outcome.stderr
    tiny.add({"broken": "int broken() { return 0; }"})
    assert skipped(tiny.build()) == {}
