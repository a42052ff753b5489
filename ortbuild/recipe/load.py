"""Find a recipe, and lay it over those that it extends."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ortbuild.recipe.budget import Budget, parse_budget
from ortbuild.recipe.model import (
    BudgetEntry,
    Case,
    Ci,
    CustomOpsEntry,
    Debian,
    Lock,
    Override,
    PatchEntry,
    RecipeFile,
    SigningEntry,
    SourceSet,
    ToolchainEntry,
    Variant,
    When,
)
from ortbuild.recipe.names import advice
from ortbuild.recipe.parse import parse_toml, read_recipe_text, recipe_problem, validate
from ortbuild.recipe.patch_folders import folder_patches
from ortbuild.recipe.plan import RUNTIME, AuditPolicy, GitCommit, Signing
from ortbuild.recipe.project import project_recipe
from ortbuild.recipe.tables import platform_row, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import shipped

DEFAULT_RECIPE = "onnxruntime-1.21"
DEPTH_LIMIT = 8

_T = TypeVar("_T")
_Layers = Sequence[tuple[Path, RecipeFile]]
"""Recipe files, each before the one that extends it."""


@dataclass(frozen=True)
class Recipe:
    name: str
    path: Path
    is_shipped: bool
    description: str
    version: str
    api_version: int
    snapshot: bool
    git: GitCommit
    lock: Lock | None
    """None unless it is the lock of this very commit."""
    debian: Debian | None
    """Possibly that of another commit, whose dependencies can still serve a local checkout."""
    source: SourceSet | None
    features: Mapping[str, bool]
    """Those that are added, and as False those that are taken away."""
    dependencies: Mapping[str, Override]
    cases: tuple[Case, ...]
    patches: tuple[PatchEntry, ...]
    """The whole series, with absolute paths."""
    custom_ops: Mapping[str, CustomOpsEntry]
    toolchains: tuple[ToolchainEntry, ...]
    signing: tuple[SigningEntry, ...]
    audit: AuditPolicy
    budgets: tuple[BudgetEntry, ...]
    variants: Mapping[str, Variant]
    ci: Ci

    def budgets_for(self, target: Target) -> tuple[Budget, ...]:
        texts = (text for entry in self.budgets if target.meets(entry.when) for text in entry.limits)
        return tuple(map(parse_budget, dict.fromkeys(texts)))

    def signing_for(self, target: Target) -> Signing | None:
        platform = platform_row(target.platform)
        if not (platform.is_apple or platform.is_windows) or "static" in target.features:
            return None
        entries = (entry for entry in reversed(self.signing) if target.meets(entry.when))
        return next((Signing(tuple(entry.command), tuple(entry.environment)) for entry in entries), None)

    @property
    def source_sets(self) -> tuple[SourceSet, ...]:
        return ("git", "debian") if self.debian and self.debian.commit == self.git.commit else ("git",)


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path.resolve() for path in sorted(shipped("recipes").glob("*.toml"))}


def recipe_path(name_or_file: str | Path | None = None) -> Path:
    """By default the project's recipe, and where there is none, the shipped default."""
    return _find(
        str(project_recipe() or DEFAULT_RECIPE) if name_or_file is None else str(name_or_file), Path()
    )


def load_recipe(name_or_file: str | Path | None = None) -> Recipe:
    path = recipe_path(name_or_file)
    return recipe_from_text(read_recipe_text(path), path)


def recipe_from_text(text: str, path: Path) -> Recipe:
    """The recipe that `path` would be if it held `text`."""
    return _merge(*_read_layers(text, path))


def _find(name: str, folder: Path) -> Path:
    spellings = {
        spelling: stem for stem in shipped_recipes() for spelling in (stem, stem.removeprefix("onnxruntime-"))
    }
    if stem := spellings.get(name.strip().lower()):
        return shipped_recipes()[stem]
    path = folder / name.replace("\\", "/")
    if "\0" not in name and (real := Path(os.path.realpath(path))).is_file():
        return real
    if "/" in name or "\\" in name or name.lower().endswith(".toml"):
        raise InputError("unknown-recipe", f"There is no recipe file {path}.", "Check the path.")
    raise InputError("unknown-recipe", f"There is no recipe {name!r}.", advice(name, spellings))


def _read_layers(text: str, path: Path) -> tuple[_Layers, list[Problem]]:
    layers: list[tuple[Path, RecipeFile]] = []
    problems: list[Problem] = []
    seen = [path]
    try:
        while True:
            file, file_problems = validate(parse_toml(text, path), path)
            layers.insert(0, (path, file))
            problems += file_problems
            if file.extends is None:
                return layers, problems
            path = _parent(file.extends, seen)
            seen.append(path)
            text = read_recipe_text(path)
    except InputError as error:
        raise InputError.of([*problems, *error.problems]) from error


def _parent(name: str, children: Sequence[Path]) -> Path:
    try:
        parent = _find(name, children[-1].parent)
    except InputError as error:
        message, next = str(error), error.problems[0].next
    else:
        if parent in children:
            circle = " -> ".join(path.name for path in (*children, parent))
            message, next = f"The recipes go in a circle: {circle}.", "Have one extend a shipped recipe."
        elif len(children) >= DEPTH_LIMIT:
            message, next = f"The chain is over the limit of {DEPTH_LIMIT} recipes.", "Merge some of them."
        else:
            return parent
    raise InputError.of([recipe_problem(children[-1], ["extends"], message, next)])


