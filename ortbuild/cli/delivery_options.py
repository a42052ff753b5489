"""Options that `build` and `import` share."""

from pathlib import Path

import click

from ortbuild.cli.options import OUTPUT_FILE, option_group
from ortbuild.pipeline.options import ManifestOffer

sign_option = click.option(
    "--sign/--no-sign", default=True, help="Whether to run the recipe's signing command."
)
xz_option = click.option(
    "--xz", is_flag=True, help="Also write the archive as a .tar.xz, which is a smaller download."
)


def _offer(
    manifest: Path | None, host: str | None, versions: str | None, api: int | None
) -> ManifestOffer | None:
    if manifest and host and versions:
        return ManifestOffer(manifest, host, versions, api)
    if manifest or host or versions or api:
        raise click.UsageError("--manifest, --host and --versions go together.")
    return None


offer_options = option_group(
    "offer",
    _offer,
    click.option("--manifest", type=OUTPUT_FILE, help="Add the build to this manifest."),
    click.option("--host", metavar="NAME", help="With --manifest: the application that loads it."),
    click.option("--versions", metavar="RANGE", help="With --manifest: its releases, such as '>=140,<143'."),
    click.option("--api", type=click.IntRange(1), help="With --manifest: the API version that they ask for."),
)
