"""From what a host says of itself, and what this machine shows, to a Query."""

from __future__ import annotations

import platform as this_machine
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from ortbuild.recipe import cuda
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.names import canonical, provider_on
from ortbuild.recipe.rows import read_tables
from ortbuild.release.hosts import find_host, host_api
from ortbuild.release.model import ASKED_FEATURES, DOTTED
from ortbuild.release.resolve import Query
from ortbuild.release.versions import parse_version
from ortbuild.util import process
from ortbuild.util.errors import InputError

_NONE = "0"


class QueryOptions(TypedDict, total=False):
    """As the flags of `ortbuild manifest resolve`."""

    platform: str | None
    arch: str | None
    eps: Sequence[str]
    features: Sequence[str]
    api: int | None
    commit: str | None
    glibc: str | None
    os: str | None
    driver: str | None
    cuda_arch: str | int | None
    libraries: Sequence[str]
    companions: Mapping[str, str]


def make_query(host: str, version: str, **facts: Unpack[QueryOptions]) -> Query:
    """With no platform or architecture, what is not given is read from this machine."""
    if unknown := facts.keys() - QueryOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name, example in (("glibc", "2.28"), ("os", "13.3"), ("driver", "580.65")):
        if (text := facts.get(name)) is not None and not re.fullmatch(DOTTED, str(text)):
            raise InputError("usage", f"{text!r} is not a version for --{name}.", f"Write it like {example}.")
    here, card = BuildHost.current(), facts.get("cuda_arch")
    platform = canonical("platform", facts.get("platform") or here.platform)
    arches = read_tables()["platforms"][platform]["arches"]
    query = Query(
        host=find_host(host)[0],
        version=version,
        platform=platform,
        arch=canonical("arch", facts.get("arch") or (arches[0] if len(arches) == 1 else here.arch)),
        eps=tuple(provider_on(platform, ep) for ep in facts.get("eps", ())),
        features=tuple(
            name.lower() if name.lower() in ASKED_FEATURES else canonical("feature", name)
            for name in facts.get("features", ())
        ),
        api=host_api("*", facts.get("api"), facts.get("commit")),
        glibc=facts.get("glibc"),
        os=facts.get("os"),
        driver=facts.get("driver"),
        cuda_arch=cuda.number(cuda.parse_arch(str(card))) if card else None,
        libraries=tuple(facts.get("libraries", ())) or None,
        companions={name.lower(): version for name, version in facts.get("companions", {}).items()},
    )
    for each in query.companions.values():
        parse_version(each, "semver")
    return query if facts.get("platform") or facts.get("arch") else _on_this_machine(query)


def _on_this_machine(query: Query) -> Query:
    if query.platform == "linux":
        library, number = this_machine.libc_ver()
        query = replace(query, glibc=query.glibc or (number if library == "glibc" else _NONE))
    else:
        version = this_machine.mac_ver()[0] if query.platform == "macos" else this_machine.version()
        query = replace(query, os=query.os or (version if re.fullmatch(DOTTED, version) else None))
    rows = read_tables()["eps"]
    if query.driver or not any("cuda" in (ep, *rows[ep].get("implies", ())) for ep in query.eps):
        return query
    driver, card = _nvidia()
    return replace(query, driver=driver, cuda_arch=query.cuda_arch or card)


def _nvidia() -> tuple[str | None, int | None]:
    """The driver, and the first card. Either is None if it cannot be told."""
    if not (program := shutil.which("nvidia-smi")):
        return _NONE, None
    said = process.run(
        [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"], timeout=30
    )
    found = re.match(r"([\d.]+), (\d+)\.(\d)", said.output)
    return (found[1], int(found[2] + found[3])) if found else (None, None)
