"""No command deletes or overwrites a file that ortbuild did not write for that purpose.

Each command runs while the paths that it touches are recorded. Then it runs again with something of the
user's at each of them. tests/unit/test_pruning.py has the cache's side.
"""

import contextlib
import io
import os
import shutil
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import click
import pytest
import zstandard

from ortbuild.archive.record import WasmRecord
from ortbuild.archive.wasm import WEB, script_kind
from ortbuild.archive.write import write_archive
from ortbuild.checks.receipt import write_receipt
from ortbuild.cli.main import cli, main
from ortbuild.pipeline.build import build
from ortbuild.recipe.plan import Selection
from ortbuild.release.add import add_archives
from tests.archives import make_archive, make_folder, make_record
from tests.fork import small_fork
from tests.packages import small_wheel
from tests.releases import NOISE, PASSED, Key, Publisher
from tests.sdks import needs_llvm
from tests.tiny import Tiny
from tests.tiny.checks import check_files

MINE = b"The only copy.\n"
OFFER = "--host app --versions >=1"
QUERY = "--host app --version 1.0 --platform linux --arch x86_64"
CI = "--recipe {inputs}/ci.toml"
COMMANDS = {
    "build": f"build --recipe {{recipe}} --source-dir {{source}} --toolchain gcc --manifest m.json {OFFER}",
    "import": f"import {{wheel}} --manifest m.json {OFFER}",
    "sign": "sign {windows} --recipe {inputs}/ci.toml",
    "verify": "verify given/{name} --receipt",
    "fetch": "fetch --recipe {fork} --bundle sources.tar",
    "recipe update": "recipe update --recipe {fork} --to main --out next.toml",
    "init": "init --recipe 1.21 --ci github",
    "export web": "export web {module} --into web",
    "export npm": "export npm {module}",
    "export wheel": "export wheel {built}",
    "export jar": "export jar {java}",
    "export aar": "export aar {android}",
    "export swift": "export swift {ios}",
    "export firefox": "export firefox {archive}",
    "manifest add": f"manifest add m.json given/{{name}} given/{{module.name}} {OFFER} --delta-from {{old}}",
    "manifest resolve": f"manifest resolve {{manifest}} {QUERY} --pin pin.json",
    "manifest sign": "manifest sign given/m.json --key {key.private}",
    "manifest revoke": "manifest revoke given/m.json {id}",
    "publish": "publish {manifest} --to store --key {key.private}",
    "install": f"install {{manifest}} {QUERY} --into runtime --key {{key.public}}",
    "ci build": f"ci build cpu {CI} --zip build.zip --firefox firefox",
    "ci verify": f"ci verify cpu {CI} --artifacts given --worker linux-x86_64 --zip checks.zip",
    "ci sizes": f"ci sizes {CI} --artifacts {{inputs}}/artifacts --out sizes.md",
    "ci manifest": f"ci manifest {CI} --artifacts given --zip release.zip",
    "ci release": f"ci release {CI} --artifacts {{inputs}}/artifacts",
    "ci fetch": "ci fetch cpu --recipe {fork} --bundle sources.tar",
    "ci renew": f"ci renew {CI} --out given/store --expires 2099-01-01",
    "size": "size given/{real.name} --budget 9MB --receipt",
}
# These print, or write only into ortbuild's cache or Conan's.
WITHOUT_OUTPUT = {"doctor", "list", "plan", "patch check", "audit", "bench", "completion"}
WITHOUT_OUTPUT |= {"model inspect", "model check", "model graph", "manifest check", "manifest schema"}
WITHOUT_OUTPUT |= {"export conan", "ci matrix", "ci outdated", "cache prune"}
RECIPE = """extends = "1.21"
[ci]
variants = ["cpu"]
[[signing]]
command = ["sh", "-c", "echo signed >> \\"$0\\"", "{file}"]
"""

_recordings = []


