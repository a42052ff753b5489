"""The SBOM and provenance, from real plans and toolchain descriptions."""

import json
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from ortbuild.archive.attestations import PROVENANCE, SBOM, read_provenance, sbom_bytes, write_attestations
from ortbuild.archive.masking import masked
from ortbuild.archive.read import read_record
from ortbuild.archive.record import Record, SourceRecord
from ortbuild.pipeline.identity import identify, identify_joined
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import GitCommit, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.tables import tables
from ortbuild.sources.pins import pin_sources
from ortbuild.toolchains import conda
from ortbuild.toolchains.readiness import Tools
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_file, shipped
from tests.archives import make_archive, make_record
from tests.tiny import Tiny

HOST = BuildHost("linux", "x86_64", debian=True)
TOOLS = Tools(conda.describe(conda.pins_for(HOST)["llvm"], Cache(Path("/cache"))), {})
COMMIT, DIGEST = "c0ffee" + "1" * 34, "ab" * 32


def record_of(plan):
    return identify(plan, pin_sources(plan), TOOLS, unity=True)


def planned(**selection):
    return record_of(resolve(Selection(**selection), HOST))


def own_recipe(folder, text):
    (folder / "own.toml").write_text(f'extends = "1.21"\n{text}\n')
    return str(folder / "own.toml")


def components_of(record):
    text = sbom_bytes(record, DIGEST).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    components = json.loads(text)["components"]
    for purl in (each["purl"] for each in components if "purl" in each):
        assert PackageURL.from_string(purl).to_string() == purl
    assert len({each["bom-ref"] for each in components}) == len(components)
    return {each["name"]: each for each in components}


def cpes_of(component):
    more = [each["value"] for each in component.get("properties", ()) if each["name"] == "syft:cpe23"]
    names = [component["cpe"], *more] if "cpe" in component else []
    return [name.removeprefix("cpe:2.3:a:").removesuffix(":*" * 7) for name in names]


def attested(folder, record, **options):
    archive = make_archive(folder, **record.model_dump(exclude={"library"}))
    write_attestations(archive, reused=False, **options)
    return archive


def statement_of(archive):
    return json.loads(read_provenance(archive, hash_file(archive)))


@pytest.mark.parametrize("source", ["git", "debian"])
def test_both_source_sets_give_the_names_and_versions_that_nvd_has(source):
    sources = pin_sources(resolve(Selection(source=source, eps=("cuda", "xnnpack")), HOST))
    components = components_of(planned(source=source).model_copy(update={"sources": sources}))
    gcc = TOOLS.toolchain.identity["libstdc++"]
    assert {name: cpes for name, each in components.items() if (cpes := cpes_of(each))} == {
        "abseil_cpp": ["abseil:common_libraries:20240722.0"],
        "protobuf": ["google:protobuf-cpp:3.21.12", "google:protobuf:3.21.12"],
        "nlohmann_json": ["json-for-modern-cpp_project:json-for-modern-cpp:3.11.3"],
        "flatbuffers": ["google:flatbuffers:23.5.26"],
        "onnx": ["linuxfoundation:onnx:1.17.0"],
        "libstdc++": [f"gnu:gcc:{gcc}"],
        "libgcc": [f"gnu:gcc:{gcc}"],
    }
    assert [components[name]["purl"] for name in ("abseil_cpp", "re2", "cutlass")] == [
        "pkg:github/abseil/abseil-cpp@20240722.0",
        "pkg:github/google/re2@2024-07-02",
        "pkg:github/nvidia/cutlass@v3.5.1",
    ]
    assert [name for name, each in components.items() if "licenses" not in each] == []
    assert components["onnxruntime"]["pedigree"]["patches"] and "protoc" not in components


def test_a_debian_file_is_only_where_the_bytes_came_from():
    record = planned(source="debian")
    components, text = components_of(record), sbom_bytes(record, DIGEST).decode()
    assert "pkg:deb" not in text and "20240722.0-4" not in text and "utf8_range" not in components
    assert components["abseil_cpp"]["properties"] == [
        {"name": "ortbuild:debian-file", "value": "pool/main/a/abseil/abseil_20240722.0.orig.tar.gz"}
    ]
    assert [components[name]["purl"] for name in ("onnxruntime", "pytorch_cpuinfo", "mp11")] == [
        "pkg:github/microsoft/onnxruntime@v1.21.0",
        "pkg:github/pytorch/cpuinfo@877328f",
        "pkg:github/boostorg/mp11@boost-1.81.0",
    ]


