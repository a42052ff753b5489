"""The lines of docs/using.md as they stand there, and applications that know nothing of ortbuild."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from ortbuild.archive.read import unpack_archive
from ortbuild.recipe.bindings import RUNNING_PYTHON
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import RUNTIME, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.fetch import fetch
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.util.unpack import unpack
from tests.conftest import run_ortbuild
from tests.references.microsoft import REFERENCE, microsoft_library, npm_package, wheels
from tests.references.microsoft_python import NEWEST_PYTHON
from tests.web import needs_node

pytestmark = pytest.mark.runtime
needs_reference_wheel = pytest.mark.skipif(
    sys.version_info[:2] > NEWEST_PYTHON, reason="Microsoft's release has no wheel for this Python"
)
CONSUMERS = Path(__file__).with_name("consumers")
PAGE = (Path(__file__).parents[2] / "docs/using.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
FILES = {
    "c": "main.c",
    "cmake": "CMakeLists.txt",
    "python": "app.py",
    "json": "package.json",
    "js": "app.mjs",
    "java": "App.java",
}
TRIED = ("C", "CMake", "Conan", "Python", "Node", "The web", "Java", "sherpa-onnx")
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Those that upstream's build.py runs for the CPU.
UPSTREAM_TESTS = (
    *("", "_sparse_matmul", "_symbolic_shape_infer", "_iobinding", "_mlops"),
    *("_nested_control_flow_op", "_backend", "_backend_mlops"),
)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def blocks(section):
    return dict(re.findall(r"^```(\w+)\n(.*?)^```", SECTIONS[section], re.MULTILINE | re.DOTALL))


def follow(section, archive, folder, *earlier, venv=None):
    """Write the section's files, with those of `earlier` ones, and return its commands' last line."""
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) { y = Mul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    for name in (*earlier, section):
        for language in blocks(name).keys() & FILES.keys():
            (folder / FILES[language]).write_text(blocks(name)[language])
    path = [*([venv / "bin"] if venv else []), Path(sys.executable).parent, os.environ["PATH"]]
    variables = {"PATH": os.pathsep.join(map(str, path)), "CONAN_HOME": str(folder / "conan")}
    commands = blocks(section)["sh"].replace("ARCHIVE", shlex.quote(str(archive)))
    return run("bash", "-euc", commands, cwd=folder, env=os.environ | variables).strip().rpartition("\n")[2]


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
    if requirements:
        run(folder / "bin/pip", "install", "--quiet", "--no-compile", *requirements)
    return folder


def export(*arguments):
    outcome = run_ortbuild("export", *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    return Path(outcome.json["file"])


def installed_bytes(wheel):
    with zipfile.ZipFile(wheel) as packed:
        return sum(member.file_size for member in packed.infolist())


def microsofts_package():
    return wheels(f"onnxruntime-{REFERENCE}-for-{RUNNING_PYTHON}", [f"onnxruntime=={REFERENCE}"])


@pytest.fixture(scope="module")
def built(real_build):
    return real_build("--feature", "python,java,earlier-versions", "--no-fallback")


@pytest.fixture(scope="module")
def archive(built):
    return Path(built["archive"])


def test_each_section_is_tried_here_or_says_that_it_is_not():
    untried = {name for name, text in SECTIONS.items() if text.lstrip().startswith("Untried")}
    assert {name for name in SECTIONS if blocks(name)} == {*TRIED, *untried}
    assert untried.isdisjoint(TRIED)


@pytest.mark.skipif(not shutil.which("zstd"), reason="tar needs zstd")
@pytest.mark.parametrize(
    "sections", [("C",), ("CMake", "C"), ("Conan", "C", "CMake")], ids=lambda each: each[0]
)
def test_a_c_program(default_archive, sections, tmp_path):
    assert follow(sections[0], default_archive, tmp_path, *sections[1:]) == "1.21.0"


@needs_node
def test_node(default_archive, tmp_path):
    assert follow("Node", default_archive, tmp_path) == "1 4 9"
    package = tmp_path / "node_modules/onnxruntime-node"
    record, top = unpack_archive(default_archive, tmp_path / "unpacked")
    binaries = {path.relative_to(package).as_posix(): path for path in package.glob("bin/*/*/*/*")}
    library, add_on = (
        f"bin/napi-v3/linux/x64/{name}" for name in ("libonnxruntime.so.1", "onnxruntime_binding.node")
    )
    assert binaries.keys() == {library, add_on}
    assert binaries[library].read_bytes() == (top / record.library).read_bytes()
    assert "scripts" not in json.loads((package / "package.json").read_bytes())


@needs_node
@pytest.mark.long
def test_transformers_js_gives_minilms_embeddings_in_node(default_archive, tmp_path):
    tarball = export("npm", default_archive, "--replaces", "onnxruntime-node", "--out", tmp_path)
    package = json.loads(blocks("Node")["json"])
    package["dependencies"] = {
        "onnxruntime-node": f"file:{tarball.name}",
        "@huggingface/transformers": "3.8.1",
    }
    (tmp_path / "package.json").write_text(json.dumps(package))
    run("npm", "install", "--no-audit", cwd=tmp_path)
    (tmp_path / "minilm/onnx").mkdir(parents=True)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx"):
        (tmp_path / "minilm" / name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    script = shutil.copy(CONSUMERS / "embed.mjs", tmp_path)
    ours = json.loads(run("node", script, cwd=tmp_path))
    assert [path.parent.name for path in tmp_path.rglob("onnxruntime-node/package.json")] == [
        "onnxruntime-node"
    ]
    assert (tmp_path / "node_modules/onnxruntime-node/licenses").is_dir()

    shutil.rmtree(tmp_path / "node_modules/onnxruntime-node")
    (tmp_path / "node_modules/onnxruntime-node").symlink_to(npm_package("onnxruntime-node", REFERENCE))
    theirs = json.loads(run("node", "--preserve-symlinks", script, cwd=tmp_path))
    assert len(ours) == 384
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@needs_node
@pytest.mark.long
def test_the_web(real_build, tmp_path):
    assert follow("The web", real_build("--variant", "web")["archive"], tmp_path) == "1 4 9"


@pytest.mark.long
def test_the_bindings_pass_their_checks(built):
    assert {check["name"]: check["status"] for check in built["checks"]}.items() >= {
        ("python", "passed"),
        ("java", "passed"),
    }


@pytest.mark.long
def test_java(archive, tmp_path):
    assert follow("Java", archive, tmp_path) == "[1.0, 4.0, 9.0]"


@pytest.mark.long
@needs_reference_wheel
def test_the_wheel_replaces_microsofts_and_piper_speaks_the_same(archive, real_build, tmp_path):
    venv = environment(tmp_path / "venv", f"onnxruntime=={REFERENCE}", "piper-tts==1.3.0")
    voice = hf_hub_download("rhasspy/piper-voices", VOICE)
    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")

    def speak():
        run(venv / "bin/python", CONSUMERS / "speak.py", voice, tmp_path / "samples.npy")
        return np.load(tmp_path / "samples.npy")

    theirs = speak()
    assert len(theirs) > 22_050 and theirs.std() > 1000
    assert follow("Python", archive, tmp_path, venv=venv) == "1.0 4.0 9.0"
    assert not list(venv.glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime*"))
    run(venv / "bin/pip", "check")
    np.testing.assert_array_equal(speak(), theirs)

    reduced = real_build("--feature", "python", "--model", voice, "--no-fallback")
    small = export("wheel", reduced["archive"], "--out", tmp_path / "reduced")
    run(venv / "bin/pip", "install", small)
    np.testing.assert_array_equal(speak(), theirs)

    (full,) = tmp_path.glob("dist/*.whl")
    whole = sum(path.stat().st_size for path in microsofts_package().rglob("*") if path.is_file())
    print(f"Installed bytes: {installed_bytes(full)}, reduced {installed_bytes(small)}, Microsoft's {whole}")
    assert installed_bytes(full) <= whole / 2 and installed_bytes(small) <= whole / 4


@pytest.mark.long
def test_auditwheel_agrees_with_the_tag(archive, tmp_path):
    wheel = export("wheel", archive, "--out", tmp_path)
    tool = wheels("auditwheel", ["auditwheel"], dependencies=True)
    shown = run(sys.executable, "-m", "auditwheel", "show", wheel, env=os.environ | {"PYTHONPATH": str(tool)})
    python = f"cp{RUNNING_PYTHON.replace('.', '')}"
    (platform,) = re.findall(r'consistent with the following platform tag: "(\w+)"', " ".join(shown.split()))
    assert wheel.stem.split("-")[2:] == [python, python, platform]


@pytest.mark.long
@needs_reference_wheel
def test_upstreams_own_tests_pass_as_with_microsofts_wheel(archive, tmp_path):
    source = resolve(Selection(), BuildHost.current()).sources[0]
    (packed,) = fetch([source], Cache.default(), Reporter()).values()
    folders = {f"onnxruntime/test/{name}": name for name in ("python", "testdata")}
    unpack(packed, tmp_path / RUNTIME, take=folders)
    tests, data = tmp_path / RUNTIME / "python", tmp_path / RUNTIME / "testdata"
    venv = environment(tmp_path / "venv", f"onnxruntime=={REFERENCE}", "onnx==1.17.0", "numpy<2.3", "pytest")
    # Debian's source has no models. Microsoft's wheel has the three examples, and scripts write others.
    for model in microsofts_package().glob("onnxruntime/datasets/*.onnx"):
        shutil.copy(model, data)
    for script in (*data.glob("*.py"), *data.glob("lora/*.py")):
        if script.with_suffix(".onnx").name in "".join(file.read_text() for file in tests.glob("*.py")):
            subprocess.run([venv / "bin/python", script], cwd=script.parent, capture_output=True)

    def outcomes():
        files = [f"onnxruntime_test_python{name}.py" for name in UPSTREAM_TESTS]
        command = [venv / "bin/python", "-m", "pytest", "-v", "--continue-on-collection-errors", *files]
        output = subprocess.run(command, cwd=tests, capture_output=True, text=True).stdout
        return dict(re.findall(r"^(\S+::\S+) (PASSED|FAILED|SKIPPED|ERROR)", output, re.MULTILINE))

    theirs = outcomes()
    run(venv / "bin/pip", "install", export("wheel", archive, "--tools", "--out", tmp_path))
    for model in microsofts_package().glob("onnxruntime/datasets/*.onnx"):
        shutil.copy(model, next(venv.glob("lib/*/site-packages/onnxruntime/datasets")))
    ours = outcomes()
    passed = [name for name in theirs if theirs[name] == "PASSED"]
    print(f"{len(passed)} of {len(theirs)} pass with Microsoft's wheel")
    assert len(passed) > 50
    assert ours == theirs


@pytest.mark.long
def test_a_program_linked_to_microsofts_1_20_starts_only_with_earlier_versions(
    archive, default_archive, tmp_path
):
    (tmp_path / "main.c").write_text(blocks("C")["c"])
    tops = {each: unpack_archive(each, tmp_path / "unpacked")[1] for each in (default_archive, archive)}
    headers = f"-I{tops[archive]}/include/onnxruntime"
    run("cc", tmp_path / "main.c", headers, microsoft_library("1.20.1"), "-o", app := tmp_path / "app")

    def start_and_verify(each):
        started = subprocess.run(
            [app], env={"LD_LIBRARY_PATH": tops[each] / "lib"}, capture_output=True, text=True
        )
        verified = run_ortbuild("verify", each, "--consumer", app, "--require", "consumer")
        return started.stdout + started.stderr, verified

    output, verified = start_and_verify(default_archive)
    assert "version `VERS_1.20.1' not found" in output
    assert verified.status == 1 and "VERS_1.20.1, which `--feature earlier-versions`" in verified.stderr
    output, verified = start_and_verify(archive)
    assert (output, verified.status) == ("1.21.0\n", 0)


@pytest.mark.long
@needs_reference_wheel
@pytest.mark.skipif(not shutil.which("zstd"), reason="tar needs zstd")
def test_sherpa_onnx(archive, tmp_path):
    venv = environment(tmp_path / "venv")
    follow("sherpa-onnx", archive, tmp_path, venv=venv)
    script = "import sherpa_onnx; print(open('/proc/self/maps').read())"
    (loaded,) = set(re.findall(r"/\S*libonnxruntime\S*", run(venv / "bin/python", "-c", script)))
    assert Path(loaded).read_bytes() == (tmp_path / "ort/lib/libonnxruntime.so").read_bytes()
