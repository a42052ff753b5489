"""The blocks of docs/reference/commands.md, from click and the Python API."""

import inspect
import typing

import click

from ortbuild import api, client
from ortbuild.cli.main import cli
from ortbuild.recipe.plan import Selection
from ortbuild.release.query import QueryOptions
from tests.manual import names as found
from tests.manual.markdown import anchor, names, paragraphs, summary, table

_SELECTION = Selection.__annotations__.keys()


def walk(command=cli, path="ortbuild"):
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        below = command.get_command(context, name)
        yield f"{path} {name}", below
        yield from walk(below, f"{path} {name}")


def _options(command, wanted):
    context = click.Context(command)
    options = (each for each in command.params if isinstance(each, click.Option) and wanted(each.name))
    rows = [(f"`{flag}`", text) for flag, text in (each.get_help_record(context) for each in options)]
    return table(("Option", "Meaning"), rows) if rows else ""


def _section(path, command):
    selects = {each.name for each in command.params} >= _SELECTION
    arguments = [
        each.make_metavar(click.Context(command))
        for each in command.params
        if isinstance(each, click.Argument)
    ]
    text, _, details = inspect.cleandoc(command.help.replace("\f", "\0")).partition("\0")
    parts = (
        f"{'#' * (path.count(' ') + 1)} {path}",
        paragraphs(text),
        f"Arguments: `{' '.join(arguments)}`" if arguments else "",
        "It takes a [selection](#selection)." if selects else "",
        _options(command, lambda name: name != "as_json" and not (selects and name in _SELECTION)),
        paragraphs(details),
    )
    return "\n\n".join(filter(None, parts))


def _function(module, function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in signature.parameters.values()]
    result = typing.get_type_hints(function)["return"].__name__
    return (
        f"`{module.__name__}.{function.__name__}{inspect.Signature(bare)}`",
        f"`{result}`",
        summary(function),
    )


def _api():
    functions = ((api, api.plan), (api, api.build), (client, client.install), (client, client.resolve))
    return "\n\n".join(
        [
            table(("Function", "Returns", "Purpose"), (_function(*each) for each in functions)),
            f"`selection` takes {names(api.SelectionArguments.__annotations__)}.",
            f"`facts` describe the host: {names(QueryOptions.__annotations__)}.",
        ]
    )


def _errors():
    return "\n\n".join(
        f"### Exit {status}\n\n{summary(found.ERROR_CLASSES[status])}\n\n"
        + table(("Code", "Cause"), ((f"`{code}`", cause) for code, cause in causes.items()))
        for status, causes in found.error_codes().items()
    )


def blocks():
    commands = dict(walk())
    top = (path for path in commands if path.count(" ") == 1)
    return {
        "contents": " · ".join(f"[{path.split()[1]}](#{anchor(path)})" for path in top),
        "selection": _options(commands["ortbuild plan"], _SELECTION.__contains__),
        "commands": "\n\n".join(_section(*each) for each in commands.items()),
        "variables": table(
            ("Variable", "Meaning"), ((names(key.split()), text) for key, text in found.variables().items())
        ),
        "errors": _errors(),
        "api": _api(),
    }
