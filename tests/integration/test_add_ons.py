"""A host gets its runtime and the plugins that fit, and no fault of a plugin costs it the runtime."""

import itertools
import json
import shutil
from datetime import UTC, datetime

import pytest
from archspec.cpu import detect

from ortbuild import client
from ortbuild.archive.read import read_record
from ortbuild.recipe.devices import detect_devices, on_linux, parse_devices
from ortbuild.release.check import check_manifest
from ortbuild.release.file import read_manifest
from ortbuild.release.resolve import Query, resolve
from ortbuild.verify import loading
from tests.releases import HERE, code_of, install, killed_at, name_in
from tests.tiny import Tiny

RUNTIME = {"version": "1.30.0", "api_version": 30}
GPU = {"eps": ["webgpu"], "devices": ["gpu:amd"]}


def add_plugin(publisher, name, ep="webgpu", runtimes=">=1.24.4", devices=("gpu",), **more):
    facts = {
        "eps": (ep,),
        "providers": (ep,),
        "features": ("plugin",),
        "variant": f"linux-x86_64-{ep}-plugin",
    }
    requires = {"glibc": "2.28", "runtime": runtimes}
    archive = publisher.add(
        name, version="0.5.0", api_version=24, requires=requires, devices=devices, **facts | more
    )
    publisher.sign()
    return archive


@pytest.fixture
def released(publisher):
    publisher.add("runtime", api=30, **RUNTIME)
    return add_plugin(publisher, "first")


@pytest.fixture
def update(publisher, key, tmp_path):
    return lambda **facts: install(publisher.manifest, tmp_path / "my runtime", key, **GPU | facts)


def found(publisher, **facts):
    resolution = client.resolve(publisher.manifest, host="app", version="1", **HERE | facts)
    return [entry.eps[0] for entry in resolution.add_ons], [each.code for each in resolution.rejected]


def test_only_a_host_that_asks_and_has_the_device_gets_one(publisher, released):
    add_plugin(publisher, "intel", "openvino", ">=1.23", ())
    assert found(publisher, eps=["openvino", "webgpu"]) == (["openvino", "webgpu"], [])
    assert found(publisher, eps=["webgpu", "openvino"], devices=["GPU:nvidia"]) == (
        ["webgpu", "openvino"],
        [],
    )
    assert found(publisher, eps=["webgpu", "openvino"], devices=["none"]) == (["openvino"], ["devices"])
    assert found(publisher, eps=["openvino", "cpu", "webgpu"]) == (["openvino"], ["eps"])
    assert code_of(lambda: found(publisher, devices=["card"])) == "usage"


@pytest.mark.parametrize(
    ("runtime", "asked", "code"),
    [
        ({"version": "1.24.3"}, [], "runtime"),
        (RUNTIME | {"features": ("minimal",)}, ["minimal"], "runtime"),
        (RUNTIME | {"eps": ("webgpu", "cpu")}, [], "eps"),
    ],
)
def test_it_must_suit_the_runtime_that_is_chosen(publisher, runtime, asked, code):
    publisher.add("runtime", **runtime)
    add_plugin(publisher, "first")
    assert found(publisher, eps=["webgpu"], features=asked) == ([], [code])


def test_no_resolver_takes_it_for_a_runtime(publisher):
    add_plugin(publisher, "alone")
    manifest = read_manifest(publisher.manifest)
    requires = json.loads(publisher.manifest.read_text())["signed"]["entries"][0]["requires"]
    # Release 0.1.0 documents both as reasons to skip an entry.
    assert (requires["linkage"], "runtime" in requires) == ("plugin", True)
    query, now = Query("app", "1", "linux", "x86_64", ("webgpu",)), datetime.now(UTC)
    assert resolve(manifest.signed, query, now).artifacts == ()


def test_it_neither_fills_a_gap_nor_leaves_one(publisher, released):
    assert publisher.revoke(released).stranded == ()
    runtime = publisher.add("old", "<1", **RUNTIME)
    add_plugin(publisher, "wide", versions="*")
    assert publisher.revoke(runtime).stranded != ()
    checks = check_manifest(read_manifest(publisher.manifest), str(publisher.manifest), datetime.now(UTC))
    assert [check.name for check in checks if check.status == "failed"] == ["gaps"]


def test_each_is_updated_by_itself(publisher, released, update):
    first = update()
    assert (first.changed, first.add_ons[0].downloaded) == (True, released.stat().st_size)
    assert (
        first.add_ons[0].library
        == first.folder.with_name("my runtime.add-ons") / "webgpu" / read_record(released).library
    )
    add_plugin(publisher, "second", options={"delta_from": [released]})
    second = update()
    assert (second.changed, second.add_ons[0].delta, name_in(second.add_ons[0].folder)) == (
        False,
        True,
        "second",
    )
    publisher.add("newer", **RUNTIME)
    publisher.sign()
    third = update()
    assert (third.changed, third.add_ons[0].changed, third.add_on_errors) == (True, False, ())


