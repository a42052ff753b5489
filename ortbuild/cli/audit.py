"""`ortbuild audit`: whether a library will load on the oldest supported system."""

import re
from pathlib import Path
from typing import Any

import click

from ortbuild.audit.run import audit
from ortbuild.cli.checks import report_checks
from ortbuild.cli.options import FILE_OR_FOLDER, json_option, list_option
from ortbuild.recipe.names import canonical
from ortbuild.recipe.processor import family_of


def _version(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    found = re.fullmatch(r"(?i)(?:GLIBC_|GLIBCXX_|android-)?([0-9]{1,6}(?:\.[0-9]{1,6}){0,2})", text or "0")
    if not found:
        raise click.BadParameter(f"{text!r} is not a version such as 2.28.")
    return text and found[1]


def _processor(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    model = text.strip().lower().partition("+")[0]
    for family in filter(None, map(family_of, ("x86_64", "aarch64", "arm"))):
        if model in family.models:
            return family.describe(family.parse(text))
    raise click.BadParameter(f"{text!r} is not a processor such as x86-64-v2 or cortex-a72.")


@click.command("audit")
@click.argument("file", type=FILE_OR_FOLDER)
@click.option("--platform", metavar="NAME", help="The platform that it should be for.")
@click.option("--arch", metavar="NAME", help="Likewise the architecture.")
@click.option("--glibc", metavar="VERSION", callback=_version, help="The oldest glibc that must load it.")
@click.option(
    "--libstdcxx", metavar="VERSION", callback=_version, help="Likewise, as a GLIBCXX version: 3.4.25."
)
@click.option(
    "--min-os",
    "os",
    metavar="VERSION",
    callback=_version,
    help="Likewise macOS, iOS, Windows or Android API level.",
)
@click.option(
    "--cpu", metavar="NAME", callback=_processor, help="Likewise the processor: x86-64-v2, armv8-a."
)
@click.option(
    "--c-runtime",
    type=click.Choice(("static", "dynamic", "system"), case_sensitive=False),
    help="What a DLL or static library should use.",
)
@click.option("--hardened", is_flag=True, help="Also require the hardening that has a cost.")
@click.option("--signed", is_flag=True, help="Require a signature of Mach-O and PE files.")
@list_option(
    "--allow-library", "allow_libraries", "PATTERN,...", "It may also need these. `*` matches any text."
)
@list_option("--allow-export", "allow_exports", "PATTERN,...", "It may also export these.")
@list_option("--skip", "skip", "NAME,...", "Report these checks as unverified, not failed.")
@list_option(
    "--require", "required", "NAME,...", "Fail if this check is unverified. `all` names every check."
)
@json_option
def command(file: Path, required: tuple[str, ...], as_json: bool, **promise: Any) -> None:
    """Read a library, or an archive or folder of them, for what would keep it from loading.

    An archive of ortbuild's is checked against its own record. For any other file, state the floors.

    \f
    It takes an ELF, Mach-O, PE or WebAssembly file, a static library, or a folder, tar, zip or deb file of
    them. With no floor stated, a check gives what the file needs, and is `unverified`.

    JSON: `file` and `checks`.
    """

    for kind in ("platform", "arch"):
        promise[kind] = promise[kind] and canonical(kind, promise[kind])
    promise["skip"] = tuple(canonical("check", name) for name in promise["skip"])
    required = tuple("all" if name.lower() == "all" else canonical("check", name) for name in required)
    checks = audit(file, {name: value for name, value in promise.items() if value})
    report_checks({"file": str(file)}, checks, required, as_json=as_json)
