"""From a selection to a Plan, with no network and no compiler."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.recipe import checkout, cpu_flags, cpu_level, cuda, deps
from ortbuild.recipe.bindings import with_one_python
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.conflicts import refusals, rows_of, with_implied
from ortbuild.recipe.custom import with_custom_ops
from ortbuild.recipe.load import Recipe, load_recipe
from ortbuild.recipe.model import Settings, SourceSet, ToolchainEntry, Variant
from ortbuild.recipe.names import advice, canonical
from ortbuild.recipe.packages import package_plan, package_source
from ortbuild.recipe.plan import (
    MODEL_SET,
    PLUGIN,
    RUNTIME,
    AuditPolicy,
    CustomOps,
    Flags,
    LocalFolder,
    Need,
    OwnToolchain,
    Patch,
    Plan,
    Selection,
    Source,
    is_on,
)
from ortbuild.recipe.processor import family_of
from ortbuild.recipe.processor_floor import floor_of, labelled_flags
from ortbuild.recipe.selection import as_variant
from ortbuild.recipe.slices import joined, slices_of
from ortbuild.recipe.tables import Row, platform_row, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import hash_file, shipped

REDUCED = "reduced"
_PROVIDER_BRIDGE = "onnxruntime_providers_shared"


def resolve(selection: Selection, host: BuildHost) -> Plan:
    return resolve_recipe(recipe_of(selection), selection, host)


def recipe_of(selection: Selection) -> Recipe:
    """If the recipe has mistakes, those in the selection are reported with them."""
    try:
        return load_recipe(selection.recipe)
    except InputError as error:
        raise InputError.of([*error.problems, *as_variant(selection, {})[1]]) from error


def resolve_recipe(recipe: Recipe, selection: Selection, host: BuildHost) -> Plan:
    """As `resolve`, for a recipe that is loaded already."""
    requested, problems = as_variant(selection, recipe.own_rows)
    recipe = replace(recipe, fallback=recipe.fallback and not selection.no_fallback)
    named = _named_variant(recipe, selection.variant, problems)
    folder = selection.source_dir
    debian_api = recipe.api_version if "debian" in recipe.source_sets else None
    if folder:
        try:
            recipe = _at_checkout(recipe, folder)
        except InputError as error:
            problems += error.problems
    _refuse(problems)
    if named.package:
        return package_plan(recipe, _with_flags(named, requested, selection), host)

    target = _target(recipe, named, requested, host)
    models = tuple(dict.fromkeys([*map(Path, named.models), *selection.models]))
    configs = tuple(dict.fromkeys([*map(Path, named.ops_configs), *selection.ops_configs]))
    if REDUCED in (*named.no_features, *requested.no_features):
        models, configs = (), ()
    elif models or configs:
        target = replace(target, features=tuple(sorted({*target.features, REDUCED})))
    elif REDUCED in target.features:
        raise InputError(
            "impossible-selection",
            "A reduced build needs to know what to keep.",
            "Pass --model or --ops-config.",
        )
    parts = slices_of(target)
    chosen_set = requested.source or named.source or recipe.source
    debian_problems = (
        _debian_problem(recipe, part, is_local=folder is not None) for part in parts or [target]
    )
    debian_problem = next(filter(None, debian_problems), None)
    # Debian's dependencies fit one release. A checkout of another gets them only by asking.
    debian_fits = host.debian and not debian_problem and recipe.api_version == debian_api
    source_set: SourceSet = chosen_set or ("debian" if debian_fits else "git")
    problems = refusals(target)
    if debian_problem and source_set == "debian":
        problems.append(debian_problem)
    levels = _cpu_levels(target, requested.cpu_level or named.cpu_level, problems)
    whole, *slices = (
        _plan(recipe, replace(each, source_set=source_set), named, requested, levels, host, folder, problems)
        for each in (target, *parts)
    )
    plan = _with_optimization(
        joined(replace(whole, models=models, ops_configs=configs), slices), named, selection
    )
    if PLUGIN in plan.features:
        plan = _as_plugin(plan, named)
    model_set = selection.model_set or (named.model_set if models or configs else None)
    return _with_model_set(plan, model_set.strip().lower()) if model_set else plan


def _with_flags(named: Variant, requested: Variant, selection: Selection) -> Variant:
    """For a package, which has no source set."""
    given = requested.model_dump(exclude_defaults=True, exclude={"source"})
    given |= {key: [*getattr(named, key), *getattr(requested, key)] for key in ("eps", "features")}
    for key in ("models", "ops_configs", "optimize_for"):
        given[key] = [*getattr(named, key), *map(str, getattr(selection, key))]
    return named.model_copy(update=given | ({"profile": str(selection.profile)} if selection.profile else {}))


def _as_plugin(plan: Plan, named: Variant) -> Plan:
    """It is known to work only with the release that it is built from, and so with later ones."""
    plugin = tables(plan.own_rows).eps[plan.eps[0]].plugin
    if len(plan.eps) != 2 or not plugin:
        message = f"A plugin holds one provider, and this build has {', '.join(plan.eps[:-1])}."
        raise InputError("impossible-selection", message, "Build a plugin for each.")
    return replace(
        plan,
        plugin_target=plugin.target,
        libraries=(),
        requires={**plan.requires, "runtime": f">={plan.version}"},
        verify_with=package_source(RUNTIME, named.verify_with) if named.verify_with else None,
        slices=tuple(_as_plugin(part, named) for part in plan.slices),
    )


def _with_optimization(plan: Plan, named: Variant, selection: Selection) -> Plan:
    """A flag of one kind replaces the variant's key of the other, which is how a saved profile is renewed."""
    if (selection.optimize_for and selection.profile) or (named.optimize_for and named.profile):
        message = "A build takes either models to optimize for, or a profile that was made from them."
        raise InputError(
            "usage", message, "Keep one of --optimize-for and --profile, or of a variant's keys."
        )
    models = () if selection.profile else (*map(Path, named.optimize_for), *selection.optimize_for)
    saved = selection.profile or (Path(named.profile) if named.profile and not models else None)
    plan = replace(plan, optimize_for=tuple(dict.fromkeys(models)), profile_file=saved)
    return replace(plan, slices=tuple(_with_optimization(part, named, selection) for part in plan.slices))


