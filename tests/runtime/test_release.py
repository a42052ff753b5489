"""Real builds, from a manifest or a package to a running model."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest
import requests

from ortbuild.archive.read import read_record
from ortbuild.util.programs import CMAKE, NINJA
from tests.conftest import run_ortbuild
from tests.loopback import files_in
from tests.services import free_ports, running
from tests.web import needs_node

pytestmark = pytest.mark.runtime
HOST = Path(__file__).parents[2] / "examples/host/host.c"
CONSUMERS = Path(__file__).with_name("consumers")


def ok(*arguments, **options):
    outcome = run_ortbuild(*arguments, "--json", **options)
    assert outcome.status == 0, outcome.stderr
    return outcome.json


def run(*command, env=None, **options):
    environment = os.environ | {"PATH": f"{CMAKE.parent}:{NINJA.parent}:{os.environ['PATH']}"} | (env or {})
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def model(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) { y = Mul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "square.onnx")
    return tmp_path / "square.onnx"


def answer(installed, model):
    headers = Path(installed["folder"], "include/onnxruntime")
    run("gcc", HOST, f"-I{headers}", "-ldl", "-o", model.with_name("host"))
    return run(model.with_name("host"), model, model.with_name("absent.so"), installed["library"])


def test_from_build_to_two_host_releases_and_back(s3, key, model, tmp_path):
    dist, manifest, url = (
        tmp_path / "dist",
        tmp_path / "dist/manifest.json",
        f"{s3.url}/release/manifest.json",
    )

    def release(versions, *selection):
        built = ok("build", "--out", dist, *selection)
        ok(
            "manifest",
            "add",
            manifest,
            built["archive"],
            "--host",
            "app",
            "--versions",
            versions,
            "--api",
            21,
        )
        ok("manifest", "sign", manifest, "--key", key.private, "--expires", "30d")
        ok("publish", manifest, "--to", "s3://builds/release", "--key", key.private, env=s3.environment)
        return built

    def install(version, folder=None):
        into = tmp_path / (folder or version)
        return ok("install", url, "--host", "app", "--version", version, "--into", into, "--key", key.public)

    first = release(">=1,<2")
    recipe = CONSUMERS / "patched.toml"
    second = release(">=2", "--recipe", recipe)
    assert {
        check["status"]
        for check in ok("manifest", "check", url, "--key", key.public, "--previous", url)["checks"]
    } == {"passed"}
    old, new = install("1.5"), install("2.0")
    assert [old["id"], new["id"]] == [first["id"], second["id"]] and old["id"] != new["id"]
    assert answer(old, model) == answer(new, model) == "1 4 9\n"
    assert requests.get(f"{s3.url}/release/{Path(first['archive']).name}.intoto.jsonl", timeout=30).ok

    updated = install("2.0", "1.5")
    assert updated["delta"] and updated["downloaded"] < new["downloaded"] / 10
    assert files_in(tmp_path / "1.5") == files_in(tmp_path / "2.0")

    ok("manifest", "add", manifest, first["archive"], "--host", "app", "--versions", ">=2")
    assert ok("manifest", "revoke", manifest, second["id"][:12])["stranded"] == []
    ok("publish", manifest, "--to", "s3://builds/release", "--key", key.private, env=s3.environment)
    back = install("2.0")
    assert (back["id"], answer(back, model)) == (first["id"], "1 4 9\n")


def test_a_conan_consumer_installs_it_from_a_server(default_archive, model, tmp_path):
    (port,) = free_ports(1)
    url, home = f"http://127.0.0.1:{port}", tmp_path / "server"
    home.mkdir()
    (home / "server.conf").write_text((CONSUMERS / "server.conf").read_text().replace("PORT", str(port)))
    # Its own command listens on every interface.
    serve = "import sys; from conans.server.launcher import ServerLauncher as S; "
    serve += "S(server_dir=sys.argv[1]).server.run(host='127.0.0.1')"
    ours, theirs = ({"CONAN_HOME": str(tmp_path / name)} for name in ("ours", "theirs"))

    def conan(environment, *arguments):
        return run(sys.executable, "-m", "conans.conan", *arguments, env=environment, cwd=tmp_path)

    with running(
        [sys.executable, "-c", serve, home],
        home / "log",
        lambda: requests.get(f"{url}/v1/ping", timeout=5).ok,
    ):
        for environment in (ours, theirs):
            conan(environment, "remote", "remove", "*")
            conan(environment, "remote", "add", "local", url)
        login = {"CONAN_LOGIN_USERNAME": "publisher", "CONAN_PASSWORD": "password"}
        package = ok("export", "conan", default_archive, "--remote", "local", env=ours | login)
        assert (package["reference"], package["settings"]) == (
            "onnxruntime/1.21.0",
            {"os": "Linux", "arch": "x86_64"},
        )
        conan(theirs, "profile", "detect")
        wanted = ("install", "--requires=onnxruntime/1.21.0", "-gCMakeDeps", "-gCMakeToolchain", "-of=build")
        with pytest.raises(AssertionError, match="Missing"):
            conan(theirs, *wanted, "-o", "onnxruntime/*:providers=cuda")
        conan(theirs, *wanted)
    toolchain = ("--toolchain", tmp_path / "build/conan_toolchain.cmake", "-DCMAKE_BUILD_TYPE=Release")
    run(CMAKE, "-S", CONSUMERS / "conan", "-B", tmp_path / "build", *toolchain)
    run(CMAKE, "--build", tmp_path / "build")
    assert run(tmp_path / "build/consumer", model) == "1 4 9\n"


def test_an_extension_builds_against_the_wheel(default_archive, model, tmp_path):
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        pytest.skip("no Python headers")
    wheel = ok("export", "wheel", default_archive, "--out", tmp_path)
    floor = int(read_record(default_archive).requires["glibc"].partition(".")[2])
    assert wheel["tag"] in [f"py3-none-manylinux_2_{minor}_x86_64" for minor in range(17, floor + 1)]
    site = {"PYTHONPATH": str(tmp_path / "site")}
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site["PYTHONPATH"])
    run(*pip, wheel["file"])
    run(*pip, "--no-build-isolation", shutil.copytree(CONSUMERS, tmp_path / "source") / "extension", env=site)
    script = (
        "import sys, libonnxruntime; libonnxruntime.load(); import squares; print(squares.run(sys.argv[1]))"
    )
    assert run(sys.executable, "-c", script, model, env=site) == "(1.0, 4.0, 9.0)\n"


@needs_node
@pytest.mark.long
def test_the_npm_package_and_a_published_manifest_run_a_model(real_build, s3, key, model, tmp_path):
    archive = Path(real_build("--variant", "web")["archive"])
    tarball = ok("export", "npm", archive, "--out", tmp_path, "--name", "@acme/ort")["file"]
    (tmp_path / "package.json").write_text("{}")
    run("npm", "install", "--offline", "--no-audit", tarball, cwd=tmp_path)
    script = shutil.copy(CONSUMERS / "page.mjs", tmp_path)
    assert run("node", script, model, "{}") == "1 4 9\n"

    manifest = archive.with_name("manifest.json")
    ok("manifest", "add", manifest, archive, "--host", "site", "--versions", "*", "--companion", "t.js>=3,<4")
    ok("publish", manifest, "--to", "s3://builds/web", "--key", key.private, env=s3.environment)
    asked = {
        "url": f"{s3.url}/web/manifest.json",
        "host": "site",
        "version": "1",
        "keys": [key.public.read_text()],
    }
    with pytest.raises(AssertionError, match="companion"):
        run("node", script, model, json.dumps({"manifest": asked | {"companions": {"t.js": "4.0.0"}}}))
    assert run("node", script, model, json.dumps({"manifest": asked})) == "1 4 9\n"
