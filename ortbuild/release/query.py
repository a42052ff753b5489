"""Make a Query from a host's options and what can be detected on this machine."""

import platform as system
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from ortbuild.recipe import cuda, this_machine
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.devices import detect_devices, parse_devices
from ortbuild.recipe.names import canonical, providers_on
from ortbuild.recipe.processor import family_of
from ortbuild.recipe.rows import read_tables
from ortbuild.release.hosts import find_host, host_api
from ortbuild.release.model import DOTTED, OPT_IN_FEATURES
from ortbuild.release.resolve import NOT_INSTALLED, Query
from ortbuild.release.versions import parse_version
from ortbuild.util import process
from ortbuild.util.errors import InputError, Problem

_NO_GLIBC = ("none", "musl")


class QueryOptions(TypedDict, total=False):
    """The flags of `ortbuild manifest resolve`."""

    platform: str | None
    arch: str | None
    eps: Sequence[str]
    features: Sequence[str]
    model_set: str | None
    api: int | None
    commit: str | None
    glibc: str | None
    os: str | None
    cpu: str | None
    driver: str | None
    cuda_arch: str | int | None
    libraries: Sequence[str]
    devices: Sequence[str]
    companions: Mapping[str, str]


def make_query(host: str, version: str, detect: bool = False, /, **options: Unpack[QueryOptions]) -> Query:
    """Missing values are detected on this machine if neither platform nor architecture is given.

    With `detect`, as for an install, they are unless the platform or architecture is another.
    """
    if unknown := options.keys() - QueryOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if str(options.get("glibc") or "").lower() in _NO_GLIBC:
        options["glibc"] = NOT_INSTALLED
    for name, example in (("glibc", "2.28"), ("os", "13.3"), ("driver", "580.65")):
        if (text := options.get(name)) is not None and not re.fullmatch(DOTTED, str(text)):
            raise InputError("usage", f"{text!r} is not a version for --{name}.", f"Write it like {example}.")
    build_host, cuda_arch = BuildHost.current(), options.get("cuda_arch")
    platform = canonical("platform", options.get("platform") or build_host.platform)
    arches = read_tables()["platforms"][platform]["arches"]
    model_set = (options.get("model_set") or "").strip().lower() or None
    unknown_names: dict[str, Problem] = {}
    query = Query(
        host=find_host(host)[0],
        version=version,
        platform=platform,
        arch=canonical("arch", options.get("arch") or (arches[0] if len(arches) == 1 else build_host.arch)),
        eps=tuple(name for ep in options.get("eps", ()) for name in _providers(platform, ep, unknown_names)),
        features=_with_implied(
            [*options.get("features", ()), *(["reduced"] if model_set else [])], unknown_names
        ),
        model_set=model_set,
        unknown_names=unknown_names,
        api=host_api("*", options.get("api"), options.get("commit")),
        glibc=options.get("glibc"),
        os=options.get("os"),
        driver=options.get("driver"),
        cuda_arch=cuda.number(cuda.parse_arch(str(cuda_arch))) if cuda_arch else None,
        libraries=tuple(options.get("libraries", ())) or None,
        devices=parse_devices(named) if (named := options.get("devices")) else None,
        companions={name.lower(): version for name, version in options.get("companions", {}).items()},
    )
    if typed := options.get("cpu"):
        query = replace(query, cpu=_parse_processor(typed, query.arch))
    for each in query.companions.values():
        parse_version(each, "semver")
    is_elsewhere = (
        (platform, query.arch) != (build_host.platform, build_host.arch)
        if detect
        else options.get("platform") or options.get("arch")
    )
    return query if is_elsewhere else _with_detected(query)


def _parse_processor(typed: str, arch: str) -> frozenset[str]:
    if not (family := family_of(arch)):
        raise InputError("usage", f"--cpu does not apply to {arch}.", "Leave it out, or name another --arch.")
    return family.parse(typed)


def _with_detected(query: Query) -> Query:
    if query.cpu is None:
        query = replace(query, cpu=this_machine.processor(query.arch))
    if query.devices is None:
        query = replace(query, devices=detect_devices())
    if query.platform == "linux":
        query = replace(query, glibc=query.glibc or BuildHost.current().glibc or NOT_INSTALLED)
    else:
        version = system.mac_ver()[0] if query.platform == "macos" else system.version()
        query = replace(query, os=query.os or (version if re.fullmatch(DOTTED, version) else None))
    rows = read_tables()["eps"]
    if query.driver or not any("cuda" in (ep, *rows.get(ep, {}).get("implies", ())) for ep in query.eps):
        return query
    driver, cuda_arch = _detect_nvidia()
    return replace(query, driver=driver, cuda_arch=query.cuda_arch or cuda_arch)


def _detect_nvidia() -> tuple[str | None, int | None]:
    """The driver's version and the first GPU's compute capability. Each is None if it is unknown."""
    if not (program := shutil.which("nvidia-smi")):
        return NOT_INSTALLED, None
    result = process.run(
        [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"], timeout=30
    )
    match = re.match(r"([\d.]+), (\d+)\.(\d)", result.output)
    return (match[1], int(match[2] + match[3])) if match else (None, None)


def _providers(platform: str, typed: str, unknown_names: dict[str, Problem]) -> tuple[str, ...]:
    name = _named("ep", typed, unknown_names)
    return (name,) if name in unknown_names else providers_on(platform, name)


def _with_implied(features: Iterable[str], unknown_names: dict[str, Problem]) -> tuple[str, ...]:
    """A host that asks for `firefox` has asked for `no-exceptions`."""
    rows, names = read_tables()["features"], []
    for typed in features:
        name = typed.lower() if typed.lower() in OPT_IN_FEATURES else _named("feature", typed, unknown_names)
        names += [name, *_with_implied(rows.get(name, {}).get("implies", ()), unknown_names)]
    return tuple(dict.fromkeys(names))


def _named(kind: str, typed: str, unknown_names: dict[str, Problem]) -> str:
    try:
        return canonical(kind, typed)
    except InputError as error:
        unknown_names[name := typed.strip().lower()] = error.problems[0]
        return name