def test_each_row_names_the_repository_that_upstream_fetches_from():
    plan = resolve(Selection(source="git"), HOST)
    rows = tables().dependencies
    sources = [each for each in (*plan.sources, *plan.spare_sources) if each.name in rows]
    assert len(sources) == len(rows)
    elsewhere = [
        each.name for each in sources if not each.origin.urls[0].startswith(f"{rows[each.name].repository}/")
    ]
    assert sorted(elsewhere) == ["eigen", "protoc"]


@pytest.mark.parametrize(
    ("url", "more", "purl", "cpe", "ancestor"),
    [
        ("github.com/onnx/onnx/archive/v1.18.0.tar.gz", "", "github/onnx/onnx@v1.18.0", "1.18.0", None),
        (
            "github.com/onnx/onnx/releases/download/v1.18.0/a.zip",
            "",
            "github/onnx/onnx@v1.18.0",
            "1.18.0",
            None,
        ),
        (f"github.com/onnx/onnx/archive/{COMMIT}.zip", "", f"github/onnx/onnx@{COMMIT}", None, None),
        (
            f"github.com/onnx/onnx/archive/{COMMIT}.zip",
            'version = "1.18.0"',
            f"github/onnx/onnx@{COMMIT}",
            "1.18.0",
            None,
        ),
        (
            "github.com/Acme/onnx/archive/refs/tags/v1.17.0-2.zip",
            "",
            "github/acme/onnx@v1.17.0-2",
            "1.17.0",
            "@v1.17.0",
        ),
        (
            "me:hunter2@files.test/a.zip",
            "",
            "generic/onnx@abababababab?download_url=https://files.test/a.zip",
            None,
            "",
        ),
    ],
)
def test_a_replaced_dependency_is_named_for_what_it_is(tmp_path, url, more, purl, cpe, ancestor):
    text = f'[dependencies.onnx]\nurl = "https://{url}"\ndigest = "sha256:{DIGEST}"\n{more}'
    onnx = components_of(planned(recipe=own_recipe(tmp_path, text)))["onnx"]
    assert (onnx["purl"], cpes_of(onnx)) == (f"pkg:{purl}", [f"linuxfoundation:onnx:{cpe}"] if cpe else [])
    ancestors = [each["purl"] for each in onnx.get("pedigree", {}).get("ancestors", ())]
    assert ancestors == ([] if ancestor is None else [f"pkg:github/onnx/onnx{ancestor}"])


@pytest.mark.parametrize(("tag", "version"), [("25.1", "4.25.1"), ("29.3", "5.29.3"), ("33.6", "6.33.6")])
def test_protobuf_has_the_version_of_its_cxx_library(tmp_path, tag, version):
    url = f"https://github.com/protocolbuffers/protobuf/archive/refs/tags/v{tag}.zip"
    recipe = own_recipe(tmp_path, f'[dependencies.protobuf]\nurl = "{url}"\ndigest = "sha256:{DIGEST}"')
    assert cpes_of(components_of(planned(recipe=recipe))["protobuf"])[0] == f"google:protobuf-cpp:{version}"


@pytest.mark.parametrize(
    ("urls", "snapshot", "purl", "tag"),
    [
        (("https://github.com/mozilla/onnxruntime.git",), True, f"github/mozilla/onnxruntime@{COMMIT}", ""),
        (("git@github.com:Acme/ort.git",), False, f"github/acme/ort@{COMMIT}", "@v1.21.0"),
        (
            ("git@git.test:ort.git",),
            False,
            f"generic/onnxruntime@1.21.0?vcs_url=git%2Bssh://git%40git.test/ort.git%40{COMMIT}",
            "@v1.21.0",
        ),
        ((), False, "generic/onnxruntime@1.21.0", "@v1.21.0"),
    ],
)
def test_a_fork_has_microsofts_repository_for_its_ancestor(urls, snapshot, purl, tag):
    origin = GitCommit(urls, COMMIT)
    source = SourceRecord(name="onnxruntime", version="1.21.0", pin=f"git:{COMMIT}", origin=origin)
    fork = components_of(make_record(sources=(source,), snapshot=snapshot))["onnxruntime"]
    (ancestor,) = fork["pedigree"]["ancestors"]
    assert (fork["purl"], ancestor["purl"]) == (f"pkg:{purl}", f"pkg:github/microsoft/onnxruntime{tag}")