def _with_model_set(plan: Plan, name: str) -> Plan:
    if REDUCED not in plan.features:
        raise InputError(
            "usage", "--model-set names the models of a reduced build.", "Pass --model or --ops-config."
        )
    if not re.fullmatch(MODEL_SET, name):
        raise InputError("usage", f"{name!r} cannot name a set of models.", "Write it like speech-v2.")
    return replace(plan, model_set=name, variant=f"{plan.variant}-for-{name}")


def _plan(
    recipe: Recipe,
    target: Target,
    named: Variant,
    requested: Variant,
    levels: Mapping[str, str],
    host: BuildHost,
    folder: Path | None,
    problems: list[Problem],
) -> Plan:
    target, custom_ops = with_custom_ops(recipe, target, named, requested, problems)
    rows = [row for _, row in rows_of(target)]
    built_in = [part for row in rows for part in _matching_settings(row, target)]
    own = [
        *(case for case in recipe.cases if target.meets(case.when)),
        *map(_settings_of, (named, requested)),
    ]
    _refuse([*problems, *_contradictions(recipe, target, own)])
    shared = tables(recipe.own_rows)
    optional = [case for row in rows for case in row.where_supported if target.meets(case.when)]
    settings = [shared.defaults, *optional, *built_in, *own]
    arches = _cuda_arches(target, named, requested)
    cmake = _cmake(settings) | ({"CMAKE_CUDA_ARCHITECTURES": cuda.for_cmake(arches)} if arches else {})
    cmake = dict(sorted(cmake.items()))
    flags = Flags(
        compile=tuple(flag for part in settings for flag in part.flags.compile),
        cxx=tuple(flag for part in settings for flag in part.flags.cxx),
        link=tuple(flag for part in settings for flag in part.flags.link),
    )
    flags = _with_cpu_level(target, levels, cmake, flags, custom_ops)
    raised = cpu_level.above_baseline(levels, target.platform, target.arch)

    sources = _dependencies(recipe, target, host, folder)
    dependencies, spare = sources or ((), ())
    runtime = _runtime(recipe, target, folder)
    eps = {name: shared.eps[name] for name in target.eps}
    features = [shared.features[name] for name in target.features]
    libraries = [each.target for row in eps.values() for each in row.libraries if target.meets(each.when)]
    toolchains = [entry for entry in recipe.toolchains if target.meets(entry.when)]
    return Plan(
        recipe=recipe.name,
        recipe_files=recipe.files,
        version=recipe.version,
        api_version=recipe.api_version,
        snapshot=recipe.snapshot,
        variant=_variant_name(target, arches, raised),
        platform=target.platform,
        arch=target.arch,
        eps=target.eps,
        providers=tuple(row.provider for row in eps.values()),
        features=target.features,
        source_set=target.source_set,
        sources=(runtime, *dependencies),
        locked=sources is not None,
        release=recipe.release,
        spare_sources=spare,
        overrides=recipe.dependencies,
        own_rows=recipe.own_rows,
        own_cmake=tuple(_cmake(own)),
        optional_cmake=tuple(name for name in _cmake(optional) if name not in _cmake(own)),
        fallback=recipe.fallback,
        patches=tuple(_patches(recipe, target, (runtime, *dependencies, *spare))),
        cmake=cmake,
        flags=flags,
        needs=tuple(_needs(rows, target)),
        custom_ops=custom_ops,
        requires=_floors(target, cmake, toolchains) | _processor_floor(target, cmake, flags, custom_ops),
        libraries=(_PROVIDER_BRIDGE, *libraries) if libraries else (),
        user_needs={
            name: needs_text
            for name, row in eps.items()
            if (needs_text := tuple(need.what for need in row.user_needs if target.meets(need.when)))
        },
        online=any(row.online for row in eps.values()),
        toolchain=OwnToolchain(
            next((entry.compiler for entry in reversed(toolchains) if entry.compiler), None),
            {name: path for entry in toolchains for name, path in entry.sdks.items()},
        ),
        cuda_arches=arches,
        cpu_level=",".join(raised) or None,
        signing=recipe.signing_for(target),
        budgets=recipe.budgets_for(target),
        audit=AuditPolicy(
            (
                *(name for row in (*eps.values(), *features) for name in row.links),
                *recipe.audit.allow_libraries,
            ),
            recipe.audit.skip,
        ),
    )


