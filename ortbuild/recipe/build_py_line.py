"""Read a call of build.py as it stands in a script for sh, cmd or PowerShell. Nothing is run or expanded.

shlex cannot: it splits `$(realpath x)`, eats the backslashes of Windows, and forgets which `$` was quoted.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ortbuild.recipe.build_py_flags import completions, flags
from ortbuild.util.errors import InputError

_SCRIPT = re.compile(r"(?:[^=]*[/\\}%])?build\.(sh|bat|py)", re.IGNORECASE)
_WINDOWS = re.compile(r"build\.bat\b|\\build\.py\b|(?:\^|\s`)[ \t]*\n", re.IGNORECASE)
_LAUNCHER = re.compile(
    r"(?:.*[/\\])?(?:(?:python[\d.]*|py)(?:\.exe)?|(?:ba|z)?sh)|-[3uBex]|@?call|env|exec|sudo|time|run:?|[$>-]",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(?:\$env:)?([A-Za-z_]\w*)=(.*)", re.DOTALL)
# A continuation, also one whose line break was lost in pasting, and a folded block of YAML.
_CONTINUATION = re.compile(r"(?:[\\^]|\s`)[ \t]*\n|(?<=\s)[\\^`](?=[ \t]+--|\s*\Z)|\n\s*(?=--\w)")
_EXPANSION = (
    r"\$\{\{.*?\}\}|\$\{[^}]*\}|\$\((?:[^()]|\([^()]*\))*\)|`[^`\n]*`|\$env:\w+|\$\w+|\$[@*]"
    r"|%[A-Za-z_][\w()]*%"
)
_CMD_EXPANSION = r"|%~\w*\d|%[\d*]|%%\w|![A-Za-z_]\w*!"


@dataclass(frozen=True)
class Word:
    text: str
    variables: tuple[str, ...] = ()
    """The parts that a shell would have replaced."""


@dataclass(frozen=True)
class Piece:
    """A flag with at most one value, a definition, an environment variable, or something that is none."""

    text: str
    """For the report."""
    name: str = ""
    """As build_py.toml has it."""
    value: str = ""
    variables: tuple[str, ...] = ()
    fault: tuple[str, str] | None = None
    """Why it cannot be read, and the next action."""
    is_replaced: bool = False
    """The same flag comes again."""


@dataclass(frozen=True)
class Line:
    script: str
    """`sh`, `bat` or `py`, or nothing if there are only flags."""
    is_for_windows_shell: bool
    pieces: tuple[Piece, ...]


def read_line(text: str) -> Line:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("usage", "The line is not UTF-8.", "Convert it, or type it again.")
    text = text.replace("\r\n", "\n").strip()
    windows = bool(_WINDOWS.search(text))
    commands = _commands(text, windows)
    calls = [
        (command, index, script[1].lower())
        for command in commands
        for index, word in enumerate(command)
        if (script := _SCRIPT.fullmatch(word.text)) and command[0].text not in ("chmod", "echo", "sed")
    ]
    if not calls and commands and commands[0][0].text.startswith("--"):
        calls = [(commands[0], -1, "")]
    if len(calls) != 1:
        raise InputError(
            "usage",
            f"The line has {len(calls) or 'no'} calls of build.sh, build.bat or build.py.",
            "Give one, in single quotes: --from-build-py './build.sh --config Release --build_shared_lib'.",
        )
    call, index, kind = calls[0]
    position = next(number for number, command in enumerate(commands) if command is call)
    before = [*commands[:position], call[: max(index, 0)]]
    pieces = [piece for command in before for piece in _environment(command)]
    pieces += _arguments(call[index + 1 :])
    pieces += [_other_command(command) for command in commands[position + 1 :]]
    return Line(kind, windows, tuple(pieces))


def _commands(text: str, windows: bool) -> list[list[Word]]:
    expansion = _EXPANSION + (_CMD_EXPANSION if windows else "")
    # Only cmd and PowerShell keep a backslash. In cmd, a semicolon is part of a word.
    escape, inner_escape, end = (r"\^.", r'\\"(?=[^\s"])', "") if windows else (r"\\.", r'\\[\\"$`]', ";")
    in_quotes = re.compile(rf"(?P<escape>{inner_escape})|(?P<variable>{expansion})", re.DOTALL)
    part = re.compile(
        rf"""(?P<escape>{escape})|(?P<variable>{expansion})|'(?P<single>[^']*)'"""
        rf"""|"(?P<double>(?>{inner_escape}|{expansion}|[^"])*)"|(?P<plain>[^\s"'&|<>{end}])""",
        re.DOTALL,
    )
    between = re.compile(
        rf"[^\S\n]+|\d?[<>]+&\d|(?P<redirect>[\d&]?(?:>>?|<))|#.*|(?P<end>[\n&|{end}])"
        + (r"|(?:::|(?i:@?rem)\s).*" if windows else "")
    )

    def unquoted(found: re.Match[str]) -> Word:
        kind = found.lastgroup or ""
        if kind == "double":
            inner = [each["variable"] for each in in_quotes.finditer(found[kind]) if each["variable"]]
            return Word(in_quotes.sub(lambda each: unquoted(each).text, found[kind]), tuple(inner))
        return Word(found[kind][kind == "escape" :], (found[0],) if kind == "variable" else ())

    text = _CONTINUATION.sub(" ", re.sub(r"(?m)^[ \t]*#.*\n", "", text))
    commands: list[list[Word]] = [[]]
    offset, is_redirected = 0, False
    while offset < len(text):
        if found := between.match(text, offset):
            offset = found.end()
            is_redirected = bool(found["redirect"] and commands[-1]) or (is_redirected and not found["end"])
            commands += [[]] if found["end"] else []
            continue
        parts = []
        while found := part.match(text, offset):
            parts.append(unquoted(found))
            offset = found.end()
        if not parts:
            raise InputError("usage", "The line has a quote that is not closed.", "Give the whole line.")
        if not is_redirected:
            variables = tuple(variable for each in parts for variable in each.variables)
            commands[-1].append(Word("".join(each.text for each in parts), variables))
        is_redirected = False
    return [command for command in commands if command]


