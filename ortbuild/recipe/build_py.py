"""From a call of upstream's build.py to a recipe's tables, with an account of every piece of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tomlkit

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.build_py_flags import FlagRow, LineContext, flags
from ortbuild.recipe.build_py_line import Line, Piece, read_line
from ortbuild.recipe.build_py_settings import (
    Settings,
    Value,
    can_defer,
    described,
    settings_of,
    shared_flags,
    tables_of,
)
from ortbuild.recipe.load import Recipe, recipe_from_text
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.rows import read_tables
from ortbuild.util.errors import InputError

Status = Literal["translated", "default", "not-honoured"]

_CROSS = ("wasm", "android", "ios")
_NATIVE = ("linux", "macos", "windows")


@dataclass(frozen=True)
class FlagOutcome:
    flag: str
    """A piece of the line, `no --flag` for what build.py does unasked, or `the target`."""
    status: Status
    detail: str
    next: str | None = None


@dataclass(frozen=True)
class Conversion:
    variant: str
    tables: dict[str, Any]
    entries: tuple[FlagOutcome, ...]


@dataclass(eq=False)
class _Step:
    text: str
    row: FlagRow
    settings: Settings = field(default_factory=dict)

    def refuse(self, cause: str, next: str) -> None:
        self.row, self.settings = FlagRow(cannot=cause, next=next), {}


def convert(text: str, parent: Recipe, path: Path, host: BuildHost) -> Conversion:
    """The tables are for a recipe at `path` that extends `parent`, and their variant is sure to plan."""
    line = read_line(text)
    platform = _platform(line, host)
    context = LineContext(platform, {piece.name for piece in line.pieces}, parent.version.startswith("1.21."))

    def plan(settings: Settings) -> Plan:
        document = {"extends": parent.name, **tables_of(platform, settings, {})}
        recipe = recipe_from_text(tomlkit.dumps(document), path)
        return resolve_recipe(recipe, Selection(variant=platform), host)

    listed = [_step(piece, line, context) for piece in line.pieces]
    _keep_first_config(line, listed)
    steps = [step for _, step in sorted(zip(line.pieces, listed, strict=True), key=_precedence)]
    unsaid = list(_unsaid(_merged(steps), context))
    steps += unsaid
    plain = plan({})
    # build.py makes one slice, where ortbuild would make all.
    start: Settings = {"arch": "aarch64" if plain.slices else plain.arch}
    _refuse_c_flags(steps)
    _refuse_impossible(steps, lambda settings: plan(start | settings), path)

    wanted = start | _merged(steps)
    usual = plan(
        {key: value for key, value in wanted.items() if not key.startswith(("cmake.", "emscripten."))}
    )
    written = {
        key: value for key, value in wanted.items() if not _is_usual(key, value, usual, plain.features)
    }
    entries = [_entry(step, wanted, written, platform, path) for step in (*listed, *unsaid)]
    target = f"platform = {platform}, arch = {wanted['arch']}"
    if platform in _NATIVE or (platform != "wasm" and "arch" not in _merged(steps)):
        target += ". Change that if the line ran for another."
    entries.insert(0, FlagOutcome("the target", "translated", target))
    return Conversion(platform, tables_of(platform, written, usual.cmake), tuple(entries))


def _platform(line: Line, host: BuildHost) -> str:
    """Most lines leave it to the machine. Take the likeliest of those that have the line's providers."""
    pieces = (piece for piece in line.pieces if piece.name in flags().rows and not piece.is_replaced)
    rows = [flags().rows[piece.name].case(piece.value, LineContext()) for piece in pieces]
    named = {row.platform for row in rows}
    if len(cross := [name for name in _CROSS if name in named]) > 1:
        raise InputError("usage", f"The line is for {' and '.join(cross)} at once.", "Keep one of them.")
    if cross or line.is_for_windows_shell:
        return cross[0] if cross else "windows"
    eps = [read_tables()["eps"][key[4:]] for row in rows for key in row.sets if key.startswith("eps.")]

    def likelihood(name: str) -> tuple[int, bool, bool]:
        is_here = name == host.platform and (name, line.script) != ("windows", "sh")
        return sum(name in ep.get("platforms", [name]) for ep in eps), name in named, is_here

    return max(_NATIVE, key=likelihood)


def _precedence(pair: tuple[Piece, _Step]) -> tuple[bool, bool]:
    """As in build.py, a definition or setting wins over a flag, and a flag over the environment."""
    name = pair[0].name
    return name.startswith("-"), name.startswith("-D") or name in flags().repeatable


def _step(piece: Piece, line: Line, context: LineContext) -> _Step:
    row = _row(piece, context)
    try:
        return _Step(piece.text, row, settings_of(row, piece.value, windows=line.is_for_windows_shell))
    except ValueError:
        return _Step(
            piece.text, FlagRow(cannot="These flags have a quote that is not closed.", next="Close it.")
        )


