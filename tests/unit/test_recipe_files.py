import tomllib

import jsonschema
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from ortbuild.recipe.catalog import known_names
from ortbuild.recipe.edit import write_moved_recipe
from ortbuild.recipe.file import RecipeFile
from ortbuild.recipe.load import DEPTH_LIMIT, load_recipe, recipe_from_text, shipped_recipes
from ortbuild.recipe.model import Context
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import GitCommit, WebFile
from ortbuild.recipe.rows import read_tables
from ortbuild.recipe.schema import recipe_schema
from ortbuild.recipe.tables import Tables, tables
from ortbuild.util.errors import InputError
from ortbuild.util.files import shipped
from tests.recipe_support import (
    COMMIT,
    DEBIAN,
    DEPS,
    EXTENDS,
    FEDORA,
    NATIVE_PATCHES,
    by_name,
    plan_of,
    problems_of,
    sources_from_deps,
    write,
)

SHA256 = "sha256:" + "e" * 64
MOVE = {"commit": COMMIT, "version": "1.23.0", "api_version": 23, "snapshot": True, "deps_text": DEPS}


@pytest.fixture
def recipe(tmp_path):
    return lambda text, name="my recipe.toml": write(tmp_path / name, text)


@pytest.mark.parametrize("path", shipped_recipes().values(), ids=lambda path: path.stem)
def test_schema_takes_shipped_recipes_but_no_unknown_key(path):
    document = tomllib.loads(path.read_text()) | {"cmake": {"A": True, "B": 1, "C": "text"}}
    jsonschema.validate(document, recipe_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"featurs": []}, recipe_schema())


def test_tables_use_only_canonical_names_and_patches_that_exist():
    checked = Tables.model_validate(read_tables(), context=Context(shipped("patches"), canonical))
    assert checked.model_dump(exclude={"patches"}) == tables().model_dump(exclude={"patches"})


