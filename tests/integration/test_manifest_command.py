import json
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ortbuild.cli.main import main
from ortbuild.recipe.build_host import BuildHost
from ortbuild.release.file import read_manifest
from ortbuild.util.files import hash_file
from tests.archives import make_archive
from tests.loopback import serving

HERE = {"platform": BuildHost.current().platform, "arch": BuildHost.current().arch, "requires": {}}


def test_a_host_with_no_definition_resolves_for_this_machine(ortbuild, tmp_path):
    archive = make_archive(tmp_path / "dist", **HERE)
    symbols = archive.with_name(archive.name.replace(".tar", ".symbols.tar"))
    symbols.touch()
    added = ortbuild("manifest", "add", "dist/m.json", symbols, archive, "--host=myapp", "--versions=>=1")
    assert added.status == 0
    (tmp_path / "dist").rename(tmp_path / "moved")
    moved = tmp_path / "moved" / archive.name
    ask = ("manifest", "resolve", "moved/m.json", "--host", "MyApp", "--version", "1.2")
    assert str(moved) in ortbuild(*ask).stdout
    (artifact,) = ortbuild(*ask, "--json").json["artifacts"]
    assert [artifact[key] for key in ("url", "sha256", "size", "eps", "api_version")] == [
        moved.name,
        hash_file(moved),
        moved.stat().st_size,
        ["cpu"],
        21,
    ]


@pytest.mark.parametrize("host", ["firefox", "browser"])
def test_browser_versions_aliases_and_no_match(ortbuild, tmp_path, host):
    archives = make_archive(tmp_path), make_archive(tmp_path, variant="cuda", eps=("cuda", "cpu"))
    ortbuild("manifest", "add", "m.json", *archives, "--host", host, "--versions", ">=140,<143", "--api", 21)
    ask = ("manifest", "resolve", "m.json", "--host", host, "--platform=Linux", "--arch=AMD64", "--json")
    found = ortbuild(*ask, "--version", "141.0b3", "--ep", "CUDAExecutionProvider,cpu")
    assert [artifact["eps"] for artifact in found.json["artifacts"]] == [["cuda", "cpu"], ["cpu"]]
    missed = ortbuild(*ask, "--version", "143.0a1")
    assert (missed.status, missed.error["code"], missed.json["artifacts"]) == (1, "no-match", [])
    assert f"is for {host} >=140,<143" in missed.stderr


def test_parallel_adds_lose_no_entry(ortbuild, tmp_path):
    archives = [make_archive(tmp_path, variant=f"v{number}") for number in range(6)]

    def add(archive):
        return ortbuild("manifest", "add", "m.json", archive, "--host=app", "--versions=*", "--json")

    with ThreadPoolExecutor(len(archives)) as pool:
        serials = sorted(outcome.json["serial"] for outcome in pool.map(add, archives))
    assert serials == [1, 2, 3, 4, 5, 6]
    assert len(json.loads((tmp_path / "m.json").read_text())["signed"]["entries"]) == 6


ASK = ("--host=app", "--version=1", "--platform=linux", "--arch=x86_64")


@pytest.fixture
def manifest(capsys):
    """Run `ortbuild manifest` in this process. Gives the exit code and the JSON."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["manifest", *map(str, arguments), "--json"])
        return stopped.value.code, json.loads(capsys.readouterr().out)

    return run


def test_a_pin_replaces_only_a_pin(manifest, publisher, tmp_path):
    publisher.add("one")
    (tmp_path / "notes").write_text("mine")
    for file in (publisher.manifest, tmp_path / "notes"):
        before = file.read_bytes()
        status, result = manifest("resolve", publisher.manifest, *ASK, "--pin", file)
        assert (status, result["errors"][0]["code"], file.read_bytes()) == (2, "file-exists", before)
    for name in ("two", "three"):
        archive = publisher.add(name)
        assert manifest("resolve", publisher.manifest, *ASK, "--pin", tmp_path / "pin")[0] == 0
        assert json.loads((tmp_path / "pin").read_text())["sha256"] == hash_file(archive)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_pin_refuses_a_redirect_to_plain_http(manifest, publisher, tmp_path, monkeypatch):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
    publisher.add("one")
    with serving(tls) as secure, serving() as plain:
        command = (
            "resolve",
            secure.add("/m", publisher.manifest.read_bytes()),
            *ASK,
            "--pin",
            tmp_path / "pin",
        )
        assert manifest(*command)[0] == 0
        secure.redirects["/m"] = plain.add("/m", publisher.manifest.read_bytes())
        status, result = manifest(*command)
    assert (status, "plain HTTP" in result["errors"][0]["message"]) == (2, True)


@pytest.mark.parametrize("folder", ["/old", "/new"])
def test_files_are_found_after_a_redirect(manifest, publisher, folder):
    archive = publisher.add("one")
    with serving() as server:
        server.redirects["/old/m"] = server.add("/new/m", publisher.manifest.read_bytes())
        url = server.add(f"{folder}/{archive.name}", archive.read_bytes())
        assert manifest("resolve", f"{server.url}/old/m", *ASK)[1]["artifacts"][0]["url"] == url
        assert manifest("check", f"{server.url}/old/m")[0] == 0
        del server.files[f"{folder}/{archive.name}"]
        assert manifest("check", f"{server.url}/old/m")[0] == 1


def test_file_urls(manifest, publisher):
    archive, url = publisher.add("one"), publisher.manifest.as_uri()
    assert manifest("resolve", url, *ASK)[1]["artifacts"][0]["path"] == str(archive)
    assert manifest("check", url, "--previous", url)[0] == 0


def test_no_manifest_is_written_that_cannot_be_read(manifest, publisher, key, monkeypatch):
    archive = publisher.add("one")
    monkeypatch.setattr("ortbuild.release.file.MANIFEST_LIMIT", publisher.manifest.stat().st_size)
    assert manifest("revoke", publisher.manifest, archive)[0] == 0
    before = publisher.manifest.read_bytes()
    assert read_manifest(publisher.manifest).signed.revoked
    monkeypatch.setattr("ortbuild.release.file.MANIFEST_LIMIT", len(before))
    other = make_archive(publisher.folder, recipe="two")
    for command, *rest in (("add", other, "--host=app", "--versions=>=1"), ("sign", "--key", key.private)):
        status, result = manifest(command, publisher.manifest, *rest)
        assert (status, result["errors"][0]["code"]) == (2, "file-too-large")
    assert publisher.manifest.read_bytes() == before
