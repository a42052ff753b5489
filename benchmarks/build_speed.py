"""Time ortbuild against upstream's own configuration: python -m benchmarks.build_speed

Both sides get the same patched sources, compiler, prebuilt protoc, build type and job count, and neither
waits for a download. ortbuild's times are of the whole command, from unpacking to the last check. Upstream's
is only CMake and Ninja, for the one target. Run it on an idle machine.
"""

from __future__ import annotations

import difflib
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click

from ortbuild.cli.progress import make_reporter
from ortbuild.compile.graph import NINJA_FILE
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.workspace import SOURCES
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.fetch import fetch
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.files import write_text
from tests.references.minilm import MODELS, minilm
from tests.references.upstream import build_upstream


def timed_build(folder: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "ortbuild", "build", "--json", "--out", str(folder / "out"), *arguments]
    environment = process.clean_environment(network=True, prefixes=("AWS_",))
    environment["ORTBUILD_CACHE"] = str(folder / "cache")
    started = time.monotonic()
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    result: dict[str, Any] = json.loads(output)
    return result | {"seconds": time.monotonic() - started}


def source_of_slowest_batch(work: Path) -> str:
    """The worst file to patch, as `src/SOURCE/PATH`."""
    rows = (line.split("\t") for line in (work / ".ninja_log").read_text(encoding="utf-8").splitlines()[1:])
    _, output = max((int(row[1]) - int(row[0]), row[3]) for row in rows if row[3].endswith(".o"))
    graph = (work / NINJA_FILE).read_text(encoding="utf-8")
    source: str = re.findall(rf"^build {re.escape(output)}: \S+ (\S+)", graph, re.MULTILINE)[0]
    if not source.startswith(f"{SOURCES}/"):
        source = re.findall(r'#include "(.*)"', (work / source).read_text(encoding="utf-8"))[0]
    return source


def recipe_with_one_patch(folder: Path, work: Path, recipe: str) -> Path:
    file = source_of_slowest_batch(work)
    _, source, path = file.split("/", 2)
    before = (work / file).read_text(encoding="utf-8").splitlines(keepends=True)
    after = ["int ortbuild_benchmark() { return 1; }\n", *before]
    write_text(
        folder / "one-file.patch", "".join(difflib.unified_diff(before, after, f"a/{path}", f"b/{path}"))
    )
    patches = f'patches = [{{ file = "one-file.patch", source = "{source}" }}]'
    write_text(folder / "patched.toml", f'extends = "{recipe}"\n{patches}\n')
    return folder / "patched.toml"


def measure(folder: Path, jobs: int, baseline: bool) -> dict[str, float]:
    host, cache, reporter = BuildHost.current(), Cache(folder / "cache"), make_reporter()
    plan = resolve(Selection(), host)
    (tools,) = check_readiness(plan, host, cache).require()
    tools.install(cache, reporter)
    fetch(plan.sources, cache, reporter)

    with_jobs = ("--jobs", str(jobs))
    cold = timed_build(folder, *with_jobs, "--keep-work")
    patched = recipe_with_one_patch(folder, cache.area("work") / cold["id"][:16], plan.recipe)
    figures = {"cold": cold["seconds"]}
    figures["peak_bytes"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    figures["unchanged"] = statistics.median(timed_build(folder)["seconds"] for _ in range(5))
    figures["static"] = timed_build(folder, *with_jobs, "--feature", "static")["seconds"]
    figures["python"] = timed_build(folder, *with_jobs, "--feature", "python")["seconds"]
    figures["patched"] = timed_build(folder, *with_jobs, "--recipe", str(patched))["seconds"]
    models = [word for name in MODELS for word in ("--model", str(minilm(name)))]
    figures["reduced"] = timed_build(folder, *with_jobs, *models)["seconds"]
    if baseline:
        figures["upstream"] = build_upstream(Cache.default(), reporter, jobs, afresh=True).seconds
    return figures


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(1), default=default_jobs)
@click.option("--baseline/--no-baseline", default=True, help="Upstream's build takes most of the time.")
@click.option("--keep", type=click.Path(path_type=Path), help="Work in this new folder, and leave it there.")
def main(jobs: int, baseline: bool, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if keep:
            keep.mkdir(parents=True)
        figures = measure((keep or Path(scratch)).resolve(), jobs, baseline)
    cold = figures["cold"]
    click.echo(f"Cold build, {jobs} jobs: {cold:.1f} s")
    if baseline:
        click.echo(
            f"Upstream: {figures['upstream']:.1f} s, which is {figures['upstream'] / cold:.2f} times that"
        )
    click.echo(f"Largest process: {figures['peak_bytes'] / 1e9:.2f} GB")
    click.echo(f"Unchanged rebuild: {figures['unchanged']:.2f} s")
    for name, title in (
        ("static", "Static after shared"),
        ("python", "The Python binding after shared"),
        ("patched", "After a one-file patch"),
        ("reduced", "For MiniLM alone"),
    ):
        click.echo(f"{title}: {figures[name]:.1f} s, {figures[name] / cold:.0%} of the cold build")


if __name__ == "__main__":
    main()
