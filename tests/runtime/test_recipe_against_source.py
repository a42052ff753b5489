"""The shared tables and the default recipe, compared with the real source of ONNX Runtime 1.21."""

import re

import pytest

from ortbuild.recipe import checkout
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.deps import parse_deps
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.tables import tables
from ortbuild.sources.pins import pin_sources
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.files import shipped
from ortbuild.util.reporter import Reporter
from tests.recipe_support import possible_plans

pytestmark = pytest.mark.runtime


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    runtime = pin_sources(resolve(Selection(), BuildHost.current()))[0]
    take = {path: path for path in ("cmake", "include", "onnxruntime/core", checkout.VERSION_FILE)}
    return open_source(runtime, Cache.default(), Reporter(), tmp_path_factory.mktemp("source") / "tree", take)


@pytest.fixture(scope="module")
def cmake_code(tree):
    files = [*(tree / "cmake").rglob("*.cmake"), tree / "cmake" / "CMakeLists.txt"]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(path.read_text(errors="replace") for path in files))


@pytest.fixture(scope="module")
def plans():
    return list(possible_plans(load_recipe()))


def test_every_planned_option_exists(cmake_code, plans):
    planned = {name for plan in plans for name in plan.cmake if name.startswith("onnxruntime_")}
    # Our own patch reads onnxruntime_DNNL_HOME.
    places = {name for plan in plans for need in plan.needs for name in need.cmake} - {
        "onnxruntime_DNNL_HOME"
    }
    assert {
        name for name in places if name.startswith(("onnxruntime_", "dml_")) and name not in cmake_code
    } == set()
    declared = set(re.findall(r"option\((\w+)", cmake_code))
    # Some options are never declared, only tested or read.
    tested = set(re.findall(r"\bif\s*\((?:NOT )?(\w+)\)", cmake_code))
    tested |= set(re.findall(r"\$\{(\w+)\}", cmake_code)) | set(
        re.findall(r"set\((\w+) \w+ CACHE", cmake_code)
    )
    assert len(planned) > 20
    assert planned - declared - tested == set()


def test_every_planned_dependency_is_one_that_cmake_fetches(cmake_code, plans):
    fetched = {name.lower() for name in re.findall(r"(?i)fetchcontent_declare\(\s*(\w+)", cmake_code)}
    planned = {source.name for plan in plans for source in plan.sources[1:]}
    assert planned == set(tables().dependencies)
    # A declaration under another name is known by its row of deps.txt.
    assert re.search(r"declare\(\s*pybind11_project\s+URL \$\{DEP_URL_pybind11\}", cmake_code)
    assert planned - fetched == {"protoc", "pybind11"}


def test_no_table_or_recipe_names_a_patch_of_upstreams(tree):
    ours = "".join(path.read_text() for path in shipped("recipes").rglob("*.toml"))
    theirs = [path.name for path in tree.glob("cmake/patches/*/*.patch")]
    assert "onnx.patch" in theirs
    assert [name for name in theirs if re.search(rf"""["/]{re.escape(name)}""", ours)] == []


def test_provider_names_are_the_runtimes(tree):
    constants = (tree / "include/onnxruntime/core/graph/constants.h").read_text()
    assert [row.provider for row in tables().eps.values() if f'"{row.provider}"' not in constants] == []


def test_provider_libraries_and_the_ways_to_ask_for_providers_are_the_runtimes(tree, cmake_code):
    targets = {library.target for row in tables().eps.values() for library in row.libraries}
    assert targets <= set(re.findall(r"add_shared_library_module\((\w+)", cmake_code))
    exported = " ".join(
        path.read_text() for path in tree.glob("onnxruntime/core/providers/*/symbols.txt")
    ).split()
    general = (tree / "onnxruntime/core/session/provider_registration.cc").read_text()
    known = {None, *exported, *re.findall(r'strcmp\(provider_name, "(\w+)"', general)}
    assert {row.append for row in tables().eps.values()} <= known


def test_recipe_states_the_trees_versions_and_dependencies(tree):
    recipe = load_recipe()
    assert checkout.read_versions(tree) == (recipe.version, recipe.api_version)
    assert parse_deps(checkout.read_deps(tree)) == recipe.lock.files
