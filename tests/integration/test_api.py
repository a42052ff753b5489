"""`ortbuild.api` gives what the commands give."""

import pytest

from ortbuild import api
from tests.tiny import ANSWERS, Tiny
from tests.tiny.checks import check_files


def test_plan(ortbuild):
    plan = api.plan(platform="darwin", eps=["CoreML"], features="static")
    printed = ortbuild("plan", "--platform", "macos", "--ep", "coreml", "--feature", "static", "--json").json
    assert (plan.variant, plan.cmake) == ("macos-aarch64-coreml-static", printed["cmake"])


def test_a_bad_selection_is_an_error_with_the_commands_code():
    with pytest.raises(api.OrtbuildError) as raised:
        api.plan(eps=["corml"])
    assert (raised.value.exit_code, raised.value.problems[0].code) == (2, "unknown-ep")
    with pytest.raises(TypeError, match="'ep'"):
        api.plan(ep=["coreml"])


def test_build(tmp_path, monkeypatch):
    class Steps(api.Reporter):
        def step(self, title):
            titles.append(title)
            return super().step(title)

    tiny, titles = Tiny(tmp_path, "gcc"), []
    monkeypatch.setenv("ORTBUILD_CACHE", str(tiny.cache.root))
    monkeypatch.setattr("ortbuild.verify.suite.verify_archive", check_files)
    arguments = {
        "recipe": tiny.recipe,
        "source_dir": str(tiny.source),
        "toolchain": "gcc",
        "out": tmp_path / "o",
    }
    result = api.build(**arguments, reporter=Steps())
    assert (result.cached, result.archive.parent, "Packing" in titles) == (False, tmp_path / "o", True)
    again = tiny.build()
    assert (again["id"], again["cached"], tiny.answers(again)) == (result.id, True, ANSWERS)
    with pytest.raises(api.OrtbuildError) as raised:
        api.build(**arguments, budgets=["1kB"])
    assert raised.value.exit_code == 1
