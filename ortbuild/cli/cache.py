"""`ortbuild cache`."""

import math
import time
from datetime import UTC, datetime

import click

from ortbuild.cli.options import json_option, print_json
from ortbuild.cli.tables import printable, text_table
from ortbuild.util import pruning
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.pruning import AREAS, CacheEntry, PrunePolicy
from ortbuild.util.units import format_size, parse_age, parse_size

_DEFAULT_AGE = "30d"
_ENTRIES_SHOWN = 5


@click.group("cache", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Show what the cache holds, or prune it.

    \f
    Anything in it is fetched or made again if it is gone.

    JSON: `root`, `bytes`, and in `areas` every entry, with `bytes`, `last_used` and `in_use`.
    """
    if context.invoked_subcommand:
        return
    cache = Cache.default()
    entries = sorted(pruning.list_entries(cache), key=lambda entry: -entry.bytes)
    busy = {entry for entry in entries if pruning.is_in_use(cache, entry)}
    areas = {area: [entry for entry in entries if entry.area == area] for area in AREAS}
    if as_json:
        listed = [
            {
                "name": area,
                "bytes": _total(area_entries),
                "entries": [_described(entry) | {"in_use": entry in busy} for entry in area_entries],
            }
            for area, area_entries in areas.items()
        ]
        print_json({"root": cache.root, "bytes": _total(entries), "areas": listed})
        return
    rows = [["Area", "Size", "Entries", "Last used"]]
    for area, area_entries in areas.items():
        rows.append([area, format_size(_total(area_entries)), str(len(area_entries)), ""])
        for entry in area_entries[:_ENTRIES_SHOWN]:
            used = "in use" if entry in busy else f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}"
            rows.append([f"  {entry.name}", format_size(entry.bytes), "", used])
        if rest := area_entries[_ENTRIES_SHOWN:]:
            rows.append([f"  {len(rest)} more", format_size(_total(rest)), "", ""])
    click.echo(f"{cache.root}: {format_size(_total(entries))}\n\n{text_table(rows)}")


@command.command("prune")
@click.option("--older-than", metavar="AGE", help="Remove what has been unused for this long, such as 7d.")
@click.option("--max-size", metavar="SIZE", help="Remove the least recently used, down to this, such as 5GB.")
@click.option("--all", "everything", is_flag=True, help="Remove everything.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
@click.pass_context
def prune(
    context: click.Context,
    older_than: str | None,
    max_size: str | None,
    everything: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove leftovers and unused entries.

    By default, those unused for 30 days. Whatever another run is using stays.

    \f
    It removes only ortbuild's own entries, and follows no link. No toolchain goes while a build runs, so the
    cache may stay above `--max-size`. An age is in `s`, `min`, `h`, `d` or `w`.

    JSON: `removed`, `in_use`, `freed`, `dry_run`, and the `bytes` that are left.
    """
    limited = older_than is not None or max_size is not None
    if everything and limited:
        raise InputError("usage", "--all contradicts --older-than and --max-size.", "Give one or the other.")
    age = older_than if limited else _DEFAULT_AGE
    policy = PrunePolicy(
        unused_since=math.inf if everything else None if age is None else time.time() - parse_age(age),
        max_bytes=None if max_size is None else parse_size(max_size),
    )
    pruned = pruning.prune(Cache.default(), policy, dry_run=dry_run)
    freed = sum(entry.bytes for entry in pruned.removed)
    if as_json or (context.parent and context.parent.params["as_json"]):
        print_json(
            {
                "dry_run": dry_run,
                "freed": freed,
                "bytes": pruned.bytes_left,
                "removed": [_described(entry) for entry in pruned.removed],
                "in_use": [_described(entry) for entry in pruned.in_use],
            }
        )
        return
    for verb, entries in (
        ("Would remove" if dry_run else "Removed", pruned.removed),
        ("In use:", pruned.in_use),
    ):
        for entry in entries:
            click.echo(f"{verb} {entry.area}/{printable(entry.name)} ({format_size(entry.bytes)})")
    outcome = "Would free" if dry_run else "Freed"
    click.echo(f"{outcome} {format_size(freed)}, leaving {format_size(pruned.bytes_left)}.")
    if not (limited or everything) and pruned.bytes_left:
        click.echo("To free more, give --older-than, --max-size or --all.")


def _total(entries: list[CacheEntry]) -> int:
    return sum(entry.bytes for entry in entries)


def _described(entry: CacheEntry) -> dict[str, object]:
    used = f"{datetime.fromtimestamp(entry.last_used, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {"area": entry.area, "name": entry.name, "bytes": entry.bytes, "last_used": used}