def test_a_failed_download_leaves_the_runtime_and_any_add_on_that_still_fits(publisher, released, update):
    data = released.read_bytes()
    released.unlink()
    done = update()
    assert (name_in(done.folder), done.add_ons) == ("runtime", ())
    assert [problem.code for problem in done.add_on_errors] == ["download-failed"]
    released.write_bytes(data)
    update()
    add_plugin(publisher, "second").write_bytes(b"cut short")
    done = update()
    assert (name_in(done.add_ons[0].folder), len(done.add_on_errors)) == ("first", 1)


def test_one_that_is_revoked_or_no_longer_fits_is_removed(publisher, released, update):
    folder = update().add_ons[0].folder
    assert (update(devices=["none"]).add_ons, folder.exists()) == ((), False)
    assert update().add_ons and folder.exists()
    publisher.revoke(released)
    publisher.add("newer", **RUNTIME).unlink()
    publisher.sign()
    assert (code_of(update), folder.exists()) == ("download-failed", False)


def test_a_damaged_one_is_repaired_or_else_removed(released, update):
    library = update().add_ons[0].library
    library.write_bytes(b"")
    assert update().add_ons[0].changed and library.stat().st_size
    library.write_bytes(b"")
    released.unlink()
    assert (update().add_ons, library.exists()) == ((), False)


def test_a_users_files_are_not_lost_with_it(released, update):
    folder = update().add_ons[0].folder
    (folder / "notes.txt").write_text("mine")
    (folder.with_name("mine") / "lib").mkdir(parents=True)
    shutil.copytree(folder, folder.with_name("backup"))
    done = update(devices=["none"])
    assert (done.add_ons, [problem.code for problem in done.add_on_errors]) == ((), ["folder-in-use"])
    assert sorted(path.name for path in folder.parent.glob("[!.]*")) == ["backup", "mine", "webgpu"]


def test_a_kill_at_any_step_is_mended_by_the_same_command(publisher, released, update, tmp_path):
    add_plugin(publisher, "intel", "openvino", ">=1.23", ())
    for step in itertools.count():
        update(eps=["openvino"])
        was_killed = killed_at(step, update)
        done = update()
        assert ([name_in(each.folder) for each in done.add_ons], done.add_on_errors) == (["first"], ())
        assert [path.name for path in done.add_ons[0].folder.parent.glob("[!.]*")] == ["webgpu"]
        if not was_killed:
            break
    assert step > 10


def test_the_commands_list_them(ortbuild, publisher, released, key):
    host = ("--host", "app", "--version", "1", "--ep", "webgpu", "--device", "gpu")
    resolved = ortbuild("manifest", "resolve", publisher.manifest, *host, "--json").json
    assert [each["path"] for each in resolved["add_ons"]] == [str(released)]
    installed = ortbuild(
        "install", publisher.manifest, *host, "--key", key.public, "--into", "r", "--json"
    ).json
    assert ([each["ep"] for each in installed["add_ons"]], installed["add_on_errors"]) == (["webgpu"], [])


def test_a_linux_machines_devices_are_those_in_dev(tmp_path):
    def devices(*files):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("0x8086\n")
        return parse_devices(on_linux(tmp_path))

    assert devices("dev/dri/card0", "dev/nvidiactl", "sys/class/drm/renderD128/device/vendor") == set()
    assert devices("dev/dri/renderD129") == {"gpu"}
    assert devices("dev/dri/renderD128", "dev/nvidia0") == {"gpu", "gpu:intel", "gpu:nvidia"}
    assert "npu:intel" in devices("dev/accel/accel0", "sys/class/accel/accel0/device/vendor")


def test_a_plugin_is_built_without_its_runtime(tmp_path):
    tiny = Tiny(tmp_path, "gcc")
    (tiny.source / "VERSION_NUMBER").write_text("1.30.0\n")
    tiny.recipe.write_text(tiny.recipe.read_text().replace('"1.21"', '"1.30"'))
    selection = ("--ep", "webgpu", "--feature", "plugin")
    tiny.extend_project('message(STATUS "${onnxruntime_USE_WEBGPU} ${onnxruntime_USE_EP_API_ADAPTERS}")')
    assert "no target onnxruntime_providers_webgpu" in tiny.attempt(*selection).stderr

    tiny.add({"unused": "#error The runtime is not compiled."})
    shutil.copy(loading._EMPTY_PLUGIN / "empty.c", tiny.source / "cmake")
    tiny.extend_project("add_library(onnxruntime_providers_webgpu MODULE empty.c)")
    record, top = tiny.unpack(tiny.build(*selection))
    assert (record.library, record.devices) == ("lib/libonnxruntime_providers_webgpu.so", ("gpu",))
    assert record.requires["runtime"] == ">=1.30.0"
    assert [file.name for file in top.glob("lib/*")] == ["libonnxruntime_providers_webgpu.so"]


@pytest.mark.parametrize(("vendor", "named"), [("GenuineIntel", {"cpu:intel"}), ("ARM", set())])
def test_the_cpu_is_a_device(monkeypatch, vendor, named):
    found = detect.partial_uarch(vendor=vendor)
    monkeypatch.setattr(detect, "detected_info", lambda: found)
    assert {name for name in detect_devices() if name.startswith("cpu")} == {"cpu", *named}
