"""What the pieces of a build.py line set, by keys such as `eps.cuda`, and the recipe's tables for that."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from ortbuild.recipe.build_py_flags import FlagRow
from ortbuild.recipe.names import spellings
from ortbuild.recipe.plan import is_on
from ortbuild.recipe.rows import read_tables

Value = str | bool | list[str]
Settings = dict[str, Value]

EMSCRIPTEN_SETTINGS = "onnxruntime_EMSCRIPTEN_SETTINGS"
# A recipe's toolchain may name these, and the build expands them.
_PLAIN_VARIABLE = re.compile(r"\$env:(\w+)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|%([A-Za-z_]\w*)%")
_BOOLEANS = {"on": True, "true": True, "off": False, "false": False}


def settings_of(row: FlagRow, value: str, *, windows: bool) -> Settings:
    """Raises ValueError for compiler flags with an open quote."""
    return dict(
        _setting(key, each.replace("{value}", value) if isinstance(each, str) else each, windows)
        for key, each in row.sets.items()
    )


def can_defer(row: FlagRow, variables: tuple[str, ...]) -> bool:
    """Whether the recipe can hold these variables as they are."""
    is_tool = bool(row.sets) and all(key.startswith(("sdks.", "compiler")) for key in row.sets)
    return is_tool and all(map(_PLAIN_VARIABLE.fullmatch, variables))


def _setting(key: str, value: str | bool, windows: bool) -> tuple[str, Value]:
    kind, _, name = key.partition(".")
    if kind == "cmake":
        return _option(name, _BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value)
    if isinstance(value, bool):
        return key, value
    match kind:
        case "arch":
            return key, spellings("arch").get(value.lower().replace("_", "-"), value)
        case "sdks" | "compiler":
            path = re.sub(r"^s?ccache\s+", "", value).replace("\\", "/")
            return key, _PLAIN_VARIABLE.sub(lambda found: f"${{{found[found.lastindex or 0]}}}", path)
        case "flags":
            return key, shlex.split(value.replace("\\", "\\\\") if windows else value)
        case "ops_configs":
            return key, [value.replace("\\", "/")]
        case "cuda_arches":
            # To CMake, a bare number means machine code and PTX.
            arches = re.split(r"[;\s]+", value.strip("; "))
            return key, [
                re.sub(r"^(\d+)(-virtual)?$", r"\1+ptx", arch).removesuffix("-real") for arch in arches
            ]
    return f"{kind}.{value.partition('=')[0]}", value


def _option(name: str, value: str | bool) -> tuple[str, Value]:
    """A provider or feature is chosen by name, and not by its switch."""
    for kind in ("eps", "features"):
        for row_name, row in read_tables()[kind].items():
            switch, meaning = next(iter(row.get("cmake", {}).items()), ("", None))
            if switch == name and isinstance(meaning, bool):
                return f"{kind}.{row_name}", is_on(str(value)) == meaning
    return f"cmake.{name}", value


def shared_flags(settings: Settings) -> tuple[list[str], list[str]] | None:
    """The flags for both languages, and the rest of those for C++. None if C has some of its own."""
    c, cxx = (
        value if isinstance(value := settings.get(f"flags.{key}"), list) else [] for key in ("compile", "cxx")
    )
    for start in range(len(cxx) + 1):
        if cxx[start : start + len(c)] == c:
            return c, cxx[:start] + cxx[start + len(c) :]
    return (c, []) if sorted(c) == sorted(cxx) else None


def tables_of(platform: str, settings: Settings, cmake_defaults: Mapping[str, str]) -> dict[str, Any]:
    """The variant is named for its platform."""

    def group(kind: str) -> dict[str, Value]:
        return {key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{kind}.")}

    def filled(**table: Any) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value}

    cmake = group("cmake")
    if own := group("emscripten"):
        usual = filter(None, cmake_defaults.get(EMSCRIPTEN_SETTINGS, "").split(";"))
        rest = [each for each in usual if each.partition("=")[0] not in own]
        cmake.setdefault(EMSCRIPTEN_SETTINGS, ";".join([*map(str, own.values()), *rest]))
    variant = filled(
        platform=platform,
        arch=settings.get("arch"),
        eps=[name for name, is_in in group("eps").items() if is_in],
        features=[name for name, is_in in group("features").items() if is_in],
        no_features=[name for name, is_in in group("features").items() if not is_in],
        ops_configs=settings.get("ops_configs"),
        cuda_arches=settings.get("cuda_arches"),
    )
    both, cxx = shared_flags(settings) or ([], settings.get("flags.cxx"))
    toolchain = filled(compiler=settings.get("compiler"), sdks=group("sdks"))
    return filled(
        cmake=cmake,
        flags=filled(compile=both, cxx=cxx, link=settings.get("flags.link")),
        toolchains=toolchain and [{"when": {"platforms": [platform]}, **toolchain}],
        variants={platform: variant},
    )


def described(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        kind, _, name = key.partition(".")
        text = " ".join(value) if isinstance(value, list) else str(value)
        if kind in ("eps", "features"):
            yield f"{'the' if value else 'no'} {'provider' if kind == 'eps' else 'feature'} {name}"
        elif kind == "emscripten":
            yield f"{value} in cmake.{EMSCRIPTEN_SETTINGS}"
        else:
            yield f"{key} = {text.lower() if isinstance(value, bool) else text}"
