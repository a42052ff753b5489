"""The manual is current and short, its commands parse, and its links lead somewhere."""

import ast
import importlib
import itertools
import json
import re
import shlex
import subprocess
import tomllib

import click
import pytest

from ortbuild.checks.result import PLUGIN_CHECKS, RUNTIME_CHECKS
from ortbuild.cli.main import cli
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.file import RecipeFile
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.release.hosts import find_host
from ortbuild.util.errors import InputError
from tests.evidence.page import MARK
from tests.manual.commands import walk
from tests.manual.formats import RUNNING_CHECKS
from tests.manual.markdown import BLOCK, anchor
from tests.manual.pages import ROOT, generated_files
from tests.manual.reading import FENCE, MANUAL, PAGES, shell_lines

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# Those of benchmarks, compilers and build.py, and the one that click adds to each command.
OTHER_FLAGS = {"--seconds", "--processes", "--newest", "--help"}


def text_of(page):
    return page.read_text(encoding="utf-8")


def parse(command, words, *, whole=True):
    """The options of a command line. Files need not exist, and a mention in a sentence need not be whole."""
    context = click.Context(command)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command, words = command.get_command(context, words[0]), words[1:]
        assert command
    if not whole:
        known = {flag for each in command.get_params(context) for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= known
        return {}
    values, left, _ = command.make_parser(click.Context(command)).parse_args(list(words))
    given = {name: value for name, value in values.items() if isinstance(value, str | list | tuple) and value}
    assert not left
    assert [each.name for each in command.params if each.required and each.name not in given] == []
    for each in command.params:
        if isinstance(each.type, click.Choice | click.IntRange) and each.name in given:
            each.type_cast_value(context, given[each.name])
    return given if {each.name for each in command.params} >= Selection.__annotations__.keys() else {}


def plan(options):
    """With the names in a selection. Those of a variant may be of the reader's own recipe."""
    lists = ("eps", "features", "no_features", "cuda_arches", "defines")
    names = {key: tuple(",".join(options[key]).split(",")) for key in lists if key in options}
    names |= {
        key: options[key] for key in ("recipe", "platform", "arch", "cpu_level", "config") if key in options
    }
    models = (ROOT / "model.onnx",) if "models" in options else ()
    resolve(Selection(**names, models=models), BuildHost.current())


def check_line(line):
    subprocess.run(["bash", "-nc", line], check=True)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in itertools.groupby(lexer, lambda word: word in ("&&", "|", ";", ">", "do")):
        program, *words = group
        if program.rpartition("/")[2] == "ortbuild":
            plan(parse(cli, words))
        elif program == "python" and words[0] == "-m" and words[1].startswith("benchmarks."):
            main = getattr(importlib.import_module(words[1]), "main", None)
            if isinstance(main, click.Command):
                parse(main, words[2:])


def test_the_generated_files_are_current():
    stale = [file.name for file, text in generated_files().items() if text_of(file) != text]
    assert stale == [], "Run: python -m tests.manual"


def test_the_reference_has_every_standard_check():
    assert RUNNING_CHECKS.keys() >= {*RUNTIME_CHECKS, *PLUGIN_CHECKS}


def test_the_manual_is_short_beside_what_is_generated():
    written = (
        BLOCK.sub("", text_of(page).partition(MARK)[0]) for page in (*MANUAL, ROOT / "CONTRIBUTING.md")
    )
    assert sum(len(text.split()) for text in written) <= 18_000


@each_page
def test_every_command_parses(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in shell_lines(text_of(page)):
        print(line)
        check_line(line)
    for mention in re.findall(r"`ortbuild ([a-z][^`]*)`", text_of(page)):
        parse(cli, shlex.split(mention), whole=False)


@pytest.mark.parametrize(
    "line",
    [
        "ortbuild bild",
        "ortbuild build --featur static",
        "ortbuild build --platform linux --ep coreml",
        "true && ortbuild install manifest.json --host a --version 1",
        "ortbuild size a --format pdf",
        "python -m benchmarks.build_speed --job 2",
    ],
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises((AssertionError, click.UsageError, InputError)):
        check_line(line)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_flag_in_a_sentence_exists(page):
    known = {
        flag
        for _, command in walk()
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
    }
    assert (
        set(re.findall(r"`(--[a-z][a-z0-9-]*)", FENCE.sub("", text_of(page)))) - known - OTHER_FLAGS == set()
    )


@each_page
def test_every_file_in_a_fence_is_valid(page, tmp_path):
    for language, code in FENCE.findall(text_of(page)):
        if language == "toml" and code.startswith("name ="):
            (tmp_path / "host.toml").write_text(code)
            find_host(str(tmp_path / "host.toml"))
        elif language == "toml":
            RecipeFile.model_validate(tomllib.loads(code.replace("sha256:...", f"sha256:{'0' * 64}")))
        elif language in ("python", "json"):
            (ast.parse if language == "python" else json.loads)(code)


@each_page
def test_every_link_resolves(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", FENCE.sub("", text_of(page))):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if fragment:
            assert fragment in map(anchor, re.findall(r"(?m)^#+ (.*)", FENCE.sub("", text_of(target)))), link


def test_every_page_is_reached_from_the_readme():
    linked = {(ROOT / link).resolve() for link in re.findall(r"\]\(([^)#]+)", text_of(ROOT / "README.md"))}
    assert set(PAGES[1:]) - linked == set()


def test_every_page_that_the_source_names_exists():
    files = (file for suffix in ("py", "mjs", "toml") for file in (ROOT / "ortbuild").rglob(f"*.{suffix}"))
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", text_of(file))}
    assert named and [name for name in named if not (ROOT / name).is_file()] == []
