"""`ortbuild install`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.cli.options import json_option, print_json
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.release_options import key_option, query_options
from ortbuild.client import install
from ortbuild.release.query import QueryOptions
from ortbuild.util.units import format_size


@click.command("install")
@click.argument("manifest", metavar="MANIFEST|URL")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The runtime's own folder.",
)
@key_option("A trusted public key. One that is given must have signed the manifest.")
@click.option("--allow-unsigned", is_flag=True, help="With no --key, trust whoever serves the manifest.")
@click.option("--name", metavar="NAME", help="The manifest's name. Default: the one that the folder follows.")
@query_options
@json_option
def command(
    manifest: str,
    into: Path,
    keys: tuple[str, ...],
    allow_unsigned: bool,
    name: str | None,
    host: str,
    version: str,
    query_flags: QueryOptions,
    as_json: bool,
) -> None:
    """Install the best build for one release of an application into a folder."""

    done = install(
        manifest,
        into,
        host=host,
        version=version,
        keys=keys,
        allow_unsigned=allow_unsigned,
        name=name,
        reporter=make_reporter(),
        **query_flags,
    )
    if as_json:
        print_json(asdict(done))
        return
    source = "from a delta of" if done.delta else "from"
    how = f"{source} {format_size(done.downloaded)}" if done.changed else "was in place"
    click.echo(f"{done.library}: {done.version} {done.variant} {done.id[:12]}, {how}")