def _record(event, arguments):
    if not _recordings:
        return
    if event == "open":
        paths = arguments[:1] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else ()
    elif event == "os.rename":
        paths = arguments[:2]
    elif event in ("os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"):
        paths = arguments[:1] if arguments[-1] in (None, -1) else ()  # Not below an open folder.
    else:
        return
    _recordings[0].update(Path(os.fsdecode(path)).absolute() for path in paths if not isinstance(path, int))


sys.addaudithook(_record)


def run(line, names):
    with pytest.raises(SystemExit) as stop, contextlib.redirect_stderr(io.StringIO()) as errors:
        main([word.format(**names) for word in line.split()])
    return stop.value.code, errors.getvalue()


def touched_by(line, names, folder):
    _recordings.append(paths := set())
    try:
        status, errors = run(line, names)
    finally:
        _recordings.clear()
    # It refuses to write over its own output too.
    assert status == 0 or (line.startswith("recipe update") and "exists already" in errors), errors
    inside = (path.relative_to(folder) for path in paths if path.is_relative_to(folder))
    # A temporary name is random, so no file can be waiting there.
    return {path for path in inside if ".tmp" not in str(path)}


def module_archive(folder):
    record = make_record(
        variant="wasm-wasm32-cpu",
        platform="wasm",
        arch="wasm32",
        requires={},
        library="lib/ort.wasm",
        glue="lib/ort.mjs",
        wasm=WasmRecord(emscripten="4.0.4", threads=False, exceptions="uncaught"),
    )
    stage = make_folder(folder / "module", name=record.library)
    (stage / "licenses").mkdir()
    for name in (record.glue, "licenses/LICENSE"):
        (stage / name).write_text(name)
    return write_archive(stage, record, folder)


def archive_with(folder, *files, **changes):
    record = make_record(**changes)
    stage = make_folder(folder / record.id, name="lib/libonnxruntime.so")
    for name in ("licenses/LICENSE", "include/onnxruntime/onnxruntime_c_api.h", *files):
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).write_text(name)
    return write_archive(stage, record, folder)


def packable_archives(folder):
    jni, framework = "lib/libonnxruntime4j_jni.so", "lib/onnxruntime.xcframework/onnxruntime"
    shared = {"library": "lib/libonnxruntime.so"}
    return {
        "java": archive_with(folder, jni, "share/bindings/java/A.class", bindings={"java": jni}, **shared),
        "android": archive_with(folder, platform="android", requires={"os": "24"}, **shared),
        "ios": archive_with(folder, framework, platform="ios", requires={"os": "15.1"}, library=framework),
    }


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """The commands' inputs. `given` is copied to where each runs, for those that write beside an input."""
    inputs = tmp_path_factory.mktemp("inputs")
    tiny, key = Tiny(inputs / "tiny", "gcc"), Key(inputs)
    publisher = Publisher(inputs / "dist", key)
    old, archive, module = publisher.add("old"), publisher.add("new"), module_archive(inputs)
    publisher.sign()
    (inputs / "ci.toml").write_text(RECIPE)
    for folder in (inputs / "given", inputs / "given/builds/cpu"):
        folder.mkdir(parents=True)
        shutil.copy(archive, folder)
    write_receipt(inputs / "given/builds/cpu" / archive.name, PASSED)
    shutil.copy(module, inputs / "given")
    entry = add_archives(inputs / "given/m.json", [inputs / "given" / archive.name], "app", ">=1").entries[0]

    def build_tiny(_selection, options, reporter):
        selection = Selection(str(tiny.recipe), source_dir=tiny.source)
        return build(selection, replace(options, toolchain="gcc"), reporter)

    with pytest.MonkeyPatch.context() as patch, small_fork(inputs) as fork:
        patch.setenv("ORTBUILD_CACHE", str(tiny.cache.root))
        patch.setenv("ORTBUILD_KEY", key.private.read_text())
        patch.setattr("gc.set_threshold", lambda _: None)
        patch.setattr("signal.signal", lambda *_: None)
        patch.setattr("ortbuild.pipeline.ci.steps.build", build_tiny)
        for user in ("pipeline.ci.steps", "pipeline.sign", "pipeline.importing.run", "cli.verify"):
            patch.setattr(f"ortbuild.{user}.verify_archive", lambda *_, **__: PASSED)
        patch.setattr("ortbuild.verify.suite.verify_archive", check_files)
        names = {"inputs": inputs, "recipe": tiny.recipe, "source": tiny.source, "fork": fork.recipe}
        names |= {"old": old, "archive": archive, "name": archive.name, "id": entry.id, "module": module}
        names |= {"key": key, "manifest": publisher.manifest, "wheel": small_wheel(inputs / "wheel")}
        names["windows"] = make_archive(inputs, NOISE, platform="windows", variant="windows-x86_64-cpu")
        names |= packable_archives(inputs)
        for step in ("build cpu", "verify cpu --worker linux-x86_64", "manifest"):
            status, errors = run(f"ci {step} {CI} --artifacts {{inputs}}/artifacts", names)
            assert status == 0, errors
        (names["built"],) = inputs.glob("artifacts/builds/cpu/*[0-9a-f].tar.zst")
        names["real"] = Path(shutil.copy(names["built"], inputs / "given"))
        (released := Publisher(inputs / "released", key)).add("released")
        released.publish(inputs / "given/store")
        yield names


