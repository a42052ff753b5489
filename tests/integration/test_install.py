"""Installing from a folder and from a web server that misbehaves."""

import bz2
import hashlib
import json
import shutil
import subprocess
import sys
from itertools import count

import pytest
import zstandard

from ortbuild import client
from ortbuild.archive.read import read_members, read_record
from ortbuild.release import swap
from ortbuild.release.edit import sign_file
from ortbuild.util.errors import OrtbuildError
from ortbuild.util.files import hash_file
from tests.archives import LIBRARY, forge
from tests.loopback import files_in, serving
from tests.releases import HERE, NOISE, Key, install, killed_at, name_in


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("ortbuild.util.download.time.sleep", lambda _: None)


@pytest.fixture
def into(tmp_path):
    return tmp_path / "an app" / "runtime"


@pytest.fixture
def web(publisher, key, into):
    """`old` is installed from it, and `new` is published."""
    with serving() as server:
        server.old = publisher.add("old")
        publisher.publish(server.url)
        server.manifest, server.earlier = f"{server.url}/manifest.json", server.files["/manifest.json"]
        install(server.manifest, into, key)
        server.new = publisher.add("new")
        publisher.publish(server.url, deltas=0)
        server.path = f"/{server.new.name}"
        server.requests.clear()
        yield server


def refused(code, manifest, into, key, **more):
    before = files_in(into)
    with pytest.raises(OrtbuildError) as caught:
        install(manifest, into, key, **more)
    assert caught.value.problems[0].code == code, caught.value
    assert files_in(into) == before
    return caught.value


def edit(publisher, change):
    document = json.loads(publisher.manifest.read_text())
    change(document["signed"])
    publisher.manifest.write_text(json.dumps(document))


def test_the_command_installs_once(ortbuild, publisher, key, into):
    archive = publisher.add("one")
    publisher.sign()
    command = ("install", publisher.manifest, "--host", "App", "--version", "1.2", "--into", into, "--json")
    command += ("--platform", "linux", "--arch", "x64")
    assert (ortbuild(*command).status, into.exists()) == (2, False)
    first, second = (ortbuild(*command, "--key", key.public).json for _ in range(2))
    assert (first["changed"], first["downloaded"], first["library"]) == (
        True,
        archive.stat().st_size,
        str(into / LIBRARY),
    )
    assert (second["changed"], second["downloaded"], name_in(into)) == (False, 0, "one")
    assert sorted(files_in(into.parent / ".runtime.ortbuild")) == ["lock", "state.json"]


def test_the_api_imports_nothing_that_builds():
    script = "import sys, ortbuild.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = (
        "pipeline",
        "cli",
        "compile",
        "sources",
        "toolchains",
        "verify",
        "recipe.load",
        "recipe.resolve",
        "audit",
    )
    heavy = (*(f"ortbuild.{name}" for name in packages), "cmake", "ninja", "lief", "onnx", "numpy", "click")
    assert [name for name in loaded if f"{name}.".startswith(tuple(f"{each}." for each in heavy))] == []


@pytest.mark.parametrize("faults", [["cut"], [500, 503], ["cut", "no ranges"]])
def test_a_bad_line_is_ridden_out(web, into, key, faults):
    web.faults[web.path], web.faults["/manifest.json"] = list(faults), ["cut", 502]
    assert install(web.manifest, into, key).changed
    assert name_in(into) == "new"


def test_the_next_run_resumes(web, into, key):
    web.faults[web.path] = ["cut", *[500] * 4]
    assert refused("download-failed", web.manifest, into, key).exit_code == 4
    install(web.manifest, into, key)
    assert web.ranges()[-1] == f"bytes={web.new.stat().st_size // 2}-"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "hash-mismatch"),
        (lambda data: data[:-1], "hash-mismatch"),
        (lambda data: data + b"\0", "download-failed"),
    ],
)
def test_another_archive_is_refused(web, into, key, change, code):
    web.files[web.path] = change(web.files[web.path])
    refused(code, web.manifest, into, key)


