"""Reading the arguments of `FetchContent_Declare`: where a dependency is, and how to patch it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath

# Those of ExternalProject_Add and FetchContent_Declare that may follow a list of words.
_KEYWORD = re.compile(
    r"URL(_\w+)?|(DOWNLOAD|GIT|HTTP|NETRC|TLS|UPDATE|CONFIGURE|BUILD|INSTALL|TEST|LOG|USES_TERMINAL|CMAKE)_[A-Z_]+"
    r"|PATCH_COMMAND|SOURCE_DIR|SOURCE_SUBDIR|BINARY_DIR|SUBBUILD_DIR|TIMEOUT|INACTIVITY_TIMEOUT|NETRC|QUIET"
    r"|EXCLUDE_FROM_ALL|SYSTEM|FIND_PACKAGE_ARGS|OVERRIDE_FIND_PACKAGE"
)
_STRIP = re.compile(r"(?:-\w*p|--strip=)(\d+)")

CommandLine = tuple[str, ...]


@dataclass(frozen=True)
class Declaration:
    name: str
    urls: tuple[str, ...] = ()
    digest: str | None = None
    repository: str | None = None
    git_tag: str | None = None
    commands: tuple[CommandLine, ...] = ()
    """Those of `PATCH_COMMAND`, in order."""


@dataclass(frozen=True)
class PatchCommand:
    file: str
    strip: int = 1


def parse_declaration(name: str, words: Sequence[str]) -> Declaration:
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for word in filter(None, words):
        if _KEYWORD.fullmatch(word):
            current = values.setdefault(word, [])
        else:
            current.append(word)

    def first(keyword: str) -> str | None:
        return next(iter(values.get(keyword, ())), None)

    digest = (first("URL_HASH") or "").lower().replace("=", ":")
    return Declaration(
        name.lower(),
        tuple(values.get("URL", ())),
        digest if re.fullmatch(r"sha1:[0-9a-f]{40}|sha256:[0-9a-f]{64}", digest) else None,
        first("GIT_REPOSITORY"),
        first("GIT_TAG"),
        tuple(_split(values.get("PATCH_COMMAND", []), "&&", "COMMAND")),
    )


def as_patch(command: CommandLine) -> PatchCommand | None:
    """The patch that a command applies, if it is `patch` or `git apply`.

    `||` is how projects allow for a patch that is applied already, which here it never is.
    """
    for words in _split(command, "||"):
        # git's path is empty, as the build is kept from finding it.
        is_patch = PurePath(words[0]).stem == "patch" or "apply" in words[:2]
        files = [
            word.removeprefix("--input=") for word in words[1:] if not re.fullmatch(r"apply|<|\d+", word)
        ]
        files = [word.removeprefix("<") for word in files if not word.startswith("-")]
        if is_patch and len(files) == 1 and not {"-R", "--reverse", "--check", "--dry-run"} & {*words}:
            strip = _STRIP.search(
                " ".join(word for word in words if word.startswith("-") or word.isdigit()).replace("p ", "p")
            )
            return PatchCommand(files[0], int(strip[1]) if strip else 1)
    return None


def _split(words: Sequence[str], *separators: str) -> Iterator[CommandLine]:
    return (
        tuple(group) for is_separator, group in groupby(words, separators.__contains__) if not is_separator
    )