def _settings_of(variant: Variant) -> Settings:
    return Settings(cmake=variant.cmake | ({"CMAKE_BUILD_TYPE": variant.config} if variant.config else {}))


def _cuda_arches(target: Target, named: Variant, requested: Variant) -> tuple[str, ...]:
    given = [*named.cuda_arches, *requested.cuda_arches]
    if "cuda" in target.eps:
        return cuda.in_order(given or cuda.DEFAULT_ARCHES)
    if given:
        raise InputError(
            "usage", "CUDA architectures are named, but this build has no CUDA.", "Add --ep cuda."
        )
    return ()


def _matching_settings(row: Row, target: Target) -> list[Settings]:
    return [row, *(case for case in row.cases if target.meets(case.when))]


def _needs(rows: Iterable[Row], target: Target) -> Iterator[Need]:
    for name in dict.fromkeys(name for row in rows for name in row.needs):
        sdk = tables(target.own_rows).sdks[name]
        if target.meets(sdk.when):
            cases = [case for case in sdk.cases if target.meets(case.when)]
            versions = ",".join(filter(None, [sdk.versions, *(case.versions for case in cases)]))
            libraries = (*sdk.libraries, *(folder for case in cases for folder in case.libraries))
            yield Need(name, sdk.why, sdk.install, _cmake([sdk, *cases]), versions, libraries)


def _floors(target: Target, cmake: Mapping[str, str], toolchains: Sequence[ToolchainEntry]) -> dict[str, str]:
    glibc_floors = [
        entry.glibc for entry in toolchains if entry.glibc and platform_row(target.platform).glibc
    ]
    floors = {"glibc": glibc_floors[-1]} if glibc_floors else {}
    if oldest := tables().platforms[target.platform].oldest:
        version = re.fullmatch(r"(?:android-)?(\d+(?:\.\d+)*)", cmake.get(oldest, oldest))
        if not version:
            message = f"The recipe sets cmake.{oldest} to {cmake[oldest]!r}, which is no version."
            raise InputError("bad-recipe", message, "Give the oldest system version as a number.")
        floors["os"] = version[1]
    return floors


