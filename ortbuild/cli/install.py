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
    """Install the best build for one release of an application into a folder."""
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
