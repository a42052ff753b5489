"""Installing from a folder and from a web server that misbehaves."""

import bz2
import errno
import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import zstandard
from filelock import FileLock

from ortbuild import client
from ortbuild.archive.read import read_members, read_record
from ortbuild.release import swap
from ortbuild.release.edit import sign_file
from ortbuild.util.errors import OrtbuildError
from ortbuild.util.files import hash_file, remove
from tests.archives import LIBRARY, forge
from tests.loopback import Notes, files_in, serving
from tests.releases import HERE, NOISE, Key, install, killed_at, name_in

STATE_FILES = ["lock", "record.copy.json", "state.copy.json", "state.json"]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("ortbuild.util.download.time.sleep", lambda _: None)


@pytest.fixture
def into(tmp_path):
    return tmp_path / "an app" / "runtime"


@pytest.fixture
def work(into):
    return into.with_name(".runtime.ortbuild")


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
    assert sorted(files_in(into.parent / ".runtime.ortbuild")) == STATE_FILES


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
        assert sorted(files_in(into.parent / ".runtime.ortbuild")) == STATE_FILES
    assert step > 20


def break_disk(monkeypatch, how):
    """Permissions do not stop root, so fail the calls."""

    def fail(*_, **__):
        raise OSError(how, os.strerror(how))

    monkeypatch.setattr("pathlib.Path.write_bytes", fail)
    if how == errno.EROFS:
        for name in ("filelock.FileLock.acquire", "os.mkdir", "os.unlink"):
            monkeypatch.setattr(name, fail)


@pytest.mark.parametrize(("how", "code"), [(errno.ENOSPC, "disk-full"), (errno.EROFS, "file-error")])
def test_a_bad_disk_fails_only_an_update(web, publisher, into, key, monkeypatch, how, code):
    with monkeypatch.context() as patch:
        break_disk(patch, how)
        refused(code, web.manifest, into, key)
    install(web.manifest, into, key)
    publisher.revoke(web.old)
    publisher.publish(web.url)
    with monkeypatch.context() as patch:
        break_disk(patch, how)
        assert not install(web.manifest, into, key).changed
    publisher.add("third")
    publisher.revoke(web.new, "it crashes")
    publisher.publish(web.url)
    with monkeypatch.context() as patch:
        break_disk(patch, how)
        error = refused("revoked", web.manifest, into, key)
    assert (error.problems[1].code, "(it crashes)" in str(error)) == (code, True)


@pytest.mark.parametrize("manifest", ["a\0b", "http://[", "file://[", "absent"])
def test_bad_addresses_are_our_errors(manifest, into, key):
    with pytest.raises(OrtbuildError):
        install(manifest, into, key)
    with pytest.raises(OrtbuildError):
        client.resolve(manifest, host="app", version="1")