def _is_msvc(target: Target) -> bool:
    return platform_row(target.platform).is_windows and "mingw" not in target.features


def _cpu_levels(target: Target, levels: str | None, problems: list[Problem]) -> dict[str, str]:
    try:
        return cpu_level.levels_by_arch(levels, target.platform, target.arch) if levels else {}
    except InputError as error:
        problems += error.problems
        return {}


def _with_cpu_level(
    target: Target,
    levels: Mapping[str, str],
    cmake: Mapping[str, str],
    flags: Flags,
    custom_ops: Sequence[CustomOps],
) -> Flags:
    if not (level := levels.get(target.arch)) or not (family := family_of(target.arch)):
        return flags
    _processor_floor(target, cmake, flags, custom_ops)  # It refuses `native` with the better message.
    own = cpu_flags.level_flags(level, target.platform, family, is_msvc=_is_msvc(target))
    others = labelled_flags(cmake, flags, [ops.flags for ops in custom_ops], is_msvc=_is_msvc(target))
    _refuse(cpu_flags.conflicts(level, target.platform, family, own, others))
    return replace(flags, compile=(*own, *flags.compile))


def _processor_floor(
    target: Target, cmake: Mapping[str, str], flags: Flags, custom_ops: Sequence[CustomOps]
) -> dict[str, str]:
    if target.arch == "universal":
        return {}  # It follows from the slices.
    custom_flags = [ops.flags for ops in custom_ops]
    floor = floor_of(target.platform, target.arch, cmake, flags, custom_flags, is_msvc=_is_msvc(target))
    return {"cpu": floor} if floor else {}


def _refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InputError.of(dict.fromkeys(problems))


def _named_variant(recipe: Recipe, name: str | None, problems: list[Problem]) -> Variant:
    if name is None:
        return Variant()
    if name.strip().lower() not in recipe.variants:
        message = f"The recipe {recipe.name} has no variant {name!r}."
        problems.append(Problem("unknown-variant", message, advice(name, {v: v for v in recipe.variants})))
    return recipe.variants.get(name.strip().lower(), Variant())


def _at_checkout(recipe: Recipe, folder: Path) -> Recipe:
    version, api_version = checkout.read_versions(folder)
    # Nothing in a tree says whether it was released, so at another API version, promise the least.
    snapshot = recipe.snapshot if api_version == recipe.api_version else True
    return replace(recipe, version=version, api_version=api_version, snapshot=snapshot, release=None)


def _target(recipe: Recipe, named: Variant, requested: Variant, host: BuildHost) -> Target:
    shared = tables(recipe.own_rows)
    platform = requested.platform or named.platform or canonical("platform", host.platform)
    default_arch = host.arch if platform == host.platform else shared.platforms[platform].arches[0]
    arch = requested.arch or named.arch or canonical("arch", default_arch)
    rows = {name: row.at(recipe.version) for name, row in shared.eps.items()}
    ep_names = [rows[name].instead.get(platform, name) for name in ("cpu", *named.eps, *requested.eps)]
    eps = with_implied(ep_names, rows)
    chosen = dict(recipe.features)
    for layer in (named, requested):
        chosen |= dict.fromkeys(layer.features, True) | dict.fromkeys(layer.no_features, False)
    features = with_implied(chosen, shared.features, without=[name for name in chosen if not chosen[name]])
    features = with_one_python(features, shared.features)
    preferred = tuple(name for name in shared.eps if name in eps)
    return Target(recipe.version, "git", platform, arch, preferred, tuple(sorted(features)), recipe.own_rows)


def _variant_name(target: Target, cuda_arches: Sequence[str], cpu_levels: Sequence[str]) -> str:
    rows = tables(target.own_rows).features
    implied = {other for name in target.features for other in rows[name].implies}
    named = [name for name in target.features if name not in implied]
    removed = [f"without-{name}" for name in sorted(implied) if name not in target.features]
    cards = (
        [] if cuda_arches == cuda.DEFAULT_ARCHES else [f"sm{arch.replace('+', '')}" for arch in cuda_arches]
    )
    levels = [level.replace("+", "-") for level in cpu_levels]
    return "-".join(
        [target.platform, target.arch, *(target.eps[:-1] or target.eps), *cards, *levels, *named, *removed]
    )


