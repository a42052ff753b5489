import json
from datetime import UTC, datetime

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortbuild.archive.record import SourceRecord
from ortbuild.release.add import add_archives, check_request
from ortbuild.release.file import read_manifest
from ortbuild.release.hosts import find_host, host_api
from ortbuild.release.model import HostApi, HostApp, json_schema
from ortbuild.release.resolve import Query, resolve
from ortbuild.util.errors import CheckFailed, InputError
from ortbuild.util.files import hash_file
from tests.archives import make_archive

NOW = datetime(2030, 1, 1, tzinfo=UTC)
COMMIT = "89f8206ba4f1c22c39e0297fb55272e8ce8cd7d0"
SNAPSHOT = {
    "api_version": 22,
    "snapshot": True,
    "sources": (SourceRecord(name="onnxruntime", version="1.22.0", pin=f"git:{COMMIT}"),),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "manifest.json"


@pytest.fixture
def add(path):
    def add(variant="cpu", host="app", versions=">=1", api=None, commit=None, **record):
        archive = make_archive(path.parent, variant=variant, **record)
        return add_archives(path, [archive], host, versions, api, commit=commit)

    return add


@pytest.fixture
def query_builds(path):
    """The variants chosen, and why each other one was not."""

    def query_builds(version="1.2", host="app", **more):
        query = Query(host, version, **{"platform": "linux", "arch": "x86_64"} | more)
        found = resolve(read_manifest(path).signed, query, NOW)
        return [e.variant for e in found.artifacts], {r.entry.variant: r.code for r in found.rejected}

    return query_builds


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_what_is_written(tmp_path, path):
    archive = make_archive(tmp_path / "my builds")
    add_archives(path, [archive], "App", ">= 1", 20)
    document = json.loads(path.read_text())
    jsonschema.validate(document, json_schema())
    assert document["signed"]["entries"][0].pop("id").startswith(archive.name[-20:-8])
    assert datetime.fromisoformat(document["signed"]["entries"][0].pop("added")) <= datetime.now(UTC)
    assert document == {
        "signatures": [],
        "signed": {
            "format": 1,
            "name": "app",
            "serial": 1,
            "hosts": {"app": {"scheme": "numeric", "api": [{"versions": ">=1", "api_version": 20}]}},
            "entries": [
                {
                    "host": "app",
                    "versions": ">=1",
                    "requires": {"platform": "linux", "arch": "x86_64", "linkage": "shared", "glibc": "2.28"},
                    "url": f"my%20builds/{archive.name}",
                    "sha256": hash_file(archive),
                    "size": archive.stat().st_size,
                    "unpacked_size": 22,
                    "library": "lib/libonnxruntime.so.1.21.0",
                    "version": "1.21.0",
                    "variant": "linux-x86_64-cpu",
                    "eps": ["cpu"],
                    "features": [],
                    "api_version": 21,
                    "snapshot": False,
                }
            ],
        },
    }


@pytest.mark.parametrize("host", ["app", "firefox", "example-app"])
def test_adding_again_changes_nothing(tmp_path, path, host):
    first, second = make_archive(tmp_path), make_archive(tmp_path, variant="other", arch="aarch64")
    assert add_archives(path, [first], host, ">=1,<2", 21).serial == 1
    assert add_archives(path, [second], host, ">=1,<2", 21).serial == 2
    edit(path, lambda document: document.update(signatures=[{"key": "k"}]))
    before = path.read_bytes()
    assert not add_archives(path, [first, first], host, "<2, >=1", 21).changed
    assert not add_archives(path, [first], host, ">=1,<2").changed
    assert path.read_bytes() == before


def test_a_rewrite_keeps_unknown_keys_and_drops_signatures(path, add):
    def places(document):
        signed = document["signed"]
        host, entry = signed["hosts"]["app"], signed["entries"][0]
        return document, signed, host, host["api"][0], entry, entry["requires"]

    def extend(document):
        document["signatures"] = [{"key": "k"}]
        for place in places(document):
            place["later"] = {"list": [1, None]}

    add(api=20)
    edit(path, extend)
    assert add("second", api=20).dropped_signatures == 1
    document = json.loads(path.read_text())
    assert document["signatures"] == []
    assert [place["later"] for place in places(document)] == [{"list": [1, None]}] * 6


def test_one_refused_archive_adds_none(tmp_path, path):
    archives = [make_archive(tmp_path, api_version=number, variant=f"v{number}") for number in (22, 21, 20)]
    with pytest.raises(InputError) as caught:
        add_archives(path, archives, "app", ">=1", 22)
    assert [problem.code for problem in caught.value.problems] == ["api-too-old"] * 2
    assert not path.exists()


def test_a_definition_gives_the_api_and_the_flag_cannot_lower_it(add):
    add(host="example-app", versions=">=1,<2", api_version=20)
    for versions, api in ((">=1,<2.1", None), (">=2,<3.0.0-beta.2", 20)):
        with pytest.raises(InputError, match="has API version 20, and the host needs 21"):
            add(f"refused-{api}", "example-app", versions, api, api_version=20)


def test_a_snapshot_serves_its_own_api_only_to_its_own_commit(add, query_builds):
    for commit in (None, "0" * 40):
        with pytest.raises(InputError, match="guarantees only API version 21"):
            add(f"refused-{commit}", api=22, commit=commit, **SNAPSHOT)
    add("older-host", versions="<1", api=21, **SNAPSHOT)
    add("same-commit", api=22, commit=COMMIT.upper(), **SNAPSHOT)
    assert query_builds("0.5")[0] == ["older-host"]
    assert query_builds("1.2")[0] == ["same-commit"]
    assert query_builds("1.2", api=host_api("*", 22, None))[0] == []


def test_a_later_api_row_rules_out_earlier_builds(add, query_builds):
    add("old", eps=("cuda", "cpu"))
    add("new", versions=">=2", api=22, api_version=22)
    assert query_builds("1.0", eps=("cuda",)) == (["old"], {"new": "versions"})
    assert query_builds("2.0", eps=("cuda",)) == (["new"], {"old": "api"})


def test_check_request_refuses_early_and_writes_nothing(tmp_path):
    path = tmp_path / "dist/manifest.json"
    check_request(path, "app", ">=1", None, 21, True)
    check_request(path, "example-app", ">=4", None, 22, True)
    (tmp_path / "file").write_text("{}")
    for code, request in [
        ("api-too-old", (path, "app", ">=1", 22, 21, False)),
        ("api-too-old", (path, "app", ">=1", 21, 21, True)),
        ("api-too-old", (path, "example-app", ">=1", None, 21, False)),
        ("bad-range", (path, "app", "soon", None, 21, False)),
        ("bad-name", (path, "my/app", ">=1", None, 21, False)),
        ("bad-manifest", (tmp_path / "file", "app", ">=1", None, 21, False)),
        ("file-error", (tmp_path / "file/manifest.json", "app", ">=1", None, 21, False)),
    ]:
        with pytest.raises(InputError) as caught:
            check_request(*request)
        assert caught.value.problems[0].code == code
    assert not path.parent.exists()


def test_other_bytes_under_the_same_id_are_refused(tmp_path, path, add):
    add()
    other = make_archive(tmp_path / "other", b"changed", variant="cpu")
    with pytest.raises(InputError, match="is listed with sha256"):
        add_archives(path, [other], "app", ">=5")


def test_a_short_archive_is_refused(tmp_path, path):
    archive = make_archive(tmp_path)
    archive.write_bytes(archive.read_bytes()[:-2])
    with pytest.raises(InputError, match="cut short"):
        add_archives(path, [archive], "app", ">=1")


def test_a_base_url_replaces_the_relative_one(tmp_path, path):
    archive = make_archive(tmp_path)
    add_archives(path, [archive], "app", ">=1")
    add_archives(path, [archive], "app", ">=1", base_url="https://example.org/ort/")
    assert [e.url for e in read_manifest(path).signed.entries] == [f"https://example.org/ort/{archive.name}"]
    with pytest.raises(InputError) as caught:
        add_archives(path, [archive], "app", ">=1", base_url="https://me:secret@example.org/")
    assert "secret" not in str(caught.value)


def test_providers_come_in_the_requested_order_and_end_in_a_cpu_build(add, query_builds):
    add("cpu")
    for ep in ("xnnpack", "cuda", "openvino"):
        add(ep, eps=(ep, "cpu"))
    assert query_builds(eps=("cuda", "xnnpack")) == (["cuda", "xnnpack", "cpu"], {"openvino": "eps"})
    assert query_builds()[0] == query_builds(eps=("cpu", "cuda"))[0] == ["cpu"]


def test_any_build_is_the_fallback_for_a_missing_cpu_build(add, query_builds):
    add("xnnpack", eps=("xnnpack", "cpu"))
    assert query_builds()[0] == ["xnnpack"]


def test_the_newest_api_comes_first_and_then_the_latest_added(add, query_builds):
    add("newest", api_version=22)
    add("first")
    add("second")
    assert query_builds()[0] == ["newest", "second", "first"]


def test_static_and_minimal_builds_are_only_for_a_host_that_requests_them(add, query_builds):
    add("minimal", features=("minimal",))
    add("static", features=("static",))
    add("full", features=("lto",))
    assert query_builds() == (["full"], {"static": "linkage", "minimal": "features"})
    assert query_builds(features=("static",))[0] == ["static"]
    assert query_builds(features=("minimal",))[0] == ["minimal", "full"]


def test_each_rejection_has_its_reason(path, add, query_builds):
    add("arch", arch="aarch64")
    add("platform", platform="macos")
    add("glibc", requires={"glibc": "2.100"})
    add("unknown-requirement", requires={"a-later-one": "550"})
    add("for-another-host", host="other")
    add("fits")
    revoked = add("revoked").entries[0]
    edit(path, lambda document: document["signed"].update(revoked=[{"id": revoked.id}]))
    chosen, rejected = query_builds(glibc="2.28")
    assert chosen == ["fits"]
    assert rejected == {
        code: code for code in ("arch", "platform", "glibc", "unknown-requirement", "revoked")
    }
    with pytest.raises(InputError, match="is revoked"):
        add_archives(path, [path.parent / revoked.url], "app", ">=9")


def test_expiry(path, add, query_builds):
    add()
    edit(path, lambda document: document["signed"].update(expires="2030-01-01T00:00:01Z"))
    assert query_builds()[0] == ["cpu"]
    edit(path, lambda document: document["signed"].update(expires="2030-01-01T00:00:00Z"))
    with pytest.raises(CheckFailed, match="expired"):
        query_builds()


def test_exactly_the_builds_that_are_new_enough_are_returned(path, add):
    add()
    template = read_manifest(path).signed
    apis = st.integers(18, 23)

    @given(st.lists(st.tuples(apis, st.booleans())), apis, st.booleans())
    def check(builds, needed, by_flag):
        entries = [
            template.entries[0].model_copy(
                update={"id": str(place), "api_version": api, "snapshot": snapshot}
            )
            for place, (api, snapshot) in enumerate(builds)
        ]
        need = HostApi(versions="*", api_version=needed)
        hosts = {"app": HostApp(scheme="numeric", api=[] if by_flag else [need])}
        query = Query("app", "1", "linux", "x86_64", api=need if by_flag else None)
        found = resolve(template.model_copy(update={"entries": entries, "hosts": hosts}), query, NOW)
        enough = {str(place) for place, (api, snapshot) in enumerate(builds) if api - snapshot >= needed}
        assert {entry.id for entry in found.artifacts} == enough

    check()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda signed: signed.update(format=2, entries="reshaped"), "has format 2"),
        (lambda signed: signed.update(serial="1"), "signed.serial"),
        (lambda signed: signed.update(hosts={}), "for the unknown host 'app'"),
        (lambda signed: signed["entries"][0].update(versions=">=x"), "not a range"),
        (lambda signed: signed.update(deep=json.loads("[" * 300 + "]" * 300)), "recursion limit"),
    ],
)
def test_a_bad_manifest_is_named_and_left_alone(path, add, change, message):
    add()
    edit(path, lambda document: change(document["signed"]))
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        add("second")
    assert path.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, path, add, query_builds, encoding):
    definition = tmp_path / "My.TOML"
    definition.write_text(
        'scheme = "SemVer"\n[[api]]\nversions = ">= 1"\napi_version = 20\n', encoding, newline="\r\n"
    )
    add(host=str(definition))
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert query_builds("1.0.0-rc.1", "my")[0] == ["cpu"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('shceme = "semver"', "Did you mean 'scheme'"),
        ('scheme = "calver"', "'firefox', 'semver' or 'pep440'"),
        ('[[api]]\nversions = ">=1"\napi_verison = 1', "Did you mean 'api_version'"),
        ('[[api]]\nversions = "new"\napi_version = 1', "not a range"),
        ('[[api]]\nversions = ">=1"\napi_version = 1\n' * 2, "same versions"),
        ("", "it is empty"),
        ("api = 21", "valid list"),
        ("scheme = ", "not TOML"),
        ("format = 2", "Upgrade"),
    ],
)
def test_bad_definitions(tmp_path, text, message):
    (tmp_path / "app.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        find_host(str(tmp_path / "app.toml"))
    problem = caught.value.problems[0]
    assert "app.toml" in problem.message
    assert message in problem.message + problem.next


def test_a_host_can_gain_a_scheme_but_not_change_it(tmp_path, add, query_builds):
    definition = tmp_path / "app.toml"
    add("first")
    definition.write_text('scheme = "pep440"')
    add("second", host=str(definition))
    add("third", versions=">=2.0rc1")
    assert query_builds("2.0b1")[0] == ["second", "first"]
    definition.write_text('scheme = "semver"')
    with pytest.raises(InputError, match="pep440 in the manifest"):
        add("fourth", host=str(definition))