PINNED = {"compiler": "clang 21.1.8", "libstdc++": "14.3.0"}
NDK = {"compiler": "clang 18.0.3", "sdk": "android-ndk 27.2.12479018 0123456789abcdef"}
MINGW = {"compiler": "clang 21.1.8", "sdk": "mingw 10.0 0123456789abcdef", "libstdc++": "12-posix 0123"}
MSVC = {"compiler": "MSVC 19.44.35211", "sdk": "msvc 10.0.26100.0"}
EMSCRIPTEN = {"compiler": "clang 21.1.8", "emscripten": "4.0.9"}
LIBCXX = ("libc++", "libc++abi")


@pytest.mark.parametrize(
    ("platform", "features", "toolchain", "expected"),
    [
        ("linux", (), PINNED, {"libstdc++": "14.3.0", "libgcc": "14.3.0"}),
        ("linux", ("static",), PINNED, {"libstdc++": "14.3.0"}),
        (
            "linux",
            ("static",),
            {"compiler": "gcc 11.2.1 20220127 (Red Hat 11.2.1-9)"},
            {"libstdc++": "11.2.1"},
        ),
        ("linux", ("static",), {"compiler": "clang Debian Clang 14.0.6"}, {"libstdc++": None}),
        ("android", (), NDK, dict.fromkeys([*LIBCXX, "libunwind", "compiler-rt"], "18.0.3")),
        ("android", ("static",), NDK, dict.fromkeys(LIBCXX, "18.0.3")),
        ("windows", ("mingw",), MINGW, {"libstdc++": "12", "libgcc": "12", "mingw-w64": "10.0"}),
        ("windows", ("mingw", "static"), MINGW, {}),
        ("windows", ("static-crt",), MSVC, {"msvc-runtime": "14.44", "ucrt": "10.0.26100.0"}),
        ("windows", ("static", "static-crt"), MSVC, {}),
        ("windows", (), MSVC, {}),
        ("macos", (), {"compiler": "clang 21.1.8"}, {}),
        ("wasm", ("static",), EMSCRIPTEN, {}),
        (
            "wasm",
            (),
            EMSCRIPTEN,
            {"emscripten": "4.0.9", "musl": "1.2.5", "dlmalloc": "2.8.6", "libunwind": "20.1.4"}
            | dict.fromkeys([*LIBCXX, "compiler-rt"], "19.1.6"),
        ),
        (
            "wasm",
            (),
            {"emscripten": "5.0.1"},
            {"emscripten": "5.0.1"}
            | dict.fromkeys([*LIBCXX, "compiler-rt", "musl", "dlmalloc", "libunwind"]),
        ),
    ],
)
def test_the_runtimes_inside_a_build_are_listed(platform, features, toolchain, expected):
    components = components_of(make_record(platform=platform, features=features, toolchain=toolchain))
    assert {name: each.get("version") for name, each in components.items()} == expected
    assert [name for name, each in components.items() if "cpe" in each and "version" not in each] == []


def test_the_versions_of_the_pinned_emscriptens_libraries_are_known():
    version = conda.pins_for(HOST)["emscripten"].packages["emscripten"].version
    components = components_of(make_record(platform="wasm", toolchain={"emscripten": version}))
    assert {name for name, each in components.items() if "cpe" in each} == {
        *LIBCXX,
        "compiler-rt",
        "libunwind",
        "musl",
    }


