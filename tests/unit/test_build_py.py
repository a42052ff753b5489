"""`init --from-build-py`, and upstream's flags typed at ortbuild."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ortbuild.cli.main import main
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.build_py_flags import flags, translation
from ortbuild.recipe.build_py_line import read_line
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve

LINUX = BuildHost("linux", "x86_64")
PLAIN = "./build.sh --config MinSizeRel --build_shared_lib --disable_rtti"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        out = capsys.readouterr().out
        return stop.value.code, json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def convert(run, monkeypatch):
    def convert(line, host=LINUX, recipe="1.21"):
        monkeypatch.setattr(BuildHost, "current", lambda: host)
        status, report = run("init", "--recipe", recipe, "--from-build-py", line, "--json")
        assert status == 0, report
        entries = {entry["flag"]: entry for entry in report["flags"]}
        refused = {flag: entry for flag, entry in entries.items() if entry["status"] == "not-honoured"}
        assert all(entry["detail"] and entry["next"] for entry in refused.values())
        plan = resolve(Selection(report["recipe"], variant=report["variant"]), host)
        assert load_recipe(report["recipe"]).ci.variants == [report["variant"]]
        return SimpleNamespace(plan=plan, entries=entries, refused=refused)

    return convert


@pytest.mark.parametrize(
    "line",
    [
        "./build.sh --config Release --use_xnnpack",
        "--config=Release --use_xnnpack",
        "$ sudo bash ../ort/build.sh --conf 'Release' --use_xnn",
        'RUN python3 -u "$SRC"/tools/ci_build/build.py --config "Release" --use_xnnpack > log 2>&1',
        "./build.sh \\\r\n  --config Release \\ \n  # Faster.\n  --use_xnnpack # On Arm.",
        "./build.sh \\ --config Release \\ --use_xnnpack \\",
        "./build.sh\n  --config Release\n  --use_xnnpack",
        'call "%~dp0onnxruntime\\build.bat" ^\r\n--config="Release" ^\r\n--use_xnnpack',
        ".\\build.bat `\n --config Release `\n --use_xnnpack",
    ],
)
def test_a_line_is_read_however_it_was_pasted(line):
    pieces = [(piece.name, piece.value) for piece in read_line(line).pieces]
    assert pieces == [("--config", "Release"), ("--use_xnnpack", "")]


def test_a_command_substitution_at_the_end_of_a_line_is_not_powershell():
    line = read_line("./build.sh --parallel `nproc`\nmake install")
    assert not line.is_for_windows_shell
    assert [piece.text for piece in line.pieces] == ["--parallel `nproc`", "make ..."]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "make all",
        "CXXFLAGS=-I\udcff ./build.sh",
        "./build.sh --config 'Release",
        "./build.sh; ./build.sh --ios",
        "--android --build_wasm",
    ],
)
def test_what_is_not_one_call_writes_nothing(run, tmp_path, line):
    status, report = run("init", "--recipe", "1.21", "--from-build-py", line, "--json")
    assert (status, report["errors"][0]["code"], list(tmp_path.iterdir())) == (2, "usage", [])


def test_a_recipe_is_never_replaced(run, tmp_path):
    (tmp_path / "ortbuild.toml").write_text("# Mine")
    status, report = run(
        "init", "--recipe", "1.21", "--from-build-py", PLAIN, "--force", "--ci", "github", "--json"
    )
    assert (status, report["errors"][0]["code"]) == (2, "file-exists")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["# Mine"]


def test_a_line_that_asks_for_our_defaults_gives_the_default_plan(convert):
    done = convert(f"{PLAIN} --parallel 8 --skip_tests --cmake_extra_defines onnxruntime_USE_CUDA=OFF")
    assert done.plan.cmake == resolve(Selection("1.21"), LINUX).cmake
    assert [flag for flag, entry in done.entries.items() if entry["status"] != "default"] == ["the target"]


def test_the_defaults_of_build_py_are_kept_and_listed(convert):
    done = convert("./build.sh --android")
    assert done.plan.variant == "android-aarch64-cpu-static"
    options = ("CMAKE_BUILD_TYPE", "onnxruntime_DISABLE_RTTI", "ANDROID_PLATFORM")
    assert [done.plan.cmake[name] for name in options] == ["Debug", "OFF", "android-27"]
    for flag in ("--config", "--build_shared_lib", "--disable_rtti", "--android_api"):
        assert done.entries[f"no {flag}"]["status"] == "translated"


@pytest.mark.parametrize(
    ("words", "variant", "refused"),
    [
        ("--build_wasm", "wasm-wasm32-cpu-full-exception-catching", []),
        ("--build_wasm --disable_wasm_exception_catching", "wasm-wasm32-cpu-no-exception-catching", []),
        ("--build_wasm --disable_wasm_exception_catching --enable_wasm_api", "wasm-wasm32-cpu", []),
        ("--ios --osx_arch x86_64 --ios_sysroot iphonesimulator --use_xcode", "ios-x86_64-cpu-simulator", []),
        ("--cmake_extra_defines 'CMAKE_OSX_ARCHITECTURES=x86_64;arm64'", "macos-universal-cpu-static", []),
        ("--use_coreml --build_shared_lib", "macos-aarch64-coreml", []),
        (
            "--use_dml --x86 --enable_msvc_static_runtime --build_shared_lib",
            "windows-x86-directml-static-crt",
            [],
        ),
        ("--use_cuda --osx_arch arm64", "linux-x86_64-cuda", ["no --build_shared_lib"]),
        (
            "--use_cuda --disable_rtti --build_csharp",
            "linux-x86_64-cuda",
            ["--disable_rtti", "--build_csharp"],
        ),
        ("--build_java", "linux-x86_64-cpu-java", []),
        ("--use_xcode --enable_lto", "macos-aarch64-cpu-static", ["--enable_lto"]),
        ("--android --android_abi x86 --build_shared_lib", "android-aarch64-cpu", ["--android_abi x86"]),
        ("--use_nnapi --android_abi x86_64 --enable_lto", "linux-x86_64-cpu-lto-static", ["--use_nnapi"]),
        (
            "--cmake_extra_defines onnxruntime_BUILD_SHARED_LIB=ON onnxruntime_USE_XNNPACK:BOOL=1",
            "linux-x86_64-xnnpack",
            [],
        ),
    ],
)
def test_the_variant_plans_and_what_it_lacks_is_listed(convert, words, variant, refused):
    done = convert(f"./build.sh {words}")
    assert (done.plan.variant, list(done.refused)) == (variant, refused)


def test_a_line_that_names_no_target_is_for_this_host(convert):
    assert convert(PLAIN, BuildHost("macos", "x86_64")).plan.variant == "macos-x86_64-cpu"


def test_definitions_add_up_and_win_and_of_other_flags_the_last_counts(convert):
    done = convert(
        "./build.sh --config Debug --cmake_extra_defines A=1 'B=$<x>;y' onnxruntime_DISABLE_ML_OPS=OFF"
        " --disable_ml_ops --cmake_extra_defines A=2 CMAKE_BUILD_TYPE=Debug --config Release MinSizeRel"
        " --disable_types optional --disable_types float8 sparsetensor"
    )
    options = (
        "A",
        "B",
        "CMAKE_BUILD_TYPE",
        "onnxruntime_DISABLE_ML_OPS",
        "onnxruntime_DISABLE_SPARSE_TENSORS",
    )
    assert [done.plan.cmake[name] for name in options] == ["2", "$<x>;y", "Release", "OFF", "ON"]
    assert "onnxruntime_DISABLE_OPTIONAL_TYPE" not in done.plan.cmake
    assert done.entries["--disable_ml_ops"]["status"] == "default"
    assert list(done.refused) == ["--config MinSizeRel"]


def test_compilers_flags_sdks_and_cards_reach_the_plan(convert):
    done = convert(
        'export CUDA_HOME=/opt/cuda; CC="ccache clang-19" CXX=clang++-19 CFLAGS=-mavx2 LDFLAGS=-Wl,-z,now'
        ' ./build.sh --use_cuda --build_shared_lib --cudnn_home "$TOOLS/cu dnn" --cmake_extra_defines'
        ' "CMAKE_CXX_FLAGS=-mavx2 -isystem /x" "CMAKE_CUDA_ARCHITECTURES=75-real;86"'
    )
    plan = done.plan
    assert plan.toolchain.compiler == "clang-19"
    assert plan.toolchain.sdks == {"cuda-toolkit": "/opt/cuda", "cudnn": "${TOOLS}/cu dnn"}
    assert (plan.flags.compile, plan.flags.cxx) == (("-mavx2",), ("-isystem", "/x"))
    assert (plan.flags.link[-1], plan.cmake["CMAKE_CUDA_ARCHITECTURES"]) == ("-Wl,-z,now", "75-real;86")
    assert done.refused == {}


def test_emscripten_settings_keep_the_defaults_that_they_do_not_name(convert):
    plan = convert("./build.sh --build_wasm --emscripten_settings A=1 MALLOC=mimalloc --wasm_malloc x").plan
    settings = plan.cmake["onnxruntime_EMSCRIPTEN_SETTINGS"].split(";")
    assert sorted(settings) == ["A=1", "MALLOC=mimalloc", "STACK_SIZE=5242880"]


def test_a_variable_is_reported_and_never_guessed(convert, monkeypatch):
    monkeypatch.setenv("TYPE", "Release")
    done = convert(
        './build.sh --config ${TYPE} --build_shared_lib "$@" --minimal_build $MORE --use_$EP'
        " --parallel $(nproc) --include_ops_by_config ~/ops.config --cuda_home=$(realpath ~/cuda)"
        " --cmake_extra_defines A=${{ env.A }}"
    )
    assert list(done.refused) == [
        "--config ${TYPE}",
        "$@",
        "$MORE",
        "--use_$EP",
        "--include_ops_by_config ~/ops.config",
        "--cuda_home $(realpath ~/cuda)",
        "--cmake_extra_defines A=${{ env.A }}",
    ]
    assert (done.plan.variant, done.plan.cmake["CMAKE_BUILD_TYPE"]) == (
        "linux-x86_64-cpu-minimal",
        "MinSizeRel",
    )
    assert "$(nproc)" in done.entries["--parallel $(nproc)"]["detail"]


def test_nothing_is_dropped_and_no_secret_is_written(convert, tmp_path):
    done = convert(
        f"cd ort && TOKEN=hunter2 CFLAGS=-std=c11 {PLAIN} --use_acme npu --use_t --use_acl"
        " --enable_lto=1 @more --cmake_extra_defines NAME CMAKE_ASM_FLAGS=-g --android_api && upload hunter2"
    )
    assert list(done.refused) == [
        "cd ...",
        "TOKEN=...",
        "CFLAGS=-std=c11",
        "--use_acme npu",
        "--use_t",
        "--use_acl",
        "--enable_lto=1",
        "@more",
        "--cmake_extra_defines NAME",
        "--cmake_extra_defines CMAKE_ASM_FLAGS=-g",
        "--android_api",
        "upload ...",
    ]
    text = (tmp_path / "ortbuild.toml").read_text()
    assert "--use_acme npu" in text and "hunter2" not in text + json.dumps(done.entries)


@pytest.mark.parametrize(("recipe", "refused"), [("1.21", ["--disable_generation_ops"]), ("1.30", [])])
def test_an_option_of_later_releases_is_written_only_for_them(convert, recipe, refused):
    done = convert(f"{PLAIN} --disable_generation_ops --no_kleidiai", recipe=recipe)
    assert list(done.refused) == refused
    assert ("onnxruntime_DISABLE_GENERATION_OPS" in done.plan.cmake) == (not refused)
    assert done.plan.cmake.get("onnxruntime_USE_KLEIDIAI", "OFF") == "OFF"


def test_the_text_report_has_the_three_lists(run):
    status, text = run(
        "init", "--recipe", "1.21", "--from-build-py", "./build.sh --disable_ml --skip_tests --use_acme"
    )
    order = (
        r"Translated:.*--disable_ml \(--disable_ml_ops\).*default.*--skip_tests.*Not honoured:.*--use_acme"
    )
    assert status == 0 and re.search(rf"{order}.*ortbuild build --variant", text, re.DOTALL)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("disable_ml_ops", "`-D onnxruntime_DISABLE_ML_OPS=ON`"),
        ("Disable-ML-Ops", "`-D onnxruntime_DISABLE_ML_OPS=ON`"),
        ("minsizerel", "`--config MinSizeRel`"),
        ("use_cuda", "`--ep cuda`"),
        ("--build_wasm_static_lib", "`--platform wasm --feature static`"),
        ("build_wheel", "--feature python"),
    ],
)
def test_a_name_of_upstreams_has_its_translation(name, advice):
    assert advice in translation(name)


@pytest.mark.parametrize("name", ["", "minimall", "disable_ml", "cflags", "cuda"])
def test_any_other_name_has_none(name):
    assert translation(name) is None


def test_every_row_has_an_outcome_and_names_only_what_exists():
    assert {*flags().nargs, *flags().later, *flags().repeatable} <= flags().rows.keys()
    for name, general in flags().rows.items():
        for row in (general, *general.cases):
            assert (row.sets or row.default or row.cannot or row.platform) and bool(row.cannot) == bool(
                row.next
            )
            assert {*row.when.get("with", ()), *row.when.get("without", ())} <= flags().rows.keys()
            for kind, _, item in (key.partition(".") for key in row.sets):
                if kind in ("eps", "features", "sdks"):
                    assert canonical(kind[:-1], item) == item
        if name.startswith("--"):
            assert re.fullmatch(r"[^{]{12,}\.", translation(name)), name


def test_translation_does_not_import_the_names():
    code = "import sys, ortbuild.recipe.build_py_flags; sys.exit('ortbuild.recipe.names' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_each_of_upstreams_flags_at_a_command_gets_its_translation(run):
    status, report = run(
        "build", "--use_coreml", "--ep", "cpu", "--android_api", "27", "--disable_types=float8", "--json"
    )
    assert status == 2
    assert [re.search("`(.*?)`", error["next"])[1] for error in report["errors"]] == [
        "--ep coreml",
        "-D ANDROID_PLATFORM=android-27",
        "-D onnxruntime_DISABLE_FLOAT8_TYPES=ON",
    ]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["init", "--from-build-py", "./build.sh", "--use_cuda"], "single quotes"),
        (["build", "--featur", "lto"], "--help"),
        (["verify", "--test"], "--help"),
    ],
)
def test_other_mistakes_in_options_keep_their_own_advice(run, arguments, advice):
    assert advice in run(*arguments, "--json")[1]["errors"][0]["next"]