def test_a_folder_that_is_a_file_or_a_loop_is_our_error(web, key, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for folder in (key.public, key.public / "below", tmp_path / "loop"):
        with pytest.raises(OrtbuildError):
            install(web.manifest, folder, key)


def test_the_home_folder_and_file_urls(publisher, key, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(publisher.add("one").parent)
    publisher.sign()
    asked = {"host": "app", "version": "1", "keys": ["~/key.pub"], **HERE}
    assert client.install("~/my dist/manifest.json", "~/rt", **asked).folder == tmp_path / "rt"
    assert client.resolve("~/my dist/manifest.json", **asked).artifacts
    assert name_in(client.install(publisher.manifest.as_uri(), "~/other", **asked).folder) == "one"


@pytest.mark.parametrize("damage", [b"", bytes(300), b"[1]", b'{"serials": {"app": '])
def test_a_damaged_state_blocks_nothing_and_forgets_nothing(web, into, key, work, damage):
    (work / "state.json").write_bytes(damage)
    assert install(web.manifest, into, key).changed
    (work / "state.json").write_bytes(damage)
    web.files["/manifest.json"] = web.earlier
    refused("older-serial", web.manifest, into, key)


def test_what_is_left_of_a_state_with_no_copy_counts(web, into, key, work):
    (work / "state.copy.json").unlink()
    (work / "state.json").write_text('{"format": 1, "name": "app", "serials": {"app": 9}, "revo')
    refused("older-serial", web.manifest, into, key)
    (work / "state.json").write_text("")
    assert install(web.manifest, into, key).changed


def test_an_empty_record_blocks_nothing_and_loses_nothing(web, into, key):
    (into / "ortbuild.json").write_text("")
    (into / "lib/mine.txt").write_text("mine")
    refused("folder-in-use", web.manifest, into, key)
    (into / "lib/mine.txt").unlink()
    install(web.manifest, into, key)
    assert (name_in(into), list(into.parent.glob("runtime.*"))) == ("new", [])


def test_an_empty_record_with_no_copy(web, into, key, work):
    (work / "record.copy.json").unlink()
    (into / "ortbuild.json").write_text("")
    (into / "mine.txt").write_text("mine")
    refused("folder-in-use", web.manifest, into, key)
    (into / "mine.txt").rename(into / "lib/mine.txt")
    install(web.manifest, into, key)
    (kept,) = into.parent.glob("runtime.kept-*")
    assert (name_in(into), (kept / "lib/mine.txt").read_text()) == ("new", "mine")


@pytest.mark.parametrize("part", ["headers", "body"])
@pytest.mark.parametrize("file", ["manifest", "archive"])
def test_a_dripping_server_is_given_up_on(web, into, key, monkeypatch, file, part):
    monkeypatch.setattr("ortbuild.util.pace.GRACE_SECONDS", 0.3)
    web.drips[web.path if file == "archive" else "/manifest.json"] = (part, 1)
    assert "too slow" in str(refused("download-failed", web.manifest, into, key))


def test_a_slow_line_finishes(web, into, key, monkeypatch):
    monkeypatch.setattr("ortbuild.util.pace.GRACE_SECONDS", 0.5)
    web.drips["/manifest.json"], start = ("headers", 150), time.monotonic()
    assert install(web.manifest, into, key).changed
    assert time.monotonic() - start > 1


def test_a_second_install_says_that_it_waits(web, into, key, work):
    notes, said = Notes(), threading.Event()
    notes.note = lambda message: message.startswith("Waiting for another install") and said.set()
    with ThreadPoolExecutor() as pool:
        with FileLock(work / "lock"):
            second = pool.submit(install, web.manifest, into, key, reporter=notes)
            assert said.wait(20)
            assert name_in(into) == "old"
        assert second.result().changed


@pytest.mark.parametrize("archives", ["/first", "/second", "/cdn"])
def test_archives_are_found_after_redirects(web, into, key, archives):
    web.redirects = {"/first/m.json": "/second/m.json", "/second/m.json": "/cdn/blob?signature=1"}
    web.files = {"/cdn/blob": web.files["/manifest.json"], archives + web.path: web.files[web.path]}
    web.faults["/cdn" + web.path] = [] if archives == "/cdn" else [403]
    assert install(f"{web.url}/first/m.json", into, key).changed
    assert web.requests[3][0] == "/cdn" + web.path


@pytest.mark.parametrize("page", [b"\n<!DOCTYPE html><p>Sign in", b"<html>caf\xe9", b"Please sign in"])
def test_a_captive_portal_is_a_network_problem(web, into, key, page):
    web.files["/manifest.json"] = page
    assert refused("download-failed", web.manifest, into, key).exit_code == 4


def test_a_revocation_is_told_whatever_else_fails(web, publisher, into, key, tmp_path):
    publisher.revoke(web.old, "it crashes")
    publisher.publish(web.url)
    web.faults[web.path] = [404]

    def cause(key=key, **more):
        error = refused("revoked", web.manifest, into, key, **more)
        assert (error.exit_code, "(it crashes)" in str(error)) == (1, True)
        return error.problems[1].code

    assert cause() == "download-failed"
    assert cause(Key(tmp_path, "other")) == "wrong-key"
    assert cause(glibc="new") == "usage"
    web.files["/manifest.json"] = web.earlier
    assert cause() == "older-serial"
    del web.files["/manifest.json"]
    assert cause() == "download-failed"
    (into / "ortbuild.json").write_text("")
    key.public.write_text("")
    assert cause() == "bad-key"


def test_a_forged_revocation_is_not_believed(web, publisher, into, key):
    publisher.revoke(web.old)
    refused("missing-signature", publisher.manifest, into, key)


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_to_the_folder_stays(web, into, key, tmp_path, dangling):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "absent" if dangling else into)
    install(web.manifest, link, key)
    assert (link.readlink(), name_in(target)) == (target, "new")


@pytest.mark.parametrize("name", ["models", "include", "lib/link.so"])
def test_the_users_links_stay(web, into, key, tmp_path, name):
    remove(into / name)
    (into / name).symlink_to(tmp_path / "my dist")
    refused("folder-in-use", web.manifest, into, key)
    assert (into / name).is_symlink()


def test_the_folders_group_mode_and_empty_folders_stay(web, into, key):
    group = max(os.getgroups(), default=os.getgid()) if os.getuid() else 4242
    (into / "logs/today").mkdir(parents=True, mode=0o700)
    os.chown(into, -1, group)
    into.chmod(0o2750)
    assert install(web.manifest, into, key).changed
    assert [stat.S_IMODE(path.stat().st_mode) for path in (into, into / "logs/today")] == [0o2750, 0o700]
    assert (into.stat().st_gid, (into / LIBRARY).stat().st_gid) == (group, group)


@pytest.mark.parametrize("name", [*STATE_FILES, "new/mine", "old/mine", "downloads/mine", "mine"])
def test_a_state_folder_that_is_the_users_stays(publisher, into, key, work, name):
    publisher.add("one")
    publisher.sign()
    (work / name).parent.mkdir(parents=True)
    (work / name).write_text("mine")
    if name == "mine":
        install(publisher.manifest, into, key)
    else:
        refused("folder-in-use", publisher.manifest, into, key)
    assert (work / name).read_text() == "mine"
