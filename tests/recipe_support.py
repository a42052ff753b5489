"""Hosts, recipes and checkouts for the tests of recipes."""

import itertools

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.catalog import known_names
from ortbuild.recipe.deps import git_sources, parse_deps
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve, resolve_recipe
from ortbuild.recipe.tables import tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError

DEBIAN = BuildHost("linux", "x86_64", debian=True)
FEDORA = BuildHost("linux", "x86_64", debian=False)
COMMIT = "c" * 40
EXTENDS = 'extends = "1.21"\n'
DEPS = f"""#Name;Url;SHA1
json;https://example.test/json/v3.12.0.zip;{"1" * 40}
protobuf;https://example.test/download/v33.6/protobuf-33.6.tar.gz;{"2" * 40}

protoc_linux_x64;https://example.test/protoc-33.6-linux-x86_64.zip;{"3" * 40}
googlexnnpack;https://example.test/{"a" * 40}.zip;{"4" * 40}
ours;https://example.test/ours.zip;{"5" * 40}
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def plan_of(host=DEBIAN, **selection):
    return resolve(Selection(**selection), host)


def problems_of(host=DEBIAN, **selection):
    with pytest.raises(InputError) as caught:
        plan_of(host, **selection)
    return caught.value.problems


def sources_from_deps(text, plan, host):
    return git_sources(parse_deps(text), Target.of(plan), host, plan.overrides)[0]


def by_name(sources):
    return {source.name: source for source in sources}


def possible_plans(recipe):
    """Each platform and architecture with each provider, alone and with each feature."""
    features = [(), *((name,) for name in known_names("feature"))]
    for platform, row in tables().platforms.items():
        for arch, ep, feature in itertools.product(row.arches, known_names("ep"), features):
            selection = Selection(platform=platform, arch=arch, eps=(ep,), features=feature)
            try:
                yield resolve_recipe(recipe, selection, FEDORA)
            except InputError as error:
                assert {problem.code for problem in error.problems} == {"impossible-selection"}


NATIVE_PATCHES = [
    "environment-outlives-exit.patch",
    "out-of-line-failures.patch",
    "lean-kernel-registration.patch",
    "narrow-inline.patch",
    "cast-in-a-plain-loop.patch",
    "check-spans-once.patch",
    "uniform-random.patch",
    "faster-kernels.patch",
    "smaller-kernels.patch",
    "faster-session-creation.patch",
    "eigen-with-clang.patch",
    "onnx-without-descriptions.patch",
    "no-provider-bridge.patch",
]
