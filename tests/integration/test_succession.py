"""A client gets the last build that was published for it, and none that does less than it asked for."""

import json
import random
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ortbuild import client
from ortbuild.archive.read import read_record
from ortbuild.archive.record import CustomOpsRecord
from ortbuild.archive.wasm import WEB
from ortbuild.checks.receipt import write_receipt
from ortbuild.recipe.kernels import RequiredOperator
from ortbuild.release.add import add_archives
from ortbuild.release.check import check_manifest
from ortbuild.release.edit import revoke
from ortbuild.release.file import read_manifest
from ortbuild.release.remote import SigningOptions
from ortbuild.util.errors import OrtbuildError
from tests.archives import make_archive
from tests.loopback import serving
from tests.releases import HERE, PASSED, Key, Publisher, install, name_in
from tests.web import needs_node

RENEWAL = {"expires": "2099-01-01T00:00:00Z"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def best(manifest, version="1", **query):
    found = client.resolve(manifest, host="app", version=version, **HERE | query).artifacts
    return found[0].id if found else None


def id_of(archive):
    return read_record(archive).id


def code_of(action):
    with pytest.raises(OrtbuildError) as caught:
        action()
    return caught.value.problems[0].code


def failures(manifest):
    checks = check_manifest(read_manifest(manifest), str(manifest), datetime.now(UTC))
    return {check.name: check.detail for check in checks if check.status == "failed"}


def edit_entries(manifest, change):
    document = json.loads(manifest.read_text())
    for entry in document["signed"]["entries"]:
        change(entry)
    manifest.write_text(json.dumps(document))


def reduced(*operators, **more):
    kernels = tuple(RequiredOperator("ai.onnx", name, 17, ("float",)) for name in operators)
    return {"features": ("reduced",), "operators": kernels, "variant": "cpu-reduced"} | more


@pytest.mark.parametrize("changes", [{}, RENEWAL], ids=["plain", "with an expiry"])
@pytest.mark.parametrize("folders", ["aaa", "abc", "aba"])
@pytest.mark.parametrize("second", [{}, {"api_version": 22}, {"variant": "cpu-lto", "features": ("lto",)}])
def test_a_revert_reaches_the_client(tmp_path, store, key, folders, second, changes):
    for folder, name in zip(folders, "ABA", strict=True):
        publisher = Publisher(tmp_path / folder, key)
        publisher.add(name, **(second if name == "B" else {}))
        assert publisher.publish(store, SigningOptions([key.key], changes=changes)).changed
        install(store / "manifest.json", tmp_path / "runtime", key)
        assert name_in(tmp_path / "runtime") == name
    assert not publisher.publish(store).changed


def test_an_old_manifest_reverts_only_if_it_is_published_for_nothing_else(tmp_path, store, key):
    old, new, published = (
        Publisher(tmp_path / "old", key),
        Publisher(tmp_path / "new", key),
        store / "manifest.json",
    )
    first = old.add("A")
    old.publish(store)
    second = new.add("B")
    new.publish(store)
    for authority in (
        SigningOptions([key.key], changes=RENEWAL),
        SigningOptions([key.key, Key(tmp_path, "next").key]),
    ):
        assert old.publish(store, authority).changed and best(published) == id_of(second)
    old.add("arm", arch="aarch64")
    assert old.publish(store).changed and best(published) == id_of(second)
    assert old.publish(store).changed and best(published) == id_of(first)


def test_two_builds_of_one_variant_in_one_command_are_refused(ortbuild, tmp_path):
    archives = [make_archive(tmp_path / "dist", recipe=name) for name in "AB"]
    outcome = ortbuild("manifest", "add", "m.json", *archives, "--host", "app", "--versions", "*", "--json")
    assert (outcome.status, outcome.error["code"]) == (2, "ambiguous-builds")
    assert all(archive.name in outcome.error["message"] for archive in archives)
    assert not (tmp_path / "m.json").exists()
    modules = [make_archive(tmp_path / "web", recipe=name, glue="include/api.h") for name in "AB"]
    assert ortbuild("export", "web", *modules, "--into", "site", "--json").error["code"] == "ambiguous-builds"


@pytest.mark.parametrize(
    ("features", "asked"),
    [
        (("no-exceptions",), ["no-exceptions"]),
        (("no-exception-catching",), ["no-exception-catching"]),
        (("firefox", "hardening", "lto", "no-exceptions", "unversioned-soname"), ["firefox"]),
        (("static", "static-crt"), ["static", "static-crt"]),
    ],
)
def test_a_build_that_behaves_differently_goes_only_to_hosts_that_ask(publisher, features, asked):
    linkage = [name for name in asked if name == "static"]
    plain = publisher.add("plain", features=tuple(linkage))
    other = publisher.add("other", features=features, variant="other")
    manifest = publisher.manifest
    assert (best(manifest, features=linkage), best(manifest, features=asked)) == (id_of(plain), id_of(other))
    assert failures(manifest) == {}

    # As ortbuild 0.1.0 wrote it.
    edit_entries(manifest, lambda entry: (entry.pop("added"), entry["requires"].pop("features", None)))
    assert (best(manifest, features=linkage), best(manifest, features=asked)) == (id_of(plain), id_of(other))
    assert "goes to hosts that never ask for" in failures(manifest)["features"]
    publisher.add("other", features=features, variant="other")
    assert failures(manifest) == {}


@pytest.mark.parametrize("feature", ["custom-ops", "hardening", "simulator", "unversioned-soname"])
def test_a_host_that_needs_a_feature_gets_no_build_without_it(publisher, feature):
    publisher.add("plain")
    found = client.resolve(publisher.manifest, host="app", version="1", features=[feature], **HERE)
    assert (found.artifacts, [each.code for each in found.rejected]) == ((), ["missing-feature"])
    right = publisher.add("right", features=(feature,), variant="right")
    publisher.add("later")
    assert best(publisher.manifest, features=[feature]) == id_of(right)


def test_a_build_for_other_models_replaces_none(publisher, store, tmp_path, key):
    speech = publisher.add("speech", **reduced("Conv", "Tanh"))
    publisher.publish(store)
    for options in ({}, {"supersede": True}):
        assert (
            code_of(lambda o=options: publisher.add("text", options=o, **reduced("MatMul")))
            == "operators-lost"
        )
    elsewhere = Publisher(tmp_path / "another job", key)
    elsewhere.add("text", **reduced("MatMul"))
    assert code_of(lambda: elsewhere.publish(store)) == "operators-lost"
    assert best(store / "manifest.json", features=["reduced"]) == id_of(speech)

    joined = json.loads(publisher.manifest.read_text())
    joined["signed"]["entries"] += json.loads(elsewhere.manifest.read_text())["signed"]["entries"]
    (tmp_path / "joined.json").write_text(json.dumps(joined))
    assert "lacks its operators ai.onnx:Conv:17:float" in failures(tmp_path / "joined.json")["features"]

    both = publisher.add("both", **reduced("Conv", "MatMul", "Tanh"))
    later = publisher.add("text", ">=2", options={"supersede": True}, **reduced("MatMul"))
    assert [best(publisher.manifest, each, features=["reduced"]) for each in "12"] == [
        id_of(both),
        id_of(later),
    ]
    assert failures(publisher.manifest) == {}


def test_other_custom_operators_replace_none(publisher):
    def custom(name):
        return {
            "features": ("custom-ops",),
            "custom_ops": (CustomOpsRecord(name=name, function="f", files={}, flags=()),),
        }

    publisher.add("first", **custom("depthwise"))
    assert code_of(lambda: publisher.add("second", **custom("resample"))) == "operators-lost"


def test_named_sets_of_models_stand_side_by_side(publisher, ortbuild, tmp_path):
    full = publisher.add("full")
    sets = {
        name: id_of(publisher.add(name, **reduced(operator, model_set=name, variant=name)))
        for name, operator in (("speech", "Conv"), ("text", "MatMul"))
    }
    assert {name: best(publisher.manifest, model_set=name) for name in sets} == sets
    assert {best(publisher.manifest, features=["reduced"]), best(publisher.manifest, model_set="x")} == {
        id_of(full)
    }
    assert failures(publisher.manifest) == {}
    (tmp_path / "ops.config").write_text("ai.onnx;17;Conv\n")
    plan = ortbuild("plan", "--ops-config", "ops.config", "--model-set", "Speech", "--json").json
    assert (plan["model_set"], plan["variant"].partition("-cpu-")[2]) == ("speech", "reduced-for-speech")
    assert ortbuild("plan", "--model-set", "speech").status == 2


def test_an_install_keeps_to_this_machines_glibc_when_its_architecture_is_named(publisher, key, tmp_path):
    publisher.add("loads")
    publisher.add("too new", requires={"glibc": "2.999"})
    publisher.sign()
    install(publisher.manifest, tmp_path / "runtime", key)
    assert name_in(tmp_path / "runtime") == "loads"


def test_a_pin_over_plain_http_needs_a_key(publisher, key, ortbuild, tmp_path):
    publisher.add("one")
    publisher.sign()
    with serving() as server:
        url = server.add("/manifest.json", publisher.manifest.read_bytes())
        command = ("manifest", "resolve", url, "--host", "app", "--version", "1", "--pin", "pin.json")
        assert (ortbuild(*command).status, (tmp_path / "pin.json").exists()) == (2, False)
        assert [
            ortbuild(*command, *more).status for more in (("--key", key.public), ("--allow-unsigned",))
        ] == [0, 0]


def test_a_file_of_several_keys_signs_with_each_and_trusts_each(publisher, key, ortbuild, store, tmp_path):
    new = Key(tmp_path, "new")
    publisher.add("one")
    both = {"ORTBUILD_KEY": key.private.read_text() + new.private.read_text()}
    assert (
        ortbuild("publish", publisher.manifest, "--to", store, "--key", "env:ORTBUILD_KEY", env=both).status
        == 0
    )
    assert [each["key"] for each in read_manifest(store / "manifest.json").signatures] == [key.id, new.id]
    trusted = Key(tmp_path, "unused").public.read_text() + new.public.read_text()
    assert best(store / "manifest.json", keys=[trusted])


class History:
    """Random releases of one application, and the build that each of its hosts must get."""

    RANGES = {"*": "12", "<2": "1", ">=2": "2"}  # noqa: RUF012
    HOSTS = tuple((arch, version) for arch in ("x86_64", "aarch64") for version in "12")

    def __init__(self, rng, folder, builds, key):
        self.rng, self.folder, self.builds, self.key = rng, folder, builds, key
        self.store = folder / "store"
        self.published, self.revoked, self.steps = [], set(), []

    def release(self):
        """With a manifest that is kept, or as CI does with a new one. A known build is a revert."""
        publisher = Publisher(
            self.folder / self.rng.choice(["kept", "kept", "other", f"ci {len(self.steps)}"]), self.key
        )
        for _ in range(self.rng.randint(1, 3)):
            if live := [each for each in self.builds if each[0] not in self.revoked]:
                build_id, archive, arch, versions = self.rng.choice(live)
                add_archives(publisher.manifest, [archive], "app", versions)
                self.published.append((build_id, arch, versions))
                self.steps.append(f"add {build_id[:6]} {arch} {versions} in {publisher.folder.name}")
        if publisher.manifest.exists():
            publisher.publish(
                self.store, SigningOptions([self.key.key], changes=self.rng.choice([{}, RENEWAL])), deltas=0
            )

    def revoke(self):
        build_id = self.rng.choice(self.published)[0]
        copy = Publisher(self.folder / f"copy {len(self.steps)}", self.key)
        copy.folder.mkdir()
        shutil.copy(self.store / "manifest.json", copy.manifest)
        revoke(copy.manifest, [build_id], None)
        copy.publish(self.store)
        self.revoked.add(build_id)
        self.steps.append(f"revoke {build_id[:6]}")

    def renew(self):
        """With a manifest that may be stale."""
        if (stale := Publisher(self.folder / "other", self.key)).manifest.exists():
            stale.publish(self.store, SigningOptions([self.key.key], changes=RENEWAL))
            self.steps.append("renew")

    def expected(self, arch, version):
        mine = [
            each for each, *offer in self.published if offer[0] == arch and version in self.RANGES[offer[1]]
        ]
        return next((each for each in reversed(mine) if each not in self.revoked), None)


@needs_node
def test_a_client_gets_the_last_build_that_was_published_for_it_and_not_revoked(tmp_path, key):
    builds = []
    for name, versions in zip("ABCDE", ("*", "*", "*", "<2", ">=2"), strict=True):
        for arch in ("x86_64", "aarch64")[: 1 + (name in "AB")]:
            archive = make_archive(tmp_path / "builds", recipe=name, arch=arch, variant=arch)
            write_receipt(archive, PASSED)
            builds.append((id_of(archive), archive, arch, versions))
    cases, answers = [], []
    for seed in range(25):
        history = History(rng := random.Random(seed), tmp_path / str(seed), builds, key)
        for step in ["release", *rng.choices(["release", "revoke", "renew"], [6, 1, 1], k=9)]:
            getattr(history, step)()
            manifest = history.store / "manifest.json"
            for arch, version in History.HOSTS:
                answers.append(history.expected(arch, version))
                assert best(manifest, version, arch=arch) == answers[-1], (seed, arch, version, history.steps)
                query = {"host": "app", "version": version, "platform": "linux", "arch": arch}
                cases.append(
                    {"manifest": json.loads(manifest.read_text()), "query": query, "now": "2030-01-01"}
                )
    command = ["node", Path(__file__).with_name("resolve_cases.mjs"), (WEB / "resolve.mjs").as_uri()]
    from_js = json.loads(subprocess.check_output(command, input=json.dumps(cases).encode(), timeout=120))
    assert [next(iter(artifacts), None) for artifacts, *_ in from_js] == answers
    assert len(set(answers)) == len(builds) + 1