def _cmake(settings: Iterable[Settings]) -> dict[str, str]:
    return {name: value for part in settings for name, value in part.cmake.items()}


def _contradictions(recipe: Recipe, target: Target, own: Sequence[Settings]) -> Iterator[Problem]:
    """The user's options that would give the build other parts than its name says."""
    options, typed = _cmake(own), own[-1].cmake
    shared = tables(target.own_rows)

    def refusal(option: str, why: str, next: str) -> Problem:
        who = f"-D sets {option}" if option in typed else f"The recipe {recipe.name} sets cmake.{option}"
        code = "usage" if option in typed else "bad-recipe"
        return Problem(code, f"{who} to {options[option]}, but {why}.", next)

    kinds = (("ep", shared.eps, target.eps), ("feature", shared.features, target.features))
    for flag, rows, chosen in kinds:
        for name, row in rows.items():
            switch, value = row.switch
            if switch in options and (is_on(options[switch]) == is_on(value)) != (name in chosen):
                yield refusal(
                    switch,
                    f"this build is {'with' if name in chosen else 'without'} {name}",
                    f"Remove that option, and choose with `--{flag} {name}` or in a variant.",
                )
    for option, instead in shared.refused_options.items():
        if is_on(options.get(option, "")):
            yield refusal(option, "nothing that it compiles would be in the archive", instead)


def _debian_problem(recipe: Recipe, target: Target, *, is_local: bool) -> Problem | None:
    next = "Pass --source git."
    if recipe.debian is None:
        message = f"The recipe {recipe.name} has no debian source set."
    elif not is_local and (recipe.debian.commit != recipe.git.commit or RUNTIME not in recipe.debian.files):
        message = f"Debian's ONNX Runtime is not the commit that the recipe {recipe.name} pins."
        next = "Pass --source git, or add --source-dir to build a checkout with Debian's dependencies."
    elif missing := deps.missing_from_debian(recipe.debian, target, recipe.dependencies):
        message = f"This build needs {', '.join(missing)}, which the debian source set lacks."
    else:
        return None
    return Problem("no-source-set", message, next)


def _runtime(recipe: Recipe, target: Target, folder: Path | None) -> Source:
    row = tables().runtime
    source = Source(RUNTIME, recipe.version, LocalFolder(folder.resolve()) if folder else recipe.git)
    if target.source_set == "debian" and recipe.debian and not folder:
        source = deps.debian_source(RUNTIME, recipe.debian.files[RUNTIME])
    features = tables(target.own_rows).features
    skip = (name for name in row.skip if not any(name in features[each].unpacks for each in target.features))
    return replace(source, version=recipe.version, skip=tuple(skip), licences=tuple(row.licences))


def _dependencies(
    recipe: Recipe, target: Target, host: BuildHost, folder: Path | None
) -> tuple[tuple[Source, ...], tuple[Source, ...]] | None:
    if target.source_set == "debian" and recipe.debian:
        return deps.debian_sources(recipe.debian, target, recipe.dependencies)
    if folder:
        return deps.git_sources(
            deps.parse_deps(checkout.read_deps(folder)), target, host, recipe.dependencies
        )
    return deps.git_sources(recipe.lock.files, target, host, recipe.dependencies) if recipe.lock else None


def _patches(recipe: Recipe, target: Target, sources: Iterable[Source]) -> Iterator[Patch]:
    """CMake decides what is used, so a user's patch stays even for a dependency that is not expected."""
    expected = {RUNTIME, *deps.expected(target, recipe.dependencies)}
    versions = {source.name: source.version for source in sources}
    for entry in recipe.patches:
        path = Path(entry.file)
        if not versions.get(entry.source, "").startswith(entry.source_version):
            continue
        if target.meets(entry.when) and (entry.source in expected or path.parent != shipped("patches")):
            sdks = tuple(sorted(entry.sdks.items()))
            yield Patch(path.name, entry.source, path, hash_file(path), sdks, entry.kind, tuple(entry.after))
