"""The entry point: finds the command, and turns failures into messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import json
import signal
import sys
from dataclasses import asdict
from typing import NoReturn

import click

from ortbuild import __version__
from ortbuild.util.errors import InputError, OrtbuildError, from_os_error, nearest

# Each is a module of this package with a `command`. They load on use, which keeps start-up short.
_COMMANDS = (
    "doctor",
    "list",
    "plan",
    "fetch",
    "recipe",
    "patch",
    "build",
    "sign",
    "verify",
    "audit",
    "size",
    "model",
    "bench",
    "manifest",
    "publish",
    "install",
    "export",
    "ci",
    "init",
    "cache",
    "completion",
)
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.lower()
        if name in _COMMANDS:
            command: click.Command = importlib.import_module(f"ortbuild.cli.{name}").command
            return command
        if ctx.resilient_parsing:
            return None
        match = nearest(name, _COMMANDS)
        raise InputError(
            "usage",
            f"There is no command {cmd_name!r}.",
            f"Did you mean `ortbuild {match}`?" if match else "`ortbuild --help` lists the commands.",
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ortbuild")
def cli() -> None:
    """Build, check, shrink and ship ONNX Runtime."""


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Imports and large files make many objects and few cycles, and looking for those is slow.
    gc.set_threshold(1_000_000)
    # CI cancels a job with SIGTERM. Unwind as for Ctrl-C, so that the compilers stop too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(cli.main(arguments, prog_name="ortbuild", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(InputError.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "ortbuild"
        failure: OrtbuildError = InputError("usage", error.format_message(), f"See `{command} --help`.")
    except click.Abort:
        click.echo("Stopped. The same command carries on from here.", err=True)
        sys.exit(_INTERRUPTED)
    except OSError as error:
        failure = from_os_error(error)
    except OrtbuildError as error:
        failure = error
    for problem in failure.problems:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {_harmless(problem.message)}", err=True)
        click.echo(f" {click.style('next:', bold=True)} {problem.next}", err=True)
    if "--json" in arguments:
        errors = [asdict(problem) for problem in failure.problems]
        click.echo(json.dumps({**failure.document, "errors": errors}, indent=2))
    sys.exit(failure.exit_code)


def _harmless(message: str) -> str:
    """It can quote names from other people's files, which must not steer the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else "?" for each in message)
