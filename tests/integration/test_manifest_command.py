import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.util.files import hash_file
from tests.archives import make_archive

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