def test_an_untrusted_manifest_is_refused(web, into, key, tmp_path):
    good = web.files["/manifest.json"]
    refused("wrong-key", web.manifest, into, Key(tmp_path, "other"))
    web.files["/manifest.json"] = good.replace(b'"api_version": 21', b'"api_version": 22')
    refused("bad-signature", web.manifest, into, key)
    for signatures, code in (([], "missing-signature"), ([{"key": [], "signature": 1}], "wrong-key")):
        web.files["/manifest.json"] = json.dumps(json.loads(good) | {"signatures": signatures}).encode()
        assert refused(code, web.manifest, into, key).exit_code == 1
    assert not any(web.new.name in path for path, _ in web.requests)


def test_an_older_serial_is_refused_even_after_a_failure_or_a_deleted_folder(web, into, key):
    web.faults[web.path] = [404]
    refused("download-failed", web.manifest, into, key)
    web.files["/manifest.json"] = web.earlier
    refused("older-serial", web.manifest, into, key)
    shutil.rmtree(into)
    refused("older-serial", web.manifest, into, key)


def test_another_or_an_expired_manifest_is_refused(publisher, key, into):
    publisher.add("one")
    publisher.sign()
    install(publisher.manifest, into, key)
    edit(publisher, lambda signed: signed.update(name="beta"))
    publisher.sign()
    refused("other-manifest", publisher.manifest, into, key)
    assert not install(publisher.manifest, into, key, name="Beta").changed
    sign_file(publisher.manifest, [key.key], {"expires": "2001-01-01T00:00:00Z"})
    refused("expired-manifest", publisher.manifest, into, key)


def test_an_unsigned_install_cannot_raise_the_serial(publisher, key, into):
    publisher.add("one")
    publisher.sign()
    good = publisher.manifest.read_bytes()
    edit(publisher, lambda signed: signed.update(serial=999))
    client.install(publisher.manifest, into, host="app", version="1", allow_unsigned=True, **HERE)
    publisher.manifest.write_bytes(good)
    assert install(publisher.manifest, into, key).serial == 1


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ({"../escape": b"x"}, "unsafe-archive"),
        ({"{top}/lib/out": "../../../escape"}, "unsafe-archive"),
        ({"{top}/lib/out": "..", "{top}/lib/out/x": b"x"}, "unsafe-archive"),
        ({"{top}/lib/more": b"x"}, "damaged-archive"),
        ({"{top}/" + LIBRARY: NOISE + b"newer"}, "damaged-archive"),
        ({"{top}/" + LIBRARY: bytes(20_000_000)}, "damaged-archive"),
    ],
)
def test_a_signed_archive_that_is_not_what_it_says_is_refused(web, publisher, into, key, extra, code):
    top = read_record(web.new).stem
    members = read_members(web.new, bool) | {f"{top}/lib/link.so": LIBRARY.removeprefix("lib/")}
    forge(web.new, members | {name.format(top=top): value for name, value in extra.items()})
    facts = {"sha256": hash_file(web.new), "size": web.new.stat().st_size}
    edit(publisher, lambda signed: signed["entries"][-1].update(facts))
    publisher.sign()
    refused(code, publisher.manifest, into, key)
    assert not list(into.parent.parent.rglob("escape"))


def test_a_manifest_on_the_web_cannot_name_a_local_file(web, publisher, into, key):
    edit(publisher, lambda signed: signed["entries"][-1].update(url=web.new.as_uri()))
    publisher.sign()
    web.files["/manifest.json"] = publisher.manifest.read_bytes()
    refused("bad-manifest", web.manifest, into, key)


def test_the_users_files_are_never_lost_and_damage_is_repaired(web, into, key, tmp_path):
    refused("folder-in-use", web.manifest, tmp_path, key)
    (into / "lib/mine.txt").write_text("mine")
    assert "lib/mine.txt" in str(refused("folder-in-use", web.manifest, into, key))
    (into / "lib/mine.txt").rename(into / ".DS_Store")
    install(web.manifest, into, key)
    (into / LIBRARY).write_bytes(b"damaged")
    assert install(web.manifest, into, key).changed
    assert name_in(into) == "new"


