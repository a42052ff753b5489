import sys

import click

from tests.evidence.page import write_page
from tests.evidence.record import Record, read_claims
from tests.evidence.runner import run_long_tests


@click.group()
def main():
    """Run the long tests, and keep the support table true to them."""


@main.command()
@click.option("-k", "keywords", default="", help="Only the tests that match, as in pytest.")
def run(keywords):
    """Run the long tests that have not passed on this code."""
    status = run_long_tests(Record(), read_claims(), keywords)
    write_page()
    sys.exit(status)


@main.command()
def outdated():
    """List the evidence that is older than the build logic."""
    lines = list(Record().outdated(read_claims()))
    click.echo(f"{len(lines)} rows of evidence are older than the build logic. .ci/long renews them.")
    for line in lines:
        click.echo(f"  {line}")


@main.command()
def page():
    """Write the tables of docs/support.md."""
    write_page()


main()
