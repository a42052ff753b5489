"""`ortbuild install`."""

from dataclasses import asdict
from typing import Any

import click

from ortbuild.cli.options import (
    OUTPUT_FOLDER,
    json_option,
    print_result,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.release_options import key_option, query_options
from ortbuild.cli.tables import printable
from ortbuild.client import AddOn, Installed, install
from ortbuild.release.query import QueryOptions
from ortbuild.util.units import format_size


@click.command("install")
@click.argument("manifest", metavar="MANIFEST|URL")
@click.option(
    "--into",
    type=OUTPUT_FOLDER,
    required=True,
    help="The runtime's own folder.",
)
@key_option("A trusted public key. One that is given must have signed the manifest.")
@click.option("--allow-unsigned", is_flag=True, help="With no --key, trust whoever serves the manifest.")
@click.option("--name", metavar="NAME", help="The manifest's name. Default: that of the last install.")
@query_options
@json_option
def command(query_flags: QueryOptions, as_json: bool, **flags: Any) -> None:
    """Install the best build for one release of an application into a folder.

    \f
    It downloads nothing if the right build is intact, and that works on a full or read-only disk. Otherwise
    it takes a delta, the `.tar.xz` or the `.tar.zst`, and resumes where it stopped. It does not load the
    library. After a redirect, a file is looked for beside each address, from the last.

    The folder keeps its owner, group and mode. A file of the build that has been changed is first saved in
    `FOLDER.kept-*`. The swap is one step on Linux and macOS. On Windows it takes two, which the next run
    repairs, an open file is waited for for 10 s, and links become copies.

    If an add-on cannot be downloaded, the command still exits 0, and an earlier one stays if it fits. One
    that is revoked, or no longer fits or is asked for, is removed.

    JSON: `id`, `variant`, `version`, `eps`, `folder`, `library`, `serial`, `changed`, `delta`, and
    `downloaded` in bytes. `add_ons` are those to register, each with `ep` and such keys. `add_on_errors` are
    as `errors`.
    """
    done = install(reporter=make_reporter(), **flags, **query_flags)
    for problem in done.add_on_errors:
        click.echo(
            f"{click.style('warning:', fg='yellow', bold=True)} {printable(problem.message)}", err=True
        )
    builds: tuple[Installed | AddOn, ...] = (done, *done.add_ons)
    print_result(asdict(done), "\n".join(map(_line, builds)), as_json=as_json)


def _line(build: Installed | AddOn) -> str:
    source = "from a delta of" if build.delta else "from"
    how = f"{source} {format_size(build.downloaded)}" if build.changed else "was in place"
    return f"{build.library}: {build.version} {build.variant} {build.id[:12]}, {how}"