def _last(values: Iterator[_T | None]) -> _T | None:
    return next(reversed([value for value in values if value is not None]), None)


def _merge(layers: _Layers, file_problems: Sequence[Problem]) -> Recipe:
    path, top = layers[-1]
    files = [file for _, file in layers]
    urls: list[str] = []
    source: SourceSet | None = None
    features: dict[str, bool] = {}
    dependencies: dict[str, Override] = {}
    for file in files:
        if file.git.url:
            # Whoever names a fork wants that fork fetched, even while it is at its parent's commit.
            source = "git" if urls and not file.debian else source
            urls = [file.git.url]
        urls += file.git.mirrors
        source = file.source or source
        features |= dict.fromkeys(file.features, True) | dict.fromkeys(file.no_features, False)
        for name, override in file.dependencies.items():
            inherited = override if override.url else dependencies.get(name, override)
            dependencies[name] = inherited.model_copy(update=override.model_dump(exclude_unset=True))

    version = _last(file.version for file in files)
    api_version = _last(file.api_version for file in files)
    commit = _last(file.git.commit for file in files)
    required = {
        ("version",): version,
        ("api_version",): api_version,
        ("git", "url"): _last(file.git.url for file in files),
        ("git", "commit"): commit,
    }
    # After a mistake, a key may only seem to be missing.
    problems = [*file_problems] or [
        recipe_problem(
            path, key, "This key is missing.", f'Add it, or inherit it: extends = "{DEFAULT_RECIPE}".'
        )
        for key, value in required.items()
        if value is None
    ]
    extras = [name for name, override in dependencies.items() if override.extra]
    sources = {name: name for name in (RUNTIME, *tables().dependencies, *extras)}
    sources |= {row.entry: name for name, row in tables().dependencies.items() if row.entry}
    problems += _unknown_dependencies(layers, sources)
    patches = _series(layers, sources, problems)
    if problems:
        raise InputError.of(problems)
    assert version and api_version and commit

    return Recipe(
        name=path.stem,
        path=path,
        is_shipped=path in shipped_recipes().values(),
        description=top.description,
        version=version,
        api_version=api_version,
        snapshot=bool(_last(file.snapshot for file in files)),
        git=GitCommit(tuple(dict.fromkeys(urls)), commit),
        lock=_last(file.lock for file in files if file.lock and file.lock.commit == commit),
        debian=_last(file.debian for file in files),
        source=source,
        features=features,
        dependencies=dependencies,
        cases=tuple(
            case
            for file in files
            for case in (Case(when=When(), cmake=file.cmake, flags=file.flags), *file.cases)
        ),
        patches=patches,
        custom_ops={name: entry for file in files for name, entry in file.custom_ops.items()},
        toolchains=tuple(entry for file in files for entry in file.toolchains),
        signing=tuple(entry for file in files for entry in file.signing),
        audit=AuditPolicy(
            tuple(name for file in files for name in file.audit.allow_libraries),
            tuple(name for file in files for name in file.audit.skip),
        ),
        budgets=tuple(entry for file in files for entry in file.budgets),
        variants={name: variant for file in files for name, variant in file.variants.items()},
        ci=Ci().model_copy(
            update={key: getattr(file.ci, key) for file in files for key in file.ci.model_fields_set}
        ),
    )


def _unknown_dependencies(layers: _Layers, sources: Mapping[str, str]) -> Iterator[Problem]:
    for path, file in layers:
        for name in file.dependencies:
            if name == RUNTIME:
                yield recipe_problem(
                    path, ["dependencies", name], "It is no dependency.", "Name it under [git]."
                )
            elif sources.get(name) != name:
                next = f"{advice(name, sources)} For one that only your fork has, add `extra = true`."
                yield recipe_problem(path, ["dependencies", name], "There is no such dependency.", next)


def _series(layers: _Layers, sources: Mapping[str, str], problems: list[Problem]) -> tuple[PatchEntry, ...]:
    series = [
        entry.model_copy(update={"file": str(shipped("patches") / entry.file)}) for entry in tables().patches
    ]
    for path, file in layers:
        inherited = {name: name for name in (Path(entry.file).name for entry in series)}
        for index, name in enumerate(file.no_patches):
            if name not in inherited:
                message = f"No inherited patch is named {name!r}."
                problems.append(recipe_problem(path, ["no_patches", index], message, advice(name, inherited)))
        series = [entry for entry in series if Path(entry.file).name not in file.no_patches]

        added = [(("patches", index), entry) for index, entry in enumerate(file.patches)]
        for index, folder in enumerate(file.patch_folders):
            listed = {entry.file for entry in series} | {entry.file for _, entry in added}
            added += [
                (("patch_folders", index), entry)
                for entry in folder_patches(Path(folder))
                if entry.file not in listed
            ]
        for key, entry in added:
            if sources.get(entry.source) != entry.source:
                message = f"{Path(entry.file).name} is for {entry.source!r}, and there is no such source."
                problems.append(recipe_problem(path, key, message, advice(entry.source, sources)))
            series.append(entry)
    return tuple(series)