@pytest.mark.parametrize(
    "fault", [None, "missing", "changed", "cut short", "expands", "wrong result", "damaged base"]
)
@pytest.mark.parametrize("start", [b"BSDIFF40", zstandard.FRAME_HEADER], ids=["bsdiff", "zstd"])
def test_a_delta_gives_the_same_files_or_gives_way(publisher, key, into, tmp_path, monkeypatch, start, fault):
    if start == zstandard.FRAME_HEADER:
        monkeypatch.setattr("ortbuild.release.delta._MAX_BSDIFF_BYTES", 0)
    old = publisher.add("old")
    publisher.sign()
    install(publisher.manifest, into, key)
    new = publisher.add("new", options={"delta_from": [old]})
    (delta,) = publisher.folder.glob("*.delta")
    assert delta.read_bytes().startswith(start)
    if fault == "missing":
        delta.unlink()
    elif fault in ("cut short", "expands"):
        data = delta.read_bytes()[:32] + (bz2.compress(bytes(20_000_000)) if fault == "expands" else b"BZh9")
        delta.write_bytes(data)
        signed_as = {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        edit(publisher, lambda signed: signed["entries"][-1]["deltas"][0].update(signed_as))
    elif fault == "changed":
        delta.write_bytes(delta.read_bytes()[:-1] + b"?")
    elif fault == "wrong result":
        edit(publisher, lambda signed: signed["entries"][-1]["deltas"][0].update(tar_sha256="0" * 64))
    elif fault:
        (into / LIBRARY).write_bytes(b"damaged")
    publisher.sign()
    done = install(publisher.manifest, into, key)
    assert (done.delta, done.downloaded < new.stat().st_size / 10) == (not fault, not fault)
    assert files_in(into) == files_in(install(publisher.manifest, tmp_path / "fresh", key).folder)


def test_rollback(ortbuild, web, publisher, into, key):
    install(web.manifest, into, key)
    assert publisher.revoke(web.new).stranded == ()
    publisher.publish(web.url)
    install(web.manifest, into, key)
    assert name_in(into) == "old"

    last = ortbuild("manifest", "revoke", publisher.manifest, web.old.name, "--reason", "it crashes")
    assert (last.status, "No build is left for app >=1 on linux x86_64" in last.stderr) == (0, True)
    publisher.publish(web.url)
    options = (
        "--host",
        "app",
        "--version",
        "1",
        "--platform",
        "linux",
        "--arch",
        "x86_64",
        "--key",
        key.public,
    )
    outcome = ortbuild("install", web.manifest, "--into", into, *options, "--json")
    assert (outcome.status, outcome.error["code"], name_in(into)) == (1, "revoked", "old")
    assert "is revoked (it crashes)" in outcome.error["message"]


@pytest.mark.parametrize("exchange", [True, False])
@pytest.mark.parametrize("delta", [True, False])
def test_a_kill_at_any_point_leaves_a_whole_runtime(publisher, key, tmp_path, monkeypatch, exchange, delta):
    if not exchange:
        monkeypatch.setattr(swap, "_exchange", lambda *_: False)
    old = publisher.add("old")
    publisher.sign()
    whole = [files_in(install(publisher.manifest, tmp_path / "start/runtime", key).folder)]
    publisher.add("new", options={"delta_from": [old] * delta})
    publisher.sign()
    whole.append(files_in(install(publisher.manifest, tmp_path / "end", key).folder))
    for step in count():
        into = shutil.copytree(tmp_path / "start", tmp_path / str(step), symlinks=True) / "runtime"
        if not killed_at(step, lambda into=into: install(publisher.manifest, into, key)):
            break
        assert files_in(into) in whole or (not exchange and not into.exists())
        install(publisher.manifest, into, key)
        assert files_in(into) == whole[1]
        assert sorted(files_in(into.parent / ".runtime.ortbuild")) == ["lock", "state.json"]
    assert step > 20
