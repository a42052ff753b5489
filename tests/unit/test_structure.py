"""Rules for the package as a whole that the import contracts cannot state."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click

from ortbuild.cli.main import cli
from ortbuild.pipeline.build_logic import PACKAGE, build_logic_files
from ortbuild.pipeline.identity import VERSIONED_LIBRARIES


def modules_after(code):
    script = (
        f"import sys\n{code}\nprint(*(getattr(m, '__file__', '') for m in sys.modules.values()), sep='\\n')"
    )
    return {
        Path(line) for line in subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    }


def test_no_class_name_is_defined_twice():
    trees = (ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_build_id_covers_what_makes_an_archive_and_no_more():
    covered = {file.relative_to(PACKAGE).as_posix() for file in build_logic_files()}
    loaded = {
        file.relative_to(PACKAGE).as_posix()
        for file in modules_after("import ortbuild.pipeline.make")
        if file.is_relative_to(PACKAGE) and file.name != "__init__.py"
    }
    assert covered >= {*loaded, "compile/hook.cmake", "archive/web/loader.mjs", "toolchains/conda.toml"}
    assert [name for name in covered if name.startswith(("cli/", "release/", "verify/", "size/page"))] == []


def test_each_library_that_the_build_logic_uses_is_in_the_id_or_leaves_the_bytes_alone():
    without_effect = {
        *(
            "_typeshed",
            "archspec",
            "brotli",
            "deflate",
            "filelock",
            "mslex",
            "onnx",
            "ninja",
            "numpy",
            "packaging",
            "platformdirs",
            "psutil",
        ),
        *("pycparser", "pydantic", "rattler", "requests", "urllib3", "webencodings", "yaml"),
    }
    code = "\n".join(file.read_text(encoding="utf-8") for file in build_logic_files() if file.suffix == ".py")
    imported = set(
        re.findall(r"^ *(?:import (?=[\w.]+(?: as \w+)?$)|from (?=[\w.]+ import))(\w+)", code, re.M)
    )
    in_the_id = {*VERSIONED_LIBRARIES, "zstandard"}
    assert imported - sys.stdlib_module_names - without_effect == {"ortbuild", *in_the_id}
    project = (PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8")
    assert [name for name in in_the_id if f'"{name}==' not in project] == []


def test_an_unchanged_build_loads_nothing_heavy():
    heavy = {"onnx", "numpy", "lief", "requests", "cryptography", "obstore"}
    assert {file.parent.name for file in modules_after("import ortbuild.cli.build")} & heavy == set()


def test_no_summary_in_a_list_of_commands_is_cut_short():
    context = click.Context(cli, terminal_width=78)
    commands = [cli, *(cli.get_command(context, name) for name in cli.list_commands(context))]
    pages = [click.Context(command, terminal_width=78).get_help() for command in commands]
    lines = [line for page in pages for line in page.partition("Commands:")[2].splitlines()]
    assert len(lines) > 40
    assert [line for line in lines if line.endswith("...")] == []
