"""How commands show the checks of an archive."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict

import click

from ortbuild.checks.result import Check, problems
from ortbuild.cli.options import print_json
from ortbuild.cli.tables import printable
from ortbuild.util.errors import CheckFailed

_COLOURS = {"passed": "green", "failed": "red", "unverified": "yellow"}


def print_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        status = click.style(f"{check.status:<10}", fg=_COLOURS[check.status])
        click.echo(f"{status}  {check.name:<16}  {printable(check.detail)}")


def report_checks(
    document: Mapping[str, object], checks: Sequence[Check], required: Collection[str], *, as_json: bool
) -> None:
    """Print them, and fail if one has failed or a `required` one is unverified."""
    document = {**document, "checks": [asdict(check) for check in checks]}
    if not as_json:
        print_checks(checks)
    if found := problems(checks, required):
        raise CheckFailed.of(found, document)
    if as_json:
        print_json(document)
