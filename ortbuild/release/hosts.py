"""Host definitions: an application's version scheme, and the API version that its releases ask for."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ortbuild.release.model import COMMIT, NAME, HostApi, HostApp
from ortbuild.release.versions import parse_range
from ortbuild.util.errors import InputError, nearest
from ortbuild.util.files import read_text, shipped

DEFINITION_LIMIT = 1_000_000


def plain_name(text: str, what: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(NAME, name):
        raise InputError(
            "bad-name",
            f"{text!r} cannot be the name of a {what}.",
            "Use up to 100 letters, digits, dots, dashes and underscores.",
        )
    return name


def find_host(name_or_file: str) -> tuple[str, HostApp | None]:
    """The host's name, and its definition if that is the file named or a shipped one."""
    if name_or_file.lower().endswith(".toml"):
        return _load(Path(name_or_file))
    name = plain_name(name_or_file, "host")
    path = shipped("manifests") / f"{name}.toml"
    return _load(path) if path.is_file() else (name, None)


def host_api(versions: str, api: int | None, commit: str | None) -> HostApi | None:
    """What `--api` and `--commit` say of a host."""
    if commit is not None and (api is None or not re.fullmatch(COMMIT, commit.lower())):
        raise InputError("usage", "--commit takes 40 hex digits, and goes with --api.", "Give both.")
    if api is None:
        return None
    if api < 1:
        raise InputError("usage", f"There is no API version {api}.", "Give the host's ORT_API_VERSION.")
    row = HostApi(versions=versions, api_version=api)
    return row.model_copy(update={"commit": commit.lower()}) if commit else row


def with_scheme(name: str, known: HostApp, defined: HostApp) -> HostApp:
    """Bounds of numbers alone mean the same in every scheme. Others do not."""
    if defined.scheme == "numeric":
        return known
    if known.scheme not in ("numeric", defined.scheme):
        raise InputError(
            "scheme-changed",
            f"The scheme of {name} is {known.scheme} in the manifest, and {defined.scheme} as defined.",
            "Restore the scheme in the definition, or give the host a new name.",
        )
    return known.model_copy(update={"scheme": defined.scheme})


def with_rows(host: HostApp, rows: Iterable[HostApi], *, may_lower: bool) -> HostApp:
    """Each row takes the place of an earlier one for the same range."""
    merged = {row.versions: row for row in host.api}
    for row in rows:
        old = merged.get(row.versions)
        if old and old.api_version > row.api_version and not may_lower:
            continue
        if old is None or old.api_version != row.api_version or row.commit not in (None, old.commit):
            merged[row.versions] = row
    return host.model_copy(update={"api": list(merged.values())})


def _load(path: Path) -> tuple[str, HostApp]:
    try:
        table = tomllib.loads(read_text(path, limit=DEFINITION_LIMIT, what="host definition"))
    except (ValueError, RecursionError) as error:
        raise _wrong(path, f"it is not TOML: {error}") from error
    _check_keys(path, table, ("format", "name", *HostApp.model_fields))
    if not table:
        raise _wrong(path, "it is empty")
    if (version := str(table.pop("format", 1))) != "1":
        raise _wrong(path, f"its format is {version}, not 1", "Upgrade ortbuild, or correct the format.")
    name = plain_name(str(table.pop("name", path.stem)), "host")
    scheme = table["scheme"] = str(table.get("scheme", "numeric")).lower()
    try:
        HostApp(scheme=scheme)  # type: ignore[arg-type]
        for row in table["api"] if isinstance(table.get("api"), list) else ():
            if isinstance(row, dict):
                _check_keys(path, row, HostApi.model_fields)
                if isinstance(row.get("versions"), str):
                    row["versions"] = _normal_range(path, row["versions"], table["scheme"])
        host = HostApp.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _wrong(path, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    if len({row.versions for row in host.api}) < len(host.api):
        raise _wrong(path, "two [[api]] rows have the same versions")
    return name, host


def _normal_range(path: Path, text: str, scheme: Any) -> str:
    try:
        return parse_range(text, scheme).text
    except InputError as error:
        raise _wrong(path, f"api.versions: {str(error).rstrip('.')}", error.problems[0].next) from error


def _check_keys(path: Path, table: dict[str, Any], known: Iterable[str]) -> None:
    for key in table:
        if key not in known:
            match = nearest(key, known)
            advice = f"Did you mean {match!r}?" if match else f"The keys are {', '.join(known)}."
            raise _wrong(path, f"there is no key {key!r}", advice)


def _wrong(path: Path, why: str, advice: str = "Correct it; docs/manifests.md has an example.") -> InputError:
    return InputError("bad-host", f"The host definition {path} is wrong: {why}.", advice)