def test_all_mistakes_come_at_once_with_file_key_and_nearest_match(recipe):
    parent = recipe(EXTENDS + "snapshot = 'no'", "base/parent.toml")
    child = recipe("""
        extends = "base/parent.toml"
        featurs = ["lto"]
        patches = [{ file = "gone.patch", when = { platform = ["linux"], versions = "new" } }]
        variants."gpu.1" = { eps = ["cpu", "cdua"], acrh = "x64" }
        dependencies.eigne.mirrors = []
        git = { commit = "v1.22.0", features = [] }
    """)
    found = {tuple(p.message.split(": ")[:2]): p.next for p in problems_of(recipe=child)}
    expected = {
        (child, "featurs"): "'features'",
        (child, "patches[0].file"): "recipe's own folder",
        (child, "patches[0].when.platform"): "'platforms'",
        (child, "patches[0].when.versions"): ">=1.21",
        (child, 'variants."gpu.1".eps[1]'): "'cuda'",
        (child, 'variants."gpu.1".acrh'): "'arch'",
        (child, "dependencies.eigne"): "'eigen'",
        (child, "git.commit"): "git rev-parse",
        (child, "git.features"): "above the first [table]",
        (parent, "snapshot"): "true or false",
    }
    assert found.keys() == expected.keys()
    assert all(hint in found[key] for key, hint in expected.items()), found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "git.commit: This key is missing"),
        ("extends = ", "is not TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "over the limit"),
        ("format = 2\nnovelty = 1", "Upgrade ortbuild"),
        ('extends = "firefx"', "'firefox'"),
        ('extends = "my recipe.toml"', "circle"),
        (EXTENDS + "version = 1.22", "text in quotes"),
        (EXTENDS + 'git.url = "--upload-pack=x"', "not a repository"),
        (EXTENDS + 'git.url = "ext::sh -c x"', "not a repository"),
        (EXTENDS + 'ci.publish = ""', "not a line of text"),
        (EXTENDS + 'cmake.CMAKE_CXX_FLAGS = "-O3"', "[flags]"),
        (EXTENDS + 'cmake."-DX" = 1', "no -D"),
        (EXTENDS + "cmake.X = 1.10", "quoted text"),
        (EXTENDS + "cmake.onnxruntime_USE_XNNPACK = true", "--ep xnnpack"),
        (EXTENDS + 'features = ["lto"]\ncmake.onnxruntime_ENABLE_LTO = "off"', "is with lto"),
        (EXTENDS + 'dependencies.re2.url = "https://example.test/a.zip"', "needs a `digest`"),
        (EXTENDS + "dependencies.json.mirrors = []", "'nlohmann_json'"),
        (EXTENDS + 'dependencies.re2.upstream_patches = ["../x"]', "not a path inside"),
        (EXTENDS + 'version = "1.23.0"', "the source that the recipe inherits has 1.21.0"),
        (EXTENDS + "api_version = 23", "the source that the recipe inherits has 21"),
        ('extends = "1.20"', "older than 1.21"),
        (EXTENDS + 'define.eps.cpu = { description = "", provider = "X" }', "cannot name a row"),
        (EXTENDS + 'define.eps.x = { description = "", provider = "X", needs = ["y"] }', "no SDK 'y'"),
        (EXTENDS + 'define.sdks.x = { why = "", install = "" }', "a file to be known by"),
        (
            EXTENDS + 'define.sdks.x = { why = "", install = "", markers = ["x"], version = "(" }',
            "expression",
        ),
        (EXTENDS + 'define.features.x = { description = "", notices = ["../x"] }', "own rows"),
        (EXTENDS + 'define.features.x = { descripton = "" }', "Did you mean 'description'"),
        (EXTENDS + 'no_patches = ["mp11.patch"]', "'mp11-cmake-project.patch'"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_recipe_is_explained(recipe, text, words):
    assert words in "\n".join(f"{p.message} {p.next}" for p in problems_of(recipe=recipe(text)))


_KEYS = st.sampled_from([*RecipeFile.model_fields, "url", "commit", "files", "when", "file", "eps", "re2"])
_VALUES = st.recursive(
    st.booleans() | st.integers(-1, 2) | st.text(max_size=4) | _KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_KEYS, _VALUES, min_size=1, max_size=4))
def test_any_toml_loads_or_is_refused_by_file_name(document):
    path = shipped("recipes") / "absent" / "made-up.toml"
    try:
        assert recipe_from_text(tomlkit.dumps({"extends": "1.30"} | document), path).name == "made-up"
    except InputError as error:
        assert all(str(path) in problem.message and problem.next for problem in error.problems)


def test_depth_of_extends_is_limited(recipe):
    chain = [recipe(EXTENDS, "1.toml")]
    chain += [recipe(f'extends = "{n - 1}.toml"', f"{n}.toml") for n in range(2, DEPTH_LIMIT + 1)]
    assert plan_of(recipe=chain[-2]).version == "1.21.0"
    assert f"limit of {DEPTH_LIMIT}" in problems_of(recipe=chain[-1])[0].message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_recipe_as_windows_saves_it(tmp_path, encoding):
    write(tmp_path / "sub" / "base.toml", EXTENDS)
    text = "extends = 'sub\\base.toml'\r\n[variants.GPU]\r\neps = ['DML']\r\nplatform = 'Windows'\r\n"
    (tmp_path / "r.toml").write_bytes(text.encode(encoding))
    assert plan_of(recipe=str(tmp_path / "r.toml"), variant="Gpu").variant == "windows-x86_64-directml"


def test_options_flags_and_features_are_layered(recipe):
    recipe(EXTENDS + "features = ['lto', 'static']\ncmake = {A = 1, B = true}\nflags.cxx = ['-DP']", "p.toml")
    child = recipe("""
        extends = "p.toml"
        no_features = ["lto"]
        cmake = { B = false, CMAKE_BUILD_TYPE = "Release" }
        flags.cxx = ["-DC"]
        cases = [{ when.arches = ["arm64"], cmake.A = 2 }]
    """)
    plan = plan_of(recipe=child)
    assert (plan.features, plan.flags.cxx) == (("static",), ("-DP", "-DC"))
    assert plan.cmake.items() >= {"A": "1", "B": "OFF", "CMAKE_BUILD_TYPE": "Release"}.items()
    assert plan_of(recipe=child, arch="aarch64").cmake["A"] == "2"
    assert plan_of(recipe=child, features=("lto",)).features == ("lto", "static")


def test_fork_inherits_neither_tarball_nor_lock_nor_mirrors(recipe, tmp_path):
    fork = recipe('extends = "firefox"\n[git]\nurl = "fork.git"\nmirrors = ["git@host:m"]')
    assert plan_of(recipe=fork).sources[0].origin.urls == (str(tmp_path / "fork.git"), "git@host:m")
    fork = recipe(f'{EXTENDS}git.commit = "{COMMIT.upper()}"')
    plan = plan_of(recipe=fork)
    assert (plan.source_set, plan.locked, plan.sources[0].origin.commit) == ("git", False, COMMIT)
    assert [problem.code for problem in problems_of(recipe=fork, source="debian")] == ["no-source-set"]


def test_fork_at_the_same_commit_is_fetched_but_a_mirror_changes_nothing(recipe):
    fork = plan_of(recipe=recipe(EXTENDS + 'git.url = "https://example.test/fork"'))
    assert (fork.source_set, fork.locked) == ("git", True)
    assert plan_of(recipe=recipe(EXTENDS + 'git.mirrors = ["https://example.test/m"]')).source_set == "debian"


def test_dependency_overrides(recipe):
    path = recipe(f"""{EXTENDS}
        [dependencies]
        re2.mirrors = ["https://example.test/re2.zip"]
        safeint = {{ url = "https://example.test/SafeInt-3.1.zip", digest = "{SHA256}" }}
        onnx.upstream_patches = []
    """)
    pinned, ours = by_name(plan_of(FEDORA).sources), by_name(plan_of(FEDORA, recipe=path).sources)
    re2 = pinned["re2"].origin
    assert ours["re2"].origin == WebFile((*re2.urls, "https://example.test/re2.zip"), re2.digest)
    assert (pinned["onnx"].upstream_patches, ours["onnx"].upstream_patches) == (None, ())
    for safeint in (ours["safeint"], by_name(plan_of(recipe=path).sources)["safeint"]):
        assert safeint.origin == WebFile(("https://example.test/SafeInt-3.1.zip",), SHA256)
        assert (safeint.version, safeint.take) == ("3.1", {})


def test_overrides_reach_an_unlocked_plan(recipe):
    path = recipe("""
        extends = "1.30"
        dependencies = { nlohmann_json.mirrors = ["https://example.test/m.zip"], ours.extra = true }
    """)
    sources = by_name(sources_from_deps(DEPS, plan_of(recipe=path), DEBIAN))
    assert list(sources) == ["protobuf", "protoc", "nlohmann_json", "ours"]
    assert sources["nlohmann_json"].origin.urls[1] == "https://example.test/m.zip"


def test_patch_series_has_order_and_conditions(recipe, tmp_path):
    for name in (
        "b.patch",
        "a.DIFF",
        "old.patch",
        "Onnx/c.patch",
        "googlexnnpack/x.patch",
        "._a.patch",
        "n.md",
    ):
        write(tmp_path / "p" / name, name)
    path = recipe(f"""{EXTENDS}
        no_patches = ["mp11-cmake-project.patch"]
        patch_folders = ["p"]
        patches = [{{ file = "p/old.patch", when = {{ versions = "<1.22", features = ["lto"] }} }}]
    """)
    assert [(patch.name, patch.source) for patch in plan_of(recipe=path).patches] == [
        *((patch.name, patch.source) for patch in plan_of(FEDORA).patches),
        ("c.patch", "onnx"),
        ("a.DIFF", "onnxruntime"),
        ("b.patch", "onnxruntime"),
        ("x.patch", "googlexnnpack"),
    ]
    more = plan_of(FEDORA, recipe=path, features=("lto",), eps=("xnnpack",)).patches
    assert [patch.name for patch in more] == [
        *NATIVE_PATCHES,
        "xnnpack-softmax-length.patch",
        "old.patch",
        "c.patch",
        "a.DIFF",
        "b.patch",
        "x.patch",
    ]
    write(tmp_path / "p" / "b.patch", "changed")
    assert plan_of(recipe=path).patches[-1].sha256 != more[-2].sha256

    write(tmp_path / "p" / "protobuff" / "d.patch", "")
    assert "'protobuf'" in problems_of(recipe=path)[0].next


def test_completion_survives_a_broken_recipe(recipe):
    assert known_names("variant", recipe("[")) == []
    assert len(known_names("variant", "firefox")) == 20
    assert known_names("source", None) == ["git", "debian"]


def test_move_keeps_comments_and_line_ends(tmp_path):
    path = tmp_path / "fork.toml"
    text = f'# Ours.\n{EXTENDS}\n[git]\nurl = "https://example.test/f"\ncommit = "{"b" * 40}" # why\n'
    path.write_bytes(text.replace("\n", "\r\n").encode())
    write_moved_recipe(load_recipe(path), **MOVE | {"deps_text": DEPS + f"re2;https://x/r.zip;{'6' * 40}"})
    write_moved_recipe(load_recipe(path), **MOVE)
    saved = path.read_bytes()
    assert saved.startswith(b"# Ours.\r\n") and f'"{COMMIT}" # why\r\n'.encode() in saved
    plan = plan_of(recipe=str(path))
    assert (plan.version, plan.api_version, plan.snapshot, plan.locked) == ("1.23.0", 23, True, True)
    assert plan.sources[0].origin == GitCommit(("https://example.test/f",), COMMIT)
    assert list(by_name(plan.sources)) == ["onnxruntime", "protobuf", "protoc", "nlohmann_json"]


@pytest.mark.parametrize("git", ["", 'git.url = "https://example.test/f"', 'git = { mirrors = ["h:m"] }'])
def test_move_takes_each_way_to_write_a_table(recipe, git):
    path = recipe(f"{EXTENDS}{git}\nfeatures = ['lto']\n[variants.a]\neps = ['cuda']")
    moved = write_moved_recipe(load_recipe(path), **MOVE)
    assert moved == load_recipe(path)
    assert (moved.lock.commit, moved.features, moved.variants["a"].eps) == (COMMIT, {"lto": True}, ["cuda"])


def test_move_of_a_shipped_recipe_writes_a_new_one_and_overwrites_nothing(tmp_path):
    firefox = load_recipe("firefox")
    with pytest.raises(InputError, match="ships with ortbuild"):
        write_moved_recipe(firefox, **MOVE)
    first = write_moved_recipe(firefox, tmp_path / "first.toml", **MOVE)
    write_moved_recipe(first, tmp_path / "sub" / "second.toml", **MOVE)
    assert load_recipe(tmp_path / "sub" / "second.toml").features == {"firefox": True}
    before = first.path.read_bytes()
    with pytest.raises(InputError, match="exists already"):
        write_moved_recipe(firefox, first.path, **MOVE)
    with pytest.raises(InputError, match="not a version"):
        write_moved_recipe(first, **MOVE | {"version": "next"})
    assert first.path.read_bytes() == before
