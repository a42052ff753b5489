"""Every parameter that takes a file refuses one of the wrong kind without reading it, or waiting for it."""

import contextlib
import io
import os
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest
import zstandard

from ortbuild.cli.main import cli, main
from ortbuild.verify.known_answers import MODEL
from tests.archives import make_archive
from tests.releases import Key, Publisher
from tests.tiny import Tiny

HUGE = 1_500_000_000
LITTLE = 20_000_000
"""Room for the modules that a command imports."""
SELECTION = {"--recipe": "{recipe}", "--source-dir": "{source}"}
QUERY = {"manifest": "{manifest}", "--host": "app", "--version": "1.0"}
OFFER = {"--host": "app", "--versions": ">=1"}
# What else a command needs in order to reach its files. Of one that is not here, that is nothing.
GIVEN = {
    "doctor": SELECTION | {"--toolchain": "gcc"},
    "plan": SELECTION,
    "fetch": SELECTION,
    "patch check": SELECTION,
    "recipe update": {"--recipe": "{recipe}", "--to": "main"},
    "build": SELECTION | {"--toolchain": "gcc"},
    "import": {"package": "{archive}"},
    "sign": {"archive": "{archive}"},
    "verify": {"archive": "{archive}", "--model": "{model}"},
    "size": {"files": "{library}"},
    "model check": {"file": "{model}"},
    "bench": {"files": "{archive}", "--model": "{model}"},
    "manifest add": {"manifest": "new.json", "archives": "{archive}"} | OFFER,
    "manifest check": {"manifest": "{manifest}"},
    "manifest resolve": QUERY,
    "manifest revoke": {"manifest": "{manifest}", "builds": "{archive}"},
    "manifest sign": {"manifest": "{manifest}", "--key": "{key.private}"},
    "publish": {"manifest": "{manifest}", "--to": "store", "--key": "{key.private}"},
    "install": QUERY | {"--into": "runtime", "--key": "{key.public}"},
    "export web": {"--into": "web"},
    "ci build": {"name": "cpu", "--recipe": "{ci}"},
    "ci fetch": {"name": "cpu", "--recipe": "{ci}", "--bundle": "sources.tar"},
    "ci verify": {"name": "cpu", "--worker": "linux-x86_64", "--recipe": "{ci}"},
    "ci sizes": {"--recipe": "{ci}"},
    "ci manifest": {"--recipe": "{ci}"},
}
ALONG_WITH = {
    ("build", "--manifest"): OFFER,
    ("import", "--manifest"): OFFER,
    ("build", "--inputs"): {"--model": "{model}"},
}


def file_parameters(command=cli, words=()):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from file_parameters(command.get_command(context, name), (*words, name))
    for parameter in command.params:
        is_path = isinstance(parameter.type, click.Path) and parameter.type.file_okay
        if is_path or any(word in (parameter.metavar or "") for word in ("FILE", "MANIFEST", "ARCHIVE")):
            yield " ".join(words), parameter.opts[0]


PARAMETERS = list(file_parameters())
_never_open = []


def _refuse_to_wait(event, arguments):
    if event == "open" and _never_open and not isinstance(arguments[0], int):
        assert os.path.realpath(os.fsdecode(arguments[0])) != _never_open[0], "this would wait for ever"


sys.addaudithook(_refuse_to_wait)


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    tiny, key = Tiny(inputs / "tiny", "gcc"), Key(inputs)
    publisher = Publisher(inputs / "dist", key)
    archive = publisher.add("only")
    publisher.sign()
    library = make_archive(inputs, Path(zstandard.backend_c.__file__).read_bytes())
    (inputs / "ci.toml").write_text('extends = "1.21"\n[ci]\nvariants = ["cpu"]\n')
    names = {"recipe": tiny.recipe, "source": tiny.source, "ci": inputs / "ci.toml", "key": key}
    return names | {"archive": archive, "manifest": publisher.manifest, "model": MODEL, "library": library}


@pytest.fixture
def run(names, tmp_path, monkeypatch):
    """Run a command with one file, and return its exit code and messages. None may get as far as a build."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORTBUILD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("subprocess.Popen.__init__", only_questions(subprocess.Popen.__init__))

    def run(command, parameter, file):
        given = GIVEN.get(command, {}) | ALONG_WITH.get((command, parameter), {}) | {parameter: str(file)}
        words = [word for name, value in given.items() for word in ([name] * name.startswith("-") + [value])]
        with pytest.raises(SystemExit) as stop, contextlib.redirect_stderr(io.StringIO()) as errors:
            main([*command.split(), *(word.format(**names) for word in words)])
        return stop.value.code, errors.getvalue()

    return run


def only_questions(start):
    def checked(self, arguments, *more, **options):
        assert Path(arguments[0]).name not in ("cmake", "ninja", "micromamba"), "it started to build"
        start(self, arguments, *more, **options)

    return checked


def sparse(path, start=b""):
    with path.open("wb") as stream:
        stream.write(start)
        stream.truncate(HUGE)
    return path


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("kind", ["pipe", "socket", "device"])
@pytest.mark.parametrize(("command", "parameter"), PARAMETERS)
def test_a_special_file_is_never_opened(run, tmp_path, command, parameter, kind):
    file = tmp_path / "special.toml"
    if kind == "pipe":
        os.mkfifo(file)
    elif kind == "device":
        file.symlink_to("/dev/zero")
    else:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(file.name)
    _never_open.append(os.path.realpath(file))
    try:
        status, errors = run(command, parameter, file)
    finally:
        _never_open.clear()
    assert (status, file.name in errors) == (2, True), errors


# A step's zip file is only an output, which test_user_files.py covers.
@pytest.mark.parametrize(("command", "parameter"), [each for each in PARAMETERS if each[1] != "--zip"])
def test_a_huge_file_of_zeros_is_refused_unread(run, tmp_path, command, parameter):
    file, before = sparse(tmp_path / "zeros.toml"), bytes_read()
    status, errors = run(command, parameter, file)
    assert (status, file.name in errors) == (2, True), errors
    assert bytes_read() - before < LITTLE
    assert file.stat().st_size == HUGE


@pytest.mark.parametrize(
    "start",
    [
        b"\x7fELF",
        b"MZ",
        b"\xcf\xfa\xed\xfe",
        b"\xca\xfe\xba\xbe\0\0\0\2",
        b"\0asm\1\0\0\0",
        b"!<arch>\n",
        b"\x64\x86",
        b"BC\xc0\xde",
        b"\x28\xb5\x2f\xfd",
        b"\x1f\x8b",
        b"PK\3\4",
        b"\x08\x08",
        b": text that starts like a model's graph",
        b"\0\0\0\0ORTM",
    ],
)
@pytest.mark.parametrize(
    ("command", "parameter"),
    [("size", "files"), ("audit", "file"), ("model inspect", "model"), ("verify", "archive")],
)
def test_so_is_one_that_only_starts_like_a_format(run, tmp_path, command, parameter, start):
    file, before = sparse(tmp_path / "zeros", start), bytes_read()
    status, errors = run(command, parameter, file)
    assert (status, file.name in errors) == (2, True), errors
    assert bytes_read() - before < LITTLE


def test_a_key_may_come_through_the_shells_own_pipe(run, names):
    reader, writer = os.pipe()
    os.write(writer, names["key"].public.read_bytes())
    os.close(writer)
    status, errors = run("manifest check", "--key", f"/dev/fd/{reader}")
    os.close(reader)
    assert status == 0, errors