def _row(piece: Piece, context: LineContext) -> FlagRow:
    if piece.fault:
        return FlagRow(cannot=piece.fault[0], next=piece.fault[1])
    if piece.is_replaced:
        return FlagRow(default=f"A later {piece.name} replaces it, as in build.py.")
    general = flags().rows.get(piece.name) or FlagRow({f"cmake.{piece.name[2:]}": "{value}"})
    row = general.case(piece.value, context)
    if row.only and context.platform not in row.only:
        return FlagRow(default=f"It has no effect on a build for {context.platform}.")
    variables = piece.variables + (("~",) if piece.value[:1] == "~" and "ops_configs" in row.sets else ())
    if variables:
        names = ", ".join(dict.fromkeys(variables))
        reads_value = any({"value", "on"} & case.when.keys() for case in general.cases)
        if can_defer(row, variables):
            return replace(row, note=f"{row.note} Export {names} for the build, which expands it.".strip())
        if row.default and not reads_value:
            return replace(row, default=f"{row.default} Whatever {names} holds is left out.")
        if reads_value or not row.cannot or piece.name == "--cmake_extra_defines":
            return FlagRow(
                cannot=f"Only your shell knows the value of {names}.",
                next="Write it out, in the line or in the recipe.",
            )
    if context.first_release and piece.name in flags().later and any(key[:6] == "cmake." for key in row.sets):
        return FlagRow(
            cannot="ONNX Runtime 1.21 has no such option.", next="Start from a newer one, with --recipe."
        )
    return row


def _keep_first_config(line: Line, steps: Sequence[_Step]) -> None:
    pairs = zip(line.pieces, steps, strict=True)
    for piece, step in [pair for pair in pairs if pair[0].name == "--config" and pair[1].settings][1:]:
        step.refuse("A build has one configuration.", f"Build again with `--config {piece.value}`.")


def _unsaid(said: Settings, context: LineContext) -> Iterator[_Step]:
    for text, row in flags().unsaid.items():
        if row.holds("", context) and not row.sets.keys() & said.keys():
            yield _Step(text, row, dict(row.sets))


def _merged(steps: Iterable[_Step]) -> Settings:
    return {key: value for step in steps for key, value in step.settings.items()}


def _refuse_c_flags(steps: Sequence[_Step]) -> None:
    if shared_flags(_merged(steps)) is None:
        for step in steps:
            if "flags.compile" in step.settings:
                step.refuse(
                    "ortbuild has no flags for C alone, and the line does not give these to C++.",
                    "Put those that suit both languages under `flags.compile`.",
                )


def _refuse_impossible(steps: Sequence[_Step], plan: Callable[[Settings], Plan], path: Path) -> None:
    """Of pieces that exclude each other, a provider stays first, then static linking."""

    def refusal(chosen: Sequence[_Step]) -> InputError | None:
        try:
            plan(_merged(step for step in steps if step in chosen))
        except InputError as error:
            return error
        return None

    def rank(step: _Step) -> list[bool]:
        kinds = ("features.simulator", "arch", "eps.", "features.static", "features.")
        return [not any(key.startswith(kind) for key in step.settings) for kind in kinds]

    if not refusal(steps):
        return
    kept: list[_Step] = []
    for step in sorted((step for step in steps if step.settings), key=rank):
        if error := refusal([*kept, step]):
            problem = error.problems[0]
            step.refuse(problem.message.removeprefix(f"{path}: "), step.row.next or problem.next)
        else:
            kept.append(step)


def _is_usual(key: str, value: Value, usual: Plan, usual_features: Sequence[str]) -> bool:
    kind, _, name = key.partition(".")
    if kind == "cmake":
        return usual.cmake.get(name) == (("OFF", "ON")[value] if isinstance(value, bool) else value)
    return value is False and name not in (usual_features if kind == "features" else ())


def _entry(step: _Step, wanted: Settings, written: Settings, platform: str, path: Path) -> FlagOutcome:
    row = step.row
    if row.cannot:
        return FlagOutcome(step.text, "not-honoured", row.cannot, row.next)
    if row.default:
        return FlagOutcome(step.text, "default", row.default)
    standing = {key: value for key, value in step.settings.items() if wanted[key] == value}
    if step.settings and not standing:
        return FlagOutcome(step.text, "default", "Another piece of the line overrides it, as in build.py.")
    is_target = row.platform == platform and not row.only
    parts = [*[f"platform = {platform}"] * is_target, *described(standing)]
    if not parts:
        return FlagOutcome(step.text, "default", f"It has no effect on a build for {platform}.")
    if not is_target and not standing.keys() & written.keys():
        return FlagOutcome(step.text, "default", f"This build has {', '.join(parts)} as it is.")
    note = row.note
    if isinstance(configs := standing.get("ops_configs"), list) and not (path.parent / configs[0]).is_file():
        note = "That file is not there yet: its path starts from the recipe's folder."
    return FlagOutcome(step.text, "translated", ", ".join(parts) + (f". {note}" if note else ""))
