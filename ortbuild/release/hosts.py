"""Host definitions: an application's version scheme, and the API version that its releases require."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ortbuild.release.model import COMMIT, NAME, HostApi, HostApp
from ortbuild.release.versions import Scheme, parse_range
from ortbuild.util.errors import InputError, nearest
from ortbuild.util.files import read_text, shipped

DEFINITION_LIMIT = 1_000_000


def normalize_name(text: str, what: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(NAME, name):
        advice = "Use up to 100 letters, digits, dots, dashes and underscores."
        raise InputError("bad-name", f"{text!r} cannot be the name of a {what}.", advice)
    return name


def find_host(name_or_file: str) -> tuple[str, HostApp | None]:
    """The host's name, and its definition if a file was given or ortbuild ships one of that name."""
    if name_or_file.lower().endswith(".toml"):
        return _load(Path(name_or_file))
    name = normalize_name(name_or_file, "host")
    path = shipped("manifests") / f"{name}.toml"
    return _load(path) if path.is_file() else (name, None)


def host_api(versions: str, api: int | None, commit: str | None) -> HostApi | None:
    """Validate `--api` and `--commit`, and make an API row of them."""
    if commit is not None and (api is None or not re.fullmatch(COMMIT, commit.lower())):
        raise InputError("usage", "--commit takes 40 hex digits, and goes with --api.", "Give both.")
    if api is None:
        return None
    if api < 1:
        raise InputError("usage", f"There is no API version {api}.", "Give the host's ORT_API_VERSION.")
    row = HostApi(versions=versions, api_version=api)
    return row.model_copy(update={"commit": commit.lower()}) if commit else row


def with_scheme(name: str, current: HostApp, defined: HostApp) -> HostApp:
    """Adopt the defined scheme. Only `numeric` can be left, as its bounds mean the same in every scheme."""
    if defined.scheme == "numeric":
        return current
    if current.scheme not in ("numeric", defined.scheme):
        message = (
            f"The scheme of {name} is {current.scheme} in the manifest, and {defined.scheme} as defined."
        )
        advice = "Restore the scheme in the definition, or give the host a new name."
        raise InputError("scheme-changed", message, advice)
    return current.model_copy(update={"scheme": defined.scheme})


def with_api_rows(host: HostApp, rows: Iterable[HostApi], *, may_lower: bool) -> HostApp:
    """Merge API rows into a host. Each replaces an earlier row for the same range."""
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
        raise _invalid(path, f"it is not TOML: {error}") from error
    _check_keys(path, table, ("format", "name", *HostApp.model_fields))
    if not table:
        raise _invalid(path, "it is empty")
    if (version := str(table.pop("format", 1))) != "1":
        raise _invalid(path, f"its format is {version}, not 1", "Upgrade ortbuild, or correct the format.")
    name = normalize_name(str(table.pop("name", path.stem)), "host")
    scheme = table["scheme"] = str(table.get("scheme", "numeric")).lower()
    try:
        HostApp(scheme=scheme)  # type: ignore[arg-type]
        for row in table["api"] if isinstance(table.get("api"), list) else ():
            if isinstance(row, dict):
                _check_keys(path, row, HostApi.model_fields)
                if isinstance(row.get("versions"), str):
                    row["versions"] = _normalize_range(path, row["versions"], table["scheme"])
        host = HostApp.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise _invalid(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    if len({row.versions for row in host.api}) < len(host.api):
        raise _invalid(path, "two [[api]] rows have the same versions")
    return name, host


def _normalize_range(path: Path, text: str, scheme: Scheme) -> str:
    try:
        return parse_range(text, scheme).text
    except InputError as error:
        raise _invalid(path, f"api.versions: {str(error).rstrip('.')}", error.problems[0].next) from error


def _check_keys(path: Path, table: dict[str, Any], allowed: Iterable[str]) -> None:
    for key in table:
        if key not in allowed:
            match = nearest(key, allowed)
            advice = f"Did you mean {match!r}?" if match else f"The keys are {', '.join(allowed)}."
            raise _invalid(path, f"there is no key {key!r}", advice)


def _invalid(path: Path, reason: str, advice: str = "Fix it; docs/shipping.md has an example.") -> InputError:
    return InputError("bad-host", f"The host definition {path} is invalid: {reason}.", advice)
