"""A build's `.tar.xz`, from `build --xz` through the manifest to `install`."""

import json
from pathlib import Path

import pytest

from ortbuild.archive.attestations import write_attestations
from ortbuild.archive.read import read_member, read_tar
from ortbuild.archive.write import write_xz
from ortbuild.checks.receipt import read_receipt, write_receipt
from ortbuild.checks.result import Check
from ortbuild.pipeline.delivery import delivered_files
from ortbuild.pipeline.sign import sign_archive
from ortbuild.release.add import add_archives
from ortbuild.release.edit import revoke
from ortbuild.release.file import read_manifest
from ortbuild.util.files import hash_file
from ortbuild.util.reporter import Reporter
from tests.archives import calls, make_archive
from tests.loopback import files_in
from tests.releases import PASSED, Publisher, code_of, install, read_valid
from tests.tiny import Tiny


def make_both(folder, name="one"):
    archive = make_archive(folder, calls("x86_64") + name.encode(), recipe=name)
    write_receipt(archive, PASSED)
    return archive, write_xz(archive)


def add(publisher, *archives):
    return add_archives(publisher.manifest, archives, "app", ">=1")


def test_choosing_xz_compiles_nothing_and_commands_read_it(tmp_path, ortbuild):
    tiny = Tiny(tmp_path / "one", "gcc")
    first, second = tiny.build(), tiny.build("--xz")
    assert (first["xz"], second["cached"], second["id"]) == (None, True, first["id"])
    archive, copy = Path(second["archive"]), Path(second["xz"])
    assert read_tar(copy) == read_tar(archive)
    assert set(archive.parent.iterdir()) == set(delivered_files(archive))
    data = copy.read_bytes()
    next(tiny.cache.area("builds").glob("*/*.xz")).write_bytes(data[:-9])
    assert Path(tiny.build("--xz")["xz"]).read_bytes() == data
    for command, key in (("audit", "checks"), ("size", "components")):
        of_zstd, of_xz = (ortbuild(command, file, "--json").json[key] for file in (archive, copy))
        assert of_zstd and of_zstd == of_xz


@pytest.mark.parametrize("given", [[0], [1], [1, 0]])
def test_the_entry_is_zstd_whichever_is_added(publisher, given):
    files = archive, copy = make_both(publisher.folder)
    (entry,) = add(publisher, *(files[index] for index in given)).entries
    assert (entry.url, entry.sha256) == (archive.name, hash_file(archive))
    assert (entry.xz.url, entry.xz.sha256) == (copy.name, hash_file(copy))
    assert not add(publisher, archive).changed


@pytest.mark.parametrize("fault", [None, "missing", "changed"])
def test_install_takes_xz_or_gives_way(publisher, key, tmp_path, fault):
    archive, copy = make_both(tmp_path / "outside the manifest's folder")
    write_attestations(copy, reused=False)
    add(publisher, archive)
    store = tmp_path / "store"
    assert {copy.name, f"{copy.name}.intoto.jsonl"} <= set(publisher.publish(store).uploaded)
    read_valid(store / "manifest.json", key)
    if fault == "missing":
        (store / copy.name).unlink()
    elif fault:
        (store / copy.name).write_bytes(copy.read_bytes()[:-1] + b"?")
    done = install(store / "manifest.json", tmp_path / "runtime", key)
    assert (done.downloaded, done.delta) == ((archive if fault else copy).stat().st_size, False)
    assert done.library.read_bytes() == calls("x86_64") + b"one"
    assert (copy.name in publisher.publish(store).uploaded) == bool(fault)


def test_a_delta_follows_xz_and_a_revocation_covers_both(publisher, key, tmp_path):
    store, into = tmp_path / "store", tmp_path / "runtime"
    for name in ("old", "new"):
        copy = make_both(publisher.folder, name)[1]
        add(publisher, copy)
        publisher.publish(store)
        assert install(store / "manifest.json", into, key).delta == (name == "new")
    assert files_in(into) == files_in(install(store / "manifest.json", tmp_path / "fresh", key).folder)
    revoke(publisher.manifest, [copy.name], None)
    publisher.publish(store)
    assert install(store / "manifest.json", into, key).library.read_bytes().endswith(b"old")


def test_a_published_build_gains_xz_and_an_older_manifest_does_not_take_it_away(publisher, key, tmp_path):
    store, other = tmp_path / "store", Publisher(tmp_path / "other", key)
    archive, copy = make_both(other.folder)
    copy.unlink()
    add(other, archive)
    other.publish(store)
    add(publisher, *make_both(publisher.folder))
    assert copy.name in publisher.publish(store).uploaded
    add_archives(other.manifest, [archive], "app", ">=0.5")
    other.publish(store)
    assert [entry.xz.url for entry in read_manifest(store / "manifest.json").signed.entries] == [
        copy.name
    ] * 2


def test_a_receipt_for_either_counts(publisher, tmp_path):
    archive, copy = make_both(publisher.folder)
    add(publisher, archive)
    write_receipt(copy, [Check("load", "failed", "it crashed")])
    assert code_of(lambda: publisher.publish(tmp_path / "store")) == "check-failed"
    write_receipt(archive, [])
    write_receipt(copy, PASSED)
    assert publisher.publish(tmp_path / "store").changed


def test_signing_gives_both_and_keeps_a_failure_of_either(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("ortbuild.pipeline.sign.verify_archive", lambda *_: PASSED)
    monkeypatch.setattr("ortbuild.pipeline.signer._lacks_timestamp", lambda _: False)
    command = ["sh", "-c", 'printf signed >> "$0"', "{file}"]
    (recipe := tmp_path / "r.toml").write_text(
        f'extends = "1.21"\n[[signing]]\ncommand = {json.dumps(command)}'
    )
    archive = make_archive(tmp_path, platform="windows")
    write_receipt(archive, [failed := Check("hosts", "failed", "it crashed")])
    record, _, signed = sign_archive(write_xz(archive), str(recipe), tmp_path / "out", cache, Reporter())
    assert read_member(signed["xz"], f"{record.stem}/{record.library}") == b"a librarysigned"
    assert read_tar(signed["xz"]) == read_tar(signed["archive"])
    assert failed in read_receipt(signed["archive"])
