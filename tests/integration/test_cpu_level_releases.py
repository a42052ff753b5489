"""A release with a fast and a safe build, as both resolvers and `install` see it."""

import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ortbuild import client
from ortbuild.archive.wasm import WEB
from ortbuild.recipe import this_machine
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import RequiredOperator
from ortbuild.recipe.processor import family_of
from ortbuild.release.check import check_manifest
from ortbuild.release.file import read_manifest
from tests.recipe_support import plan_of
from tests.releases import HERE, install, name_in
from tests.web import needs_node

X86 = family_of("x86_64")


def add(publisher, level, name=None, **record):
    plan = plan_of(cpu_level=level)
    publisher.add(name or level, variant=plan.variant, requires={"glibc": "2.28", **plan.requires}, **record)


def in_python(publisher, cpu, features=()):
    found = client.resolve(publisher.manifest, host="app", version="1", cpu=cpu, features=features, **HERE)
    return [entry.id for entry in found.artifacts]


def in_javascript(publisher, cpu, features=()):
    query = {"host": "app", "version": "1", **HERE, "cpu": cpu and sorted(X86.read(cpu))}
    query["features"] = features
    case = {"manifest": json.loads(publisher.manifest.read_text()), "query": query, "now": "2030-01-01"}
    command = ["node", Path(__file__).with_name("resolve_cases.mjs")]
    output = subprocess.check_output(
        [*command, (WEB / "resolve.mjs").as_uri()], input=json.dumps([case]).encode()
    )
    return json.loads(output)[0][0]


def ids(publisher):
    return [entry.id for entry in read_manifest(publisher.manifest).signed.entries]


resolvers = pytest.mark.parametrize("resolver", [in_python, pytest.param(in_javascript, marks=needs_node)])


@resolvers
@pytest.mark.parametrize(
    "order", [("x86-64", "x86-64-v2", "x86-64-v3"), ("x86-64-v3", "x86-64-v2", "x86-64")]
)
def test_each_machine_gets_the_fastest_build_that_it_runs(publisher, resolver, order):
    for level in order:
        add(publisher, level)
    safe, middle, fast = (dict(zip(order, ids(publisher), strict=True))[level] for level in sorted(order))
    assert resolver(publisher, "znver2") == [fast, middle, safe]
    assert resolver(publisher, "core2") == [safe]
    assert resolver(publisher, None)[0] == safe


def test_a_release_with_both_passes_its_checks_and_installs(publisher, key, tmp_path, monkeypatch):
    add(publisher, "x86-64-v3", "fast")
    add(publisher, "x86-64", "safe")
    publisher.sign()
    checks = check_manifest(read_manifest(publisher.manifest), str(publisher.manifest), datetime.now(UTC))
    assert {check.name for check in checks if check.status != "passed"} == {"signature", "previous"}
    monkeypatch.setattr(BuildHost, "current", lambda: BuildHost("linux", "x86_64", glibc="2.36"))
    for model, name in (("haswell", "fast"), ("nehalem", "safe"), ("znver2", "fast"), (None, "safe")):
        monkeypatch.setattr(this_machine, "processor", lambda arch, model=model: model and X86.read(model))
        install(publisher.manifest, tmp_path / "runtime", key)
        assert name_in(tmp_path / "runtime") == name


def reduced(*names):
    return {"features": ("reduced",), "operators": tuple(RequiredOperator("", name, 13) for name in names)}


@resolvers
@pytest.mark.parametrize(
    ("old", "new"),
    [({}, {"version": "1.21.1"}), ({}, {"versions": "*"}), (reduced("Add"), reduced("Add", "Mul"))],
)
def test_an_outdated_fast_build_does_not_hold_back_a_later_one(publisher, resolver, old, new):
    add(publisher, "x86-64-v3", **old)
    add(publisher, "x86-64", **new)
    assert resolver(publisher, "haswell", old.get("features", ())) == ids(publisher)[::-1]


@resolvers
def test_an_unknown_processor_prefers_a_needless_provider_to_a_crash(publisher, resolver):
    add(publisher, "x86-64", eps=("xnnpack", "cpu"))
    add(publisher, "x86-64-v3")
    assert resolver(publisher, None) == ids(publisher)
