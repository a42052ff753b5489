"""`ortbuild plan`"""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import click

from ortbuild.cli.options import (
    json_option,
    print_result,
    selection_options,
)
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.cli.tables import printable
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import (
    DebianFile,
    GitCommit,
    LocalFolder,
    Plan,
    Selection,
    Source,
    WebFile,
    WheelFile,
)
from ortbuild.recipe.resolve import resolve
from ortbuild.util.secrets import redact_all
from ortbuild.util.urls import redact

_INTERNAL = (
    "reduction",
    "profile",
    "instrumented",
    "overrides",
    "own_rows",
    "recipe_files",
    "own_cmake",
    "optional_cmake",
)


@click.command("plan")
@selection_options
@json_option
def command(selection: Selection, as_json: bool) -> None:
    """Show what a build would do. Works on any host, with no network.

    \f
    It looks no tag up, so for a name such as `latest` it assumes the first release of that name, or the
    newest that ortbuild knows.

    JSON:

    - `recipe`, `variant`, `platform`, `arch`, `source_set`, `version`, `api_version`, `snapshot`, `eps`,
      `providers`, `features`, `requires`, `user_needs`, `audit`: as in the build record.
    - `sources`, and for the other pinned dependencies `spare_sources`: lists of `{name, version, kind, pin,
      locations, upstream_patches}`. `kind` is `git`, `web`, `debian`, `wheel`, `local` or `empty`.
    - `locked`: false if the dependencies are not known yet. `release`: the name to look up, or null.
    - `patches`: `{name, source, path, sha256, kind, after, sdks}`, in order. `custom_ops`: `{name, function,
      files, flags}`, where each file is `{name, path, sha256}`.
    - `cmake`, and `flags` as `{compile, cxx, link}`. The build adds paths, compilers and the toolchain's
      flags.
    - `needs`: `{name, why, install, cmake}` for each SDK. `libraries` and `plugin_target`: CMake targets.
      `online`: whether configuring needs the network.
    - `budgets`: `{text, of, growth, bytes, percent}`. `imports`: `{file, licences, runtimes}`.
    - `fallback`, `toolchain`, `signing`, `models`, `ops_configs`, `model_set`, `optimize_for`,
      `profile_file`, `cuda_arches`, `verify_with`: what the recipe and the selection say.
    - `slices`: for a universal build, a Plan for each.
    """

    print_recipe_line(selection.recipe, err=as_json)
    plan = resolve(selection, BuildHost.current())
    if plan.user_files:
        from ortbuild.pipeline.reduce.files import check_files

        for warning in check_files(plan):
            click.echo(printable(warning), err=True)
    # Plans end up in CI logs.
    print_result(redact_all(plan_document(plan)), "\n".join(map(redact, _lines(plan))), as_json=as_json)


def _origin(source: Source) -> tuple[str, str | None, list[str]]:
    """Its kind, its pin and where it is."""
    match source.origin:
        case GitCommit(urls, commit):
            return "git", f"git:{commit}" if commit else None, list(urls)
        case WebFile(urls, digest):
            return "web", digest, list(urls)
        case DebianFile(file=file, digest=digest):
            return "debian", digest, [file]
        case WheelFile(file, digest):
            return "wheel", digest, [file]
        case LocalFolder(path):
            return "local", None, [str(path)]
        case None:
            return "empty", None, []


def plan_document(plan: Plan) -> dict[str, object]:
    return {f.name: _plain(getattr(plan, f.name)) for f in fields(Plan) if f.name not in _INTERNAL} | {
        "sources": list(map(_source_document, plan.sources)),
        "spare_sources": list(map(_source_document, plan.spare_sources)),
        "verify_with": plan.verify_with and _source_document(plan.verify_with),
        "slices": [plan_document(part) for part in plan.slices],
    }


def _source_document(source: Source) -> dict[str, object]:
    return {
        "name": source.name,
        "version": source.version,
        **dict(zip(("kind", "pin", "locations"), _origin(source), strict=True)),
        "upstream_patches": source.upstream_patches or (),
    }


def _plain(value: Any) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return asdict(value) if hasattr(value, "__dataclass_fields__") else value


def _lines(plan: Plan) -> Iterator[str]:
    release = f"{plan.version}, a development snapshot" if plan.snapshot else plan.version
    yield click.style(plan.variant, bold=True)
    if plan.imports:
        yield f"  Imported from {plan.imports.file}, which may hold further providers"
    else:
        yield f"  ONNX Runtime {release}, API {plan.api_version}, from the recipe {plan.recipe}"
    yield f"  Providers: {', '.join(plan.eps)}"
    yield f"  Features: {', '.join(plan.features) or 'none'}"
    for name, version in plan.requires.items():
        yield f"  Loads on: {plan.platform if name == 'os' else name} {version.removeprefix('>=')} or later"
    if plan.slices:
        yield f"  Slices: {', '.join(part.variant for part in plan.slices)}"

    name_width = max(len(source.name) for source in plan.sources)
    version_width = max(len(source.version) for source in plan.sources)
    sources = [
        f"{s.name:{name_width}}  {s.version:{version_width}}  {next(iter(_origin(s)[2]), 'an empty folder')}"
        for s in plan.sources
    ]
    if plan.release:
        sources[0] += f" at its release {plan.release}"
        sources.append("It is unlocked: a build looks up the tag, which settles the version and the commit.")
    elif isinstance(runtime := plan.sources[0].origin, GitCommit):
        sources[0] += f" at {runtime.commit[:12]}"
    if not plan.locked:
        sources.append("The rest are not locked: they come from that commit's cmake/deps.txt, once fetched.")
    sections = {
        f"Sources ({plan.source_set})": sources,
        "Patches": [
            f"{patch.name} ({patch.kind}, to {patch.source}"
            f"{''.join(f', with {sdk} {span}' for sdk, span in patch.sdks)})"
            for patch in plan.patches
        ],
        "Custom operators": [
            f"{ops.name}: {ops.function} in {', '.join(file.name for file in ops.files)}"
            for ops in plan.custom_ops
        ],
        "Reduced to": [str(path) for path in (*plan.models, *plan.ops_configs)],
        "Optimized for": [str(path) for path in (*plan.optimize_for, plan.profile_file) if path],
        "Budgets": [budget.text for budget in plan.budgets],
        "CMake": [f"{name}={value}" for name, value in plan.cmake.items()],
        "Flags": [f"{use}: {shlex.join(flags)}" for use, flags in asdict(plan.flags).items() if flags],
        "Needs": [f"{need.name}: {need.why}. {need.install}" for need in plan.needs],
        "Further libraries": list(plan.libraries),
        "The user's machine": [f"{ep}: {need}" for ep, needs in plan.user_needs.items() for need in needs],
        "Signing": [shlex.join(map(redact, plan.signing.command))] if plan.signing else [],
    }
    for title, lines in sections.items():
        if lines:
            yield "\n" + click.style(title, bold=True)
            yield from (f"  {line}" for line in lines)