def _other_command(words: Sequence[Word]) -> Piece:
    """Only its name is shown, as its arguments may be secret."""
    fault = ("It is no part of the call of build.py.", "Keep it in your script, if it is still needed.")
    return Piece(words[0].text.partition("=")[0] + " ..." * (len(words) > 1), fault=fault)


def _environment(words: Sequence[Word]) -> Iterator[Piece]:
    for index, word in enumerate(words):
        if assigned := _ASSIGNMENT.fullmatch(word.text):
            name, value = assigned.groups()
            variables = tuple(variable for variable in word.variables if variable in value)
            if name in flags().rows:
                yield Piece(f"{name}={value}", name, value, variables)
            else:
                advice = "If the build depends on it, say so in the recipe."
                yield Piece(f"{name}=...", fault=("Build tools do not see this variable.", advice))
        elif word.text.lower() not in ("export", "set", "@set") and not _LAUNCHER.fullmatch(word.text):
            yield _other_command(words[index:])
            return


def _is_flag(word: Word) -> bool:
    return bool(re.match(r"-(?!\d+$)[^\s=]+(=|$)|@", word.text))


def _arguments(words: Sequence[Word]) -> list[Piece]:
    pieces: list[Piece] = []
    starts = [index for index, word in enumerate(words) if _is_flag(word)]
    pieces += map(_stray, words[: starts[0] if starts else None])
    for start, stop in itertools.pairwise([*starts, len(words)]):
        new = list(_flag(words[start], words[start + 1 : stop]))
        if (name := new[0].name).startswith("--") and name not in flags().repeatable:
            pieces = [replace(each, is_replaced=True) if each.name == name else each for each in pieces]
        pieces += new
    return pieces


def _stray(word: Word) -> Piece:
    if word.variables:
        return Piece(word.text, variables=word.variables)
    if word.text.startswith("@"):
        return Piece(word.text, fault=("It names a file of more flags.", "Put them in the line itself."))
    return Piece(word.text, fault=("No flag takes this word.", "Check the line's quotes."))


def _flag(word: Word, rest: Sequence[Word]) -> Iterator[Piece]:
    typed, equals, attached = word.text.partition("=")
    if typed.startswith("@") or any(variable in typed for variable in word.variables):
        yield from map(_stray, (word, *rest))
        return
    whole = " ".join(each.text for each in (word, *rest))
    if len(names := completions(typed) if typed.startswith("--") else []) != 1:
        fault = (
            "Upstream's build.py has no such flag.",
            "If it is a fork's, put the CMake options that it sets under [cmake].",
        )
        ambiguous = (f"It is short for each of {', '.join(names)}.", "Write it out.")
        yield Piece(whole, fault=ambiguous if names else fault)
        return
    name, nargs = names[0], flags().nargs.get(names[0], "0")
    count = {"0": 0, "1": 1, "?": 1}.get(nargs, len(rest))
    values, rest = ([Word(attached, word.variables)], rest) if equals else (rest[:count], rest[count:])
    shown = name if typed == name else f"{typed} ({name})"
    if (nargs == "0" and values) or (nargs in "1+" and not values):
        yield Piece(word.text, fault=(f"{name} takes {'no' if values else 'a'} value.", "Mend the line."))
        values = []
    elif not values or (nargs in "?*" and flags().rows[name].sets and all(v.variables for v in values)):
        # The flag stands, whatever a variable after it holds.
        yield Piece(shown, name)
        values, rest = [], [*values, *rest]
    for value in values:
        piece = Piece(f"{shown} {value.text}", name, value.text, value.variables)
        defined = re.fullmatch(r"([\w.+-]+)(?::[A-Z]+)?=(.*)", value.text, re.DOTALL)
        if name == "--cmake_extra_defines" and defined:
            piece = replace(piece, name=f"-D{defined[1]}", value=defined[2])
        yield piece
    yield from map(_stray, rest)
