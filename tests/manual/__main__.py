import click

from ortbuild.util.files import write_text
from tests.manual.pages import ROOT, generated_files
from tests.manual.pictures import take_pictures


@click.group(invoke_without_command=True)
@click.pass_context
def main(context):
    """Write the manual's reference and the JSON schemas."""
    if not context.invoked_subcommand:
        for file, text in generated_files().items():
            write_text(file, text)


@main.command()
def pictures():
    """Take the README's pictures, from a default build."""
    take_pictures(ROOT / "docs/images")


main()