@pytest.fixture
def here(names, tmp_path, monkeypatch):
    folder = tmp_path / "here"
    shutil.copytree(names["inputs"] / "given", folder / "given")
    monkeypatch.chdir(folder)
    return folder


def restore(folder, state):
    for child in folder.iterdir():
        shutil.rmtree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
    shutil.copytree(state, folder, symlinks=True, dirs_exist_ok=True)


def plant(path, form):
    """Put a file, a link or a folder at `path`. Returns a function that says whether it is still whole."""
    file = {"file": path, "link": path.with_name("my target"), "folder": path / "my notes.txt"}[form]
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.is_dir() and form != "folder":
        shutil.rmtree(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(MINE)
    if form == "link":
        path.symlink_to(file.name)
    return lambda: file.is_file() and file.read_bytes() == MINE and path.is_symlink() == (form == "link")


def test_every_command_is_covered():
    def leaves(command, words):
        if not isinstance(command, click.Group):
            return {" ".join(words)}
        context = click.Context(command)
        children = {name: command.get_command(context, name) for name in command.list_commands(context)}
        return set().union(*(leaves(child, [*words, name]) for name, child in children.items()))

    assert leaves(cli, []) == COMMANDS.keys() | WITHOUT_OUTPUT


@pytest.mark.parametrize("command", COMMANDS)
def test_whatever_stands_at_a_path_that_a_command_touches_stays_whole(command, names, here, tmp_path):
    line = COMMANDS[command]
    before = shutil.copytree(here, tmp_path / "before", symlinks=True)
    paths = touched_by(line, names, here)
    after = shutil.copytree(here, tmp_path / "after", symlinks=True)
    paths |= touched_by(line, names, here)
    paths |= {path.relative_to(after) for path in after.rglob("*")} - {
        path.relative_to(before) for path in before.rglob("*")
    }
    folders = {folder for path in paths for folder in path.parents}
    assert paths
    lost = []
    for state, forms in ((before, ["file"]), (after, ["file", "link", "folder"])):
        cases = [(path, form) for path in sorted(paths - {Path()}) for form in forms]
        for path, form in cases:
            restore(here, state)
            is_whole = plant(here / path, form)
            status, errors = run(line, names)
            if command == "install" and state == after:
                # An install repairs its own state and record. It sets a changed file of the build aside.
                is_own = path.parts[0] == ".runtime.ortbuild" or path == Path("runtime/ortbuild.json")
                kept = [each / Path(*path.parts[1:]) for each in here.glob("runtime.kept-*")]
                if status == 0 and (is_own or [file.read_bytes() for file in kept] == [MINE]):
                    continue
            if not is_whole() or status not in (0, 1, 2):
                lost.append(f"a {form} at {path}, {state.name} a first run: exit {status} {errors}")
    assert lost == []

    if command not in ("install", "recipe update"):
        restore(here, after)
        checks = [plant(here / folder, "folder") for folder in folders]
        status, errors = run(line, names)
        assert status == 0 and all(is_whole() for is_whole in checks), errors
        assert not any("my notes.txt" in str(zipfile.ZipFile(each).namelist()) for each in here.glob("*.zip"))


@pytest.mark.parametrize(
    ("name", "released"),
    [
        (
            "binding.mjs",
            "// Sessions on an ONNX Runtime module, through the functions that it exports. loader",
        ),
        ("loader.d.mts", "interface Storage {"),
        ("loader.mjs", "// Starts a session on the best build that works here. loader.d.mts describes"),
        ("resolve.mjs", "// Checks a manifest's signature and chooses among its builds. docs/manifests.md"),
    ],
)
def test_the_scripts_of_an_earlier_export_are_known_by_their_start(tmp_path, name, released):
    (tmp_path / name).write_text(released)
    script_kind(WEB / name).check_replaceable(tmp_path / name)


@pytest.mark.parametrize(
    "line",
    [
        "fetch --recipe {fork} --bundle given/{name}",
        f"manifest resolve given/m.json {QUERY} --pin given/m.json",
        f"manifest add given/{{name}} given/{{name}} {OFFER}",
        f"ci sizes {CI} --artifacts given --out given/builds/cpu/{{name}}",
        f"ci manifest {CI} --artifacts given --zip given/builds/cpu/{{name}}",
        "export firefox given/onnxruntime-x86_64-linux-gnu.tar.zst --out given",
    ],
)
def test_an_input_is_refused_as_the_output(line, names, here):
    shutil.copy(names["archive"], "given/onnxruntime-x86_64-linux-gnu.tar.zst")
    before = {path: path.read_bytes() for path in here.rglob("*") if path.is_file()}
    assert run(line, names)[0] == 2
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("command", "pattern"),
    [("export npm", "*.tgz"), ("export wheel", "*.whl"), ("export firefox", "*.zst"), ("ci verify", "*.zip")],
)
def test_another_tools_file_of_the_same_format_is_refused(command, pattern, names, here):
    assert run(COMMANDS[command], names)[0] == 0
    (file,) = (path for path in here.rglob(pattern) if "given" not in path.parts)
    if file.suffix in (".whl", ".zip"):
        with zipfile.ZipFile(file, "w") as packed:
            packed.writestr("package/notes.txt", MINE)
    else:
        with tarfile.open(file, "w:gz" if file.suffix == ".tgz" else "w") as tar:
            tar.add("given/m.json", "package/builds.json")
        if file.suffix == ".zst":
            file.write_bytes(zstandard.compress(file.read_bytes()))
    theirs = file.read_bytes()
    assert (run(COMMANDS[command], names)[0], file.read_bytes()) == (2, theirs)


