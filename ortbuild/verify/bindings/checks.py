"""The checks `python` and `java`."""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortbuild.archive.bindings import BINDINGS_FOLDER, assemble_python
from ortbuild.archive.record import Record
from ortbuild.checks.result import Check, unverified, why_no_builtin_models
from ortbuild.recipe.bindings import JAVA, PYTHON, RUNNING_PYTHON, python_versions
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.tables import tables
from ortbuild.toolchains import sdks
from ortbuild.util.cache import Cache
from ortbuild.util.errors import MissingTool
from ortbuild.util.process import clean_environment, run
from ortbuild.util.programs import EXE
from ortbuild.verify import known_answers
from ortbuild.verify.options import LIBRARY_VARIABLES, RunOptions
from ortbuild.verify.runner import describe_exit

_HERE = Path(__file__).parent


def check_bindings(record: Record, top: Path, options: RunOptions, cache: Cache) -> list[Check]:
    if options.emulator:
        return unverified(record.bindings, f"a binding is not run under {options.emulator.name}")
    return [
        _CHECKS[name](record, top, options, cache)
        if name in _CHECKS
        else Check(name, "unverified", "only a later ortbuild knows this binding")
        for name in record.bindings
    ]


def _check_python(record: Record, top: Path, options: RunOptions, _cache: Cache) -> Check:
    """The binding imports, lists the providers and gives the known answers. It needs that Python with NumPy:
    the one that runs ortbuild, or `python3.X` on `PATH`.
    """
    (version,) = python_versions(record.features)
    python = sys.executable if version == RUNNING_PYTHON else shutil.which(f"python{version}")
    if not python or not run([python, "-c", "import numpy"], timeout=options.seconds).ok:
        return Check(PYTHON, "unverified", f"it needs python{version} on PATH, with NumPy")
    site = top.with_name(PYTHON)
    assemble_python(record, top, site, "onnxruntime", tools=False)
    command: list[str | Path] = [python, "-B", _HERE / "probe.py", site]
    if why_no_builtin_models(record.features):
        return _probe(PYTHON, command, record, options, f"Python {version} imports it")
    inputs: dict[str, Any] = known_answers.sample_inputs()
    np.savez(site / "inputs.npz", **inputs)
    command += [known_answers.MODEL, site / "inputs.npz", site / "outputs.npz"]
    check = _probe(PYTHON, command, record, options, f"in Python {version} it gives the known answers")
    if check.status == "passed":
        with np.load(site / "outputs.npz") as outputs:
            if wrong := known_answers.wrong_outputs(outputs):
                return Check(PYTHON, "failed", wrong)
    return check


def _check_java(record: Record, top: Path, options: RunOptions, cache: Cache) -> Check:
    """A JDK loads the binding, lists the providers and opens the built-in model."""
    try:
        jdk = sdks.find(
            "jdk", tables().sdks["jdk"], None, BuildHost.current(), cache, pinned=False, offline=True
        )
    except MissingTool:
        return Check(JAVA, "unverified", "it needs a JDK, 11 or later")
    models = [] if why_no_builtin_models(record.features) else [known_answers.MODEL]
    command: list[str | Path] = [
        jdk.root / f"bin/java{EXE}",
        f"-Donnxruntime.native.path={(top / record.library).parent}",
        # A crash would leave its report in the user's folder.
        f"-XX:ErrorFile={top.with_name('java-crash.log')}",
        f"--class-path={top / BINDINGS_FOLDER / JAVA}",
        _HERE / "Probe.java",
        *models,
    ]
    detail = f"Java {jdk.version} loads it" + (", and opens a session" if models else "")
    return _probe(JAVA, command, record, options, detail)


def _probe(
    name: str, command: Sequence[str | Path], record: Record, options: RunOptions, detail: str
) -> Check:
    finished = run(command, env=clean_environment() | LIBRARY_VARIABLES, timeout=options.seconds)
    if not finished.ok or not (line := re.search(r"^providers: (.*)", finished.output, re.MULTILINE)):
        errors = re.findall(r"^\S.*(?:Error|Exception)\b.*", finished.output, re.MULTILINE)
        return Check(name, "failed", errors[-1].strip()[:500] if errors else describe_exit(finished.status))
    if missing := sorted(set(record.providers) - set(line[1].split())):
        return Check(name, "failed", f"the binding does not list {', '.join(missing)}")
    return Check(name, "passed", detail)


_CHECKS = {PYTHON: _check_python, JAVA: _check_java}
