"""`ortbuild completion`."""

import click
from click.shell_completion import get_completion_class

from ortbuild.cli.options import (
    json_option,
    print_result,
)


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@json_option
@click.pass_context
def command(context: click.Context, shell: str, as_json: bool) -> None:
    """Print the completion script for a shell.

    For bash, put this in ~/.bashrc: eval "$(ortbuild completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(context.find_root().command, {}, "ortbuild", "_ORTBUILD_COMPLETE").source()
    print_result({"shell": shell, "script": script}, script, as_json=as_json)
