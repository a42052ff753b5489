"""ortbuild with only the checks that read files, as the tiny project runs no model.

TINY_KILL_AT names a function, as `module:name`; the process kills itself just after that has run.
TINY_HOST names a platform for it to take as its own.
"""

import importlib
import os
import signal
import tempfile
from pathlib import Path

from ortbuild.archive.read import unpack_archive
from ortbuild.audit.run import audit_build
from ortbuild.cli.main import main
from ortbuild.recipe.build_host import BuildHost
from ortbuild.verify import suite
from ortbuild.verify.contents import check_contents


def check_files(archive, *_, **__):
    with tempfile.TemporaryDirectory() as folder:
        record, top = unpack_archive(archive, Path(folder) / "unpacked")
        return (check_contents(record, top), *audit_build(record, top))


def kill_after(place):
    module_name, name = place.split(":")
    module = importlib.import_module(module_name)
    original = getattr(module, name)

    def fatal(*arguments, **options):
        original(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(module, name, fatal)


suite.verify_archive = check_files
if platform := os.environ.get("TINY_HOST"):
    BuildHost.current = lambda: BuildHost(platform, "x86_64")
if place := os.environ.get("TINY_KILL_AT"):
    kill_after(place)
main()
