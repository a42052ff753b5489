"""The tables of docs/support.md, from `recipes/tables` and the record of the long tests."""

from ortbuild.recipe.conflicts import is_possible, with_implied
from ortbuild.recipe.tables import tables
from ortbuild.recipe.target import Target
from ortbuild.util.files import write_text
from tests.evidence.record import ROOT, Record, read_claims

PAGE = ROOT / "docs/support.md"
MARK = "<!-- The rest is generated: python -m tests.evidence page -->"
_LEVELS = ("run", "built", "configured", "planned")
_VERSION = "1.21.0"


def write_page():
    write_text(PAGE, with_tables(PAGE.read_text(encoding="utf-8"), Record().proved(read_claims())))


def with_tables(page, all_claims):
    claims = [claim for claim in all_claims if not claim.imported]
    sections = {
        "Platforms": _table(("Platform", "Architecture", "Oldest system", "Evidence"), _platforms(claims)),
        "Execution providers": _table(("Provider", "Targets", "Evidence"), _providers(claims)),
        "Plugins": _table(("Provider", "Built by ortbuild", "Imported"), _plugins(all_claims)),
        "What a provider needs": _table(
            ("Provider", "SDK", "Further sources", "Further libraries", "On the user's machine"), _needs()
        ),
        "Features": _table(("Feature", "Platforms", "What it does", "Evidence"), _features(claims)),
        "Conflicts": _table(("This", "With", "Why not"), _conflicts()),
        "SDKs": _table(("Name", "Versions", "Told by", "Looked for, after `--sdk` and the recipe"), _sdks()),
    }
    return (
        page.partition(MARK)[0]
        + MARK
        + "".join(f"\n\n## {title}\n\n{text}" for title, text in sections.items())
        + "\n"
    )


def _table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def _names(names, between=", "):
    return between.join(f"`{name}`" for name in names)


def _evidence(claims, *, with_target=True):
    """The strongest that there is: where, how, and at which commit."""
    level = min((claim.level for claim in claims), key=_LEVELS.index, default="planned")
    places = {}
    for claim in claims:
        target = f"on {claim.platform} {claim.arch}".removesuffix(" wasm32") if with_target else ""
        if claim.level == level:
            place = " ".join(filter(None, [target, claim.how, f"({claim.commit})"]))
            places.setdefault(target or claim.how, place)
    return f"{level} {', '.join(places.values())}".strip()


def _platforms(claims):
    for name, row in tables().platforms.items():
        oldest = row.cmake.get(row.oldest or "", row.oldest or "").replace("android-", "API level ")
        for arch in row.arches:
            for features in ([], ["mingw"]) if (name, arch) == ("windows", "x86_64") else ([],):
                found = [
                    claim
                    for claim in claims
                    if (claim.platform, claim.arch, "mingw" in claim.features) == (name, arch, bool(features))
                    and "cuda" not in claim.eps
                ]
                floor = oldest or ("The toolchain's glibc" if name == "linux" else "")
                yield (
                    f"`{name}`",
                    _names([arch, *features], " with "),
                    floor,
                    _evidence(found, with_target=False),
                )


def _providers(claims):
    shared = tables()
    for name, row in shared.eps.items():
        eps = (*with_implied([name], shared.eps), "cpu")
        targets = []
        for platform, arches in (
            (key, each.arches) for key, each in shared.platforms.items() if key not in row.instead
        ):
            features = ("simulator",) if platform == "ios" else ()
            fit = [
                arch for arch in arches if is_possible(Target(_VERSION, "git", platform, arch, eps, features))
            ]
            targets += [platform + ("" if fit == arches else f" ({', '.join(fit)})")] if fit else []
        yield (
            f"`{name}`: {row.description}",
            ", ".join(targets),
            _evidence([claim for claim in claims if name in (claim.eps or ["cpu"])]),
        )


def _plugins(claims):
    for name, row in tables().eps.items():
        if row.plugin:
            own = [claim for claim in claims if name in claim.eps and "plugin" in claim.features]
            built, imported = ([claim for claim in own if claim.imported == each] for each in (False, True))
            from_source = _evidence(built) if built else "unchecked" if row.plugin.target else "no source"
            yield f"`{name}`", from_source, "; ".join(_evidence([each]) for each in imported) or "unchecked"


def _needs():
    for name, row in tables().eps.items():
        sources = [
            key for key, each in tables().dependencies.items() if any(name in when.eps for when in each.when)
        ]
        libraries = [each.target for each in row.libraries]
        cells = (_names(row.needs), _names(sources), _names(libraries), _user_needs(row))
        if any(cells):
            yield (f"`{name}`", *cells)


def _user_needs(row):
    return " ".join(
        f"{need.what}{f' ({_names(need.when.platforms)})' if need.when.platforms else ''}."
        for need in row.user_needs
    )


def _features(claims):
    for name, row in tables().features.items():
        implied = f". Implies {_names(row.implies)}" if row.implies else ""
        evidence = _evidence(
            [claim for claim in claims if name in with_implied(claim.features, tables().features)]
        )
        if any(
            Target(_VERSION, "git", "", "", (), ()).meets(each.when)
            for each in row.refuse
            if each.when.versions
        ):
            evidence = "unchecked"
        yield f"`{name}`", ", ".join(row.platforms) or "all", row.description + implied, evidence


def _conflicts():
    shared = tables()
    rows = {**shared.platforms, **shared.eps, **shared.features}
    for name, row in rows.items():
        for refusal in row.refuse:
            when = refusal.when
            parts = [
                _names(names, " or ")
                for names in (when.platforms, when.arches, when.eps, when.features)
                if names
            ]
            parts += [f"no {_names(names)}" for names in (when.no_eps, when.no_features) if names]
            parts += [f"versions `{when.versions}`"] if when.versions else []
            yield f"`{name}`", ", and ".join(parts), refusal.message.replace("The {ep}", "That")


def _sdks():
    for name, row in tables().sdks.items():
        if row.markers:
            tools = {
                "`xcrun`": row.xcrun,
                "`vswhere`": row.vswhere,
                "`PATH`": row.program,
                "the pinned one": row.pinned,
                "ortbuild's Python": row.package or row.interpreters,
                "Pythons on `PATH`": row.interpreters,
            }
            places = [f"`${variable}`" for variable in row.variables] + [
                key for key, used in tools.items() if used
            ]
            places += [f"`{folder}`" for folder in row.folders]
            yield (
                f"`{name}`",
                ", and ".join(
                    [
                        *(f"`{each}`" for each in [row.versions] if each),
                        *(
                            f"`{c.versions}` for releases `{c.when.versions}`"
                            for c in row.cases
                            if c.versions and c.when.versions
                        ),
                    ]
                ),
                _names(row.markers, " or "),
                ", ".join(places),
            )
