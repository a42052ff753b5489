"""The entry point: finds the command, and turns failures into messages and exit codes."""

import gc
import importlib
import json
import keyword
import signal
import sys
from dataclasses import asdict, replace
from typing import NoReturn

import click
from click.shell_completion import CompletionItem

from ortbuild import __version__
from ortbuild.cli.secrets import refuse_misplaced_secrets, usage_message
from ortbuild.cli.streams import guard_streams
from ortbuild.cli.tables import printable
from ortbuild.cli.wildcards import expand_wildcards
from ortbuild.util.errors import InputError, OrtbuildError, OutputError, Problem, from_os_error, nearest

# Each is a module of this package with a `command`. It loads on use, so the list of commands stands here.
_COMMANDS = {
    "doctor": "Say whether this host can build a selection.",
    "list": "List recipes, platforms, providers, features and variants.",
    "plan": "Show what a build would do.",
    "fetch": "Download a build's sources into the cache or a bundle.",
    "recipe": "Move a recipe to another commit.",
    "patch": "Check whether a recipe's patches apply.",
    "build": "Fetch, patch, compile, pack and verify ONNX Runtime.",
    "import": "Make an archive of a runtime or plugin that somebody else built.",
    "sign": "Sign the libraries of an archive.",
    "verify": "Unpack an archive and run it.",
    "audit": "Check that a library loads on the oldest supported system.",
    "size": "Show where the bytes are in an archive or a library.",
    "model": "Inspect a model, and check it against a build.",
    "bench": "Time one model on several builds.",
    "manifest": "Say which release of an application loads which build.",
    "publish": "Upload a manifest and its archives.",
    "install": "Download and unpack the best build for an application.",
    "export": "Package a build for Conan, pip, npm, the web or Firefox.",
    "ci": "Spread a recipe's variants over a CI system.",
    "init": "Write a starting recipe and CI set-up into a repository.",
    "cache": "Show what the cache holds, or prune it.",
    "completion": "Print the completion script for a shell.",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [
            CompletionItem(name, help=text) for name, text in _COMMANDS.items() if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.lower()
        if name in _COMMANDS:
            module = f"{name}_" if keyword.iskeyword(name) else name
            command: click.Command = importlib.import_module(f"ortbuild.cli.{module}").command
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


def _upstream_flags(error: click.UsageError, arguments: list[str]) -> list[Problem]:
    """If the unknown option is one of build.py's, the translation of each that is among the arguments."""
    from ortbuild.recipe.build_py_flags import flags, translation, upstream_flag

    if not (isinstance(error, click.NoSuchOption) and error.ctx and upstream_flag(error.option_name)):
        return []
    own = {
        name
        for parameter in error.ctx.command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
    }
    if "--from-build-py" in own:
        advice = "Give the whole line in single quotes: --from-build-py './build.sh --config Release'."
        return [Problem("usage", f"{error.option_name} is a flag of upstream's build.py.", advice)]
    # Elsewhere, a word such as --test or --target is more likely a slip than a flag of build.py's.
    if "--feature" not in own and error.ctx.parent and "_" not in error.option_name:
        return []
    problems = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        typed, equals, value = word.partition("=")
        if typed.startswith("--") and typed not in own and (flag := upstream_flag(typed)):
            if not equals and flag in flags().nargs and not following.startswith("-"):
                value = following
            message = f"{typed} is a flag of upstream's build.py, and not of `{error.ctx.command_path}`."
            problems.append(Problem("usage", message, translation(flag, value) or ""))
    if len(problems) > 1:
        whole = "`ortbuild init --from-build-py 'LINE'` turns a whole line into a recipe."
        problems[-1] = replace(problems[-1], next=f"{problems[-1].next} {whole}")
    return problems


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Imports and large files make many objects and few cycles, and looking for those is slow.
    gc.set_threshold(1_000_000)
    # CI cancels a job with SIGTERM or Ctrl-Break. Unwind as for Ctrl-C, so that the compilers stop too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
        arguments = list(expand_wildcards(arguments))
    guard_streams()
    try:
        refuse_misplaced_secrets(cli, arguments)
        sys.exit(cli.main(arguments, prog_name="ortbuild", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(InputError.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "ortbuild"
        usage = Problem("usage", usage_message(error, arguments), f"See `{command} --help`.")
        failure: OrtbuildError = InputError.of(_upstream_flags(error, arguments) or [usage])
    except click.Abort:
        click.echo("Stopped. The same command carries on from here.", err=True)
        sys.exit(_INTERRUPTED)
    except OSError as error:
        failure = from_os_error(error)
    except OrtbuildError as error:
        failure = error
    _print_problems(failure)
    if "--json" in arguments:
        errors = [asdict(problem) for problem in failure.problems]
        try:
            click.echo(json.dumps({**failure.document, "errors": errors}, indent=2, default=str))
        except OutputError as error:
            _print_problems(error)
    sys.exit(failure.exit_code)


def _print_problems(failure: OrtbuildError) -> None:
    for problem in failure.problems:
        message = printable(problem.message, keep="\n\t")
        click.echo(f"{click.style('error:', fg='red', bold=True)} {message}", err=True)
        click.echo(f" {click.style('next:', bold=True)} {problem.next}", err=True)
