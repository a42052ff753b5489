"""Secrets among the arguments. One that an option is not made for would be printed, or written to a file."""

import re
from collections.abc import Sequence

import click

from ortbuild.util.errors import InputError
from ortbuild.util.secrets import holds_secret, misplaced_secret

# Parameters that deal with the credentials of a URL themselves, and those that do so with a key.
_ADDRESSES = {
    "build": ("--shared-cache",),
    "publish": ("--to",),
    "import": ("package",),
    "install": ("manifest",),
    "init": ("--fork", "--requirement"),
    "manifest add": ("--base-url",),
    "manifest check": ("manifest", "--previous"),
    "manifest resolve": ("manifest",),
}
_KEYS = ("--key", "--trust")


def refuse_misplaced_secrets(root: click.Group, arguments: Sequence[str]) -> None:
    if not any(map(holds_secret, arguments)):
        return
    command: click.Command | None = root
    context, rest, names = click.Context(root, resilient_parsing=True), list(arguments), []
    while isinstance(command, click.Group) and rest:
        names.append(rest.pop(0).lower())
        command = command.get_command(context, names[-1])
    if command is None:
        return
    values = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(rest)[0]
    for parameter in command.params:
        flag, value = parameter.opts[0], values.get(parameter.name or "")
        is_address = flag in _ADDRESSES.get(" ".join(names), ())
        for text in value if isinstance(value, list | tuple) else [value]:
            fault = isinstance(text, str) and misplaced_secret(text, is_address=is_address)
            if fault and flag not in _KEYS:
                raise InputError("usage", f"{flag if flag[0] == '-' else flag.upper()}: {fault[0]}", fault[1])


def usage_message(error: click.UsageError, arguments: Sequence[str]) -> str:
    """The shell splits a key or a password at its spaces, and click would quote the words that are left."""
    is_about_a_word = type(error) in (click.UsageError, click.NoSuchOption, click.BadParameter)
    message = error.format_message()
    for index, word in enumerate(arguments):
        if is_about_a_word and (word.partition("=")[0] in _KEYS or "://" in word):
            after = arguments[index + (2 if word in _KEYS else 1) :]
            for stray in after:
                if stray.startswith("--") and not stray.startswith("---"):
                    break
                message = re.sub(rf"(?<=[ ('\"]){re.escape(stray)}(?=[ )'\"])", "...", message)
    return message
