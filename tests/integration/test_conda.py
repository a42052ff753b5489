"""Installing the pinned toolchain, with a script in the place of the conda client."""

import json
import sys

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.toolchains import conda
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.errors import DownloadError
from ortbuild.util.reporter import Reporter

PINS = conda.Pins({"clang": conda.Package("21", "h0", "a" * 64)})
CLIENT = """\
import json, pathlib, sys
here = pathlib.Path(__file__).parent
with (here / "calls").open("a") as calls:
    calls.write("x")
prefix = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1])
(prefix / "conda-meta").mkdir(parents=True)
(prefix / "clang").write_text("whole")
served = json.loads((here / "served").read_text()) or sys.exit("the connection was reset")
(prefix / "conda-meta/clang-21-h0.json").write_text(json.dumps({"sha256": served}))
"""


@pytest.fixture
def install(tmp_path, cache, monkeypatch):
    (tmp_path / "micromamba").write_text(f"#!{sys.executable}\n{CLIENT}")
    (tmp_path / "micromamba").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def run(served="a" * 64):
        """How often the client has been called so far."""
        (tmp_path / "served").write_text(json.dumps(served))
        conda.install(PINS, cache, Reporter(), tmp_path / "log")
        return len((tmp_path / "calls").read_text())

    return run


def test_it_is_installed_once_and_again_when_damaged(install, cache):
    assert (install(), install()) == (1, 1)
    compiler = cache.area("toolchains") / PINS.entry / "clang"
    compiler.write_text("cut")
    assert (install(), compiler.read_text()) == (2, "whole")


@pytest.mark.parametrize(("served", "message"), [(None, "connection was reset"), ("b" * 64, "b" * 64)])
def test_a_failed_or_altered_download_leaves_nothing_in_use(install, cache, served, message):
    with pytest.raises(DownloadError, match=message):
        install(served)
    assert not conda.is_installed(PINS, cache)
    assert install() == 2


@pytest.mark.usefixtures("install")
@pytest.mark.parametrize(
    ("requested", "offline", "chosen"),
    [(None, False, "conda"), (None, True, "system"), ("Conda", True, "conda")],
)
def test_an_offline_build_installs_no_toolchain_unless_requested(cache, requested, offline, chosen):
    host = BuildHost("linux", "x86_64")
    assert (
        check_readiness(resolve(Selection(), host), host, cache, requested, offline=offline)
        .require()[0]
        .toolchain.name
        == chosen
    )