def test_an_sdk_is_optional_and_a_build_tool_is_left_out():
    sdks = {"cudnn": "9.19 ab", "directml": "0123456789abcdef", "npm": "cd", "dump-syms": "ef"}
    components = components_of(make_record(platform="windows", sdks=sdks))
    found = {name: (each.get("version"), each["scope"]) for name, each in components.items()}
    assert found == {"cudnn": ("9.19", "optional"), "directml": (None, "optional")}


def test_the_provenance_has_the_flags_and_each_input_with_its_digest(tmp_path, on_taskcluster):
    recipe = own_recipe(
        tmp_path, 'flags = { compile = ["-DA=1"], cxx = ["-fno-rtti"], link = ["-Wl,-z,now"] }'
    )
    archive = attested(tmp_path, planned(recipe=recipe), recipe_files=[("own.toml", DIGEST)])
    statement = statement_of(archive)
    assert statement["subject"] == [{"name": archive.name, "digest": {"sha256": hash_file(archive)}}]
    definition, details = (statement["predicate"][key] for key in ("buildDefinition", "runDetails"))
    flags = definition["externalParameters"]["flags"]
    assert [flags[use][-1] for use in ("compile", "cxx", "link")] == ["-DA=1", "-fno-rtti", "-Wl,-z,now"]
    inputs = {each["name"]: each for each in definition["resolvedDependencies"]}
    assert inputs["recipe:own.toml"]["digest"] == {"sha256": DIGEST}
    assert inputs["abseil_cpp"]["uri"].endswith("?arch=source&file_name=abseil_20240722.0.orig.tar.gz")
    assert details["metadata"]["invocationId"] == "https://tc.test/tasks/abc/runs/0"
    assert details["byproducts"][0]["digest"]["sha256"] == hash_file(Path(f"{archive}{SBOM}"))


def test_a_universal_build_has_the_flags_of_each_slice(tmp_path):
    recipe = own_recipe(tmp_path, '[[cases]]\nwhen.arches = ["x86_64"]\nflags.compile = ["-DINTEL"]')
    plan = resolve(Selection(recipe=recipe, platform="macos", arch="universal"), HOST)
    archive = attested(tmp_path, identify_joined(plan, list(map(record_of, plan.slices))))
    request = statement_of(archive)["predicate"]["buildDefinition"]["externalParameters"]
    assert {name: "-DINTEL" in flags["compile"] for name, flags in request["slice_flags"].items()} == {
        "macos-aarch64-cpu": False,
        "macos-x86_64-cpu": True,
    }


def test_masked_flags_still_change_the_id(tmp_path):
    one, other = (planned(recipe=own_recipe(tmp_path, f'flags.compile = ["-I/{name}"]')) for name in "ab")
    assert one.flags == other.flags and one.id != other.id


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-I/home/alice/my headers", "-I<path>"),
        ("-isystem/home/alice", "-isystem<path>"),
        ("-include /home/alice/a.h -O2", "-include <path> -O2"),
        ("/home/alice/libx.a", "<path>"),
        ("@/home/alice/flags.rsp", "@<path>"),
        ("-Wl,-rpath,/home/alice/lib,-z,now", "-Wl,-rpath,<path>,-z,now"),
        ("-ffile-prefix-map=/home/alice=.", "-ffile-prefix-map=<path>=."),
        ('-DDATA="/home/alice/data"', '-DDATA="<path>"'),
        ("/home/alice/a;~/b;file:///home/alice/c", "<path>;<path>;<path>"),
        (r"/IC:\Users\alice\include", "/I<path>"),
        ("/Data/alice/libx.a", "<path>"),
        ("-DAPI_KEY=hunter2", "-DAPI_KEY=<secret>"),
        ('-DMY_TOKEN="hunter 2" -O2', "-DMY_TOKEN=<secret> -O2"),
        ("https://me:hunter2@files.test/a/b.zip?sig=1", "https://files.test/a/b.zip"),
        *(
            (text, text)
            for text in ("-Iinclude/a", "-Wl,-rpath,$ORIGIN/../lib", "-DTOKENIZER=bpe", "-DUSE_TOKEN=1")
        ),
    ],
)
@pytest.mark.parametrize("msvc", [False, True])
def test_paths_and_secrets_are_masked(text, expected, msvc):
    assert masked(text, msvc=msvc) == expected