@needs_llvm
def test_a_build_is_refused_before_it_compiles(tmp_path):
    """With a system compiler, the archive's name is known only once its headers are."""
    tiny = Tiny(tmp_path, "conda")
    plant(Path(f"{tiny.build()['archive']}.cdx.json"), "file")
    shutil.rmtree(tiny.cache.root / "builds")
    assert tiny.attempt().error["code"] == "file-exists"
    assert not (tiny.cache.root / "builds").exists()


def test_a_step_removes_its_own_earlier_build_and_no_other(names, here):
    folder = here / "given"
    assert run(COMMANDS["ci manifest"], names)[0] == 0
    kept = Path(shutil.copy(names["old"], folder / "release"))
    for step in ("build cpu", "manifest"):
        assert run(f"ci {step} {CI} --artifacts given", names)[0] == 0
    assert [path for path in folder.rglob(f"{names['name']}*") if path.parent != folder] == []
    assert kept.exists() and (folder / "release" / names["built"].name).exists()


def test_a_release_manifest_that_was_changed_is_kept(names, here):
    assert run(COMMANDS["ci manifest"], names)[0] == 0
    assert run("manifest revoke given/release/manifest.json {id}", names)[0] == 0
    revoked = Path("given/release/manifest.json").read_bytes()
    assert run(COMMANDS["ci manifest"], names)[0] == 2
    assert Path("given/release/manifest.json").read_bytes() == revoked