def test_a_switch_of_msvc_is_no_path():
    switches = ["/O2", "/arch:AVX2", "/OPT:REF,ICF", "/DNAME=a/b", "/guard:cf /EHs-c-"]
    assert (masked(switches, msvc=True), masked("/sdk", msvc=False)) == (switches, "<path>")
    with_paths = ["/LIBPATH:C:/Users/alice", r"/DDATA=\\server\alice"]
    assert masked(with_paths, msvc=True) == ["/LIBPATH:<path>", "/DDATA=<path>"]


def test_no_secret_or_path_reaches_the_provenance(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTBUILD_HTTP_TOKEN", "hunter2-from-env")
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://me:hunter2@github.test")
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    text = (
        'flags.compile = ["-I/home/alice", "-DX=hunter2-from-env"]\n'
        'cmake = { SDK = "/home/alice/sdk", VENDOR_PASSWORD = "hunter2" }'
    )
    archive = attested(tmp_path, planned(recipe=own_recipe(tmp_path, text)))
    written = Path(f"{archive}{PROVENANCE}").read_text()
    assert [word for word in ("alice", "hunter2", tmp_path.name) if word in written] == []
    assert '"SDK": "<path>"' in written and "https://github.test/" in written


def test_a_record_and_a_statement_of_the_first_release_still_serve(tmp_path):
    stored = planned(source="debian").model_dump(mode="json", exclude={"flags", "slice_flags"})
    archive = attested(tmp_path, Record.model_validate(stored))
    assert read_record(archive).flags is None
    assert cpes_of(components_of(read_record(archive))["abseil_cpp"])
    old = statement_of(archive)
    old["predicate"]["buildDefinition"]["internalParameters"]["cmake"] = {"SDK": "/home/alice/sdk"}
    old["predicate"]["runDetails"]["byproducts"][0]["digest"]["sha256"] = DIGEST
    Path(f"{archive}{PROVENANCE}").write_text(json.dumps(old))
    predicate = statement_of(archive)["predicate"]
    assert predicate["buildDefinition"]["internalParameters"]["cmake"] == {"SDK": "<path>"}
    assert predicate["runDetails"]["byproducts"] == []


def test_a_reused_archive_keeps_a_statement_only_if_it_is_about_that_archive(tmp_path):
    archive = attested(tmp_path, planned())
    file = Path(f"{archive}{PROVENANCE}")
    first = file.read_text()
    write_attestations(archive, reused=True)
    assert file.read_text() == first
    file.write_text(first.replace(hash_file(archive), DIGEST))
    assert read_provenance(archive, hash_file(archive)) is None
    write_attestations(archive, reused=True)
    assert statement_of(archive)["predicate"]["buildDefinition"]["internalParameters"]["cached"] is True


def test_another_tools_statement_is_passed_on_as_it_is(tmp_path):
    archive = make_archive(tmp_path)
    data = json.dumps({"subject": [{"digest": {"sha256": hash_file(archive)}}], "predicate": {}}).encode()
    Path(f"{archive}{PROVENANCE}").write_bytes(data)
    assert read_provenance(archive, hash_file(archive)) == data


def test_a_real_static_build_names_its_runtime_flags_and_recipe(tmp_path):
    tiny = Tiny(tmp_path / "one", "gcc")
    tiny.write_recipe(f'flags.compile = ["-DMARK=1", "-I{tiny.source.as_posix()}"]')
    archive = Path(tiny.build("--feature", "static")["archive"])
    runtime = components_of(read_record(archive))["libstdc++"]
    assert read_record(archive).toolchain["compiler"].startswith(f"gcc {runtime['version']}")
    definition = statement_of(archive)["predicate"]["buildDefinition"]
    assert definition["externalParameters"]["flags"]["compile"][-2:] == ["-DMARK=1", "-I<path>"]
    assert definition["resolvedDependencies"][:2] == [
        {"name": f"recipe:{file.name}", "digest": {"sha256": hash_file(file)}}
        for file in (tiny.recipe, shipped("recipes") / "onnxruntime-1.21.toml")
    ]
    assert tmp_path.name not in Path(f"{archive}{PROVENANCE}").read_text()
