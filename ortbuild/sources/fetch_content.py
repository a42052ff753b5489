"""Hand CMake each dependency that it asks for, from the cache or a bundle."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.recipe import deps
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.checkout import read_deps
from ortbuild.recipe.model import Pin
from ortbuild.recipe.plan import RUNTIME, GitCommit, Source, WebFile
from ortbuild.sources.custom import CUSTOM_OPS
from ortbuild.sources.declarations import Declaration, parse_declaration
from ortbuild.sources.fetch import fetch
from ortbuild.sources.tree import SourceTree
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, summarize
from ortbuild.util.files import hash_file
from ortbuild.util.reporter import NotesOnly, Reporter


class FetchContent:
    def __init__(
        self, tree: SourceTree, host: BuildHost, cache: Cache, reporter: Reporter, bundle: Path | None
    ) -> None:
        self._tree, self._plan, self._host = tree, tree.plan, host
        self._cache, self._reporter, self._bundle = cache, reporter, bundle
        self._runtime = tree.folder(RUNTIME)
        self._rows = deps.parse_deps(read_deps(self._runtime))
        self._pinned = {
            source.name: source for source in (*self._plan.sources[1:], *self._plan.spare_sources)
        }

    def answer(self, words: Sequence[str]) -> Path | None:
        """The folder for a declaration's name and arguments. None if it names nothing to download."""
        declared = parse_declaration(words[0], words[1:])
        if not (declared.urls or declared.repository or declared.name in self._pinned):
            return None
        if (local := self._local_path(declared)) and local.is_dir():
            return local
        source = self._source(declared)
        if source not in self._plan.sources:
            self._reporter.note(f"CMake also asks for {source.name} {source.version}")
            fetched = fetch([source], self._cache, NotesOnly(self._reporter), self._bundle)
            self._tree.add(source, fetched.get(source.name))
        return self._tree.patch(source.name, declared.commands)

    def note_unused(self) -> None:
        """What the recipe or our tables say of a dependency that CMake has not asked for."""
        plan, used = self._plan, self._tree.folders
        if unused := [source.name for source in plan.sources if source.name not in used]:
            self._reporter.note(f"CMake did not ask for {summarize(unused, 20)}, which ortbuild expected")
        known = {source.name for source in plan.sources}
        for name in (name for name, override in plan.overrides.items() if override.extra):
            if name not in {*used, *known}:
                self._reporter.note(
                    f"CMake did not ask for {name}, which the recipe names as an extra dependency"
                )
        for patch in plan.patches:
            if patch.source not in used:
                self._reporter.note(
                    f"Leaving out the patch {patch.name}: this build does not use {patch.source}"
                )

    def _source(self, declared: Declaration) -> Source:
        """The tree's own pin, unless the recipe or the source set has another file for that name."""
        overrides = self._plan.overrides
        entry, row = next(
            (
                (name, pin)
                for name, pin in self._rows.items()
                if pin.url in declared.urls or pin.digest.lower() == declared.digest
            ),
            (declared.name, None),
        )
        names = (declared.name, deps.name_of_entry(entry, self._host))
        name = next((name for name in names if name in overrides or name in self._pinned), declared.name)
        if name in (RUNTIME, CUSTOM_OPS) or not re.fullmatch(r"\w[\w.+-]*", name):
            message = f"The source's CMake files declare a dependency named {name!r}, which no folder can be."
            raise InputError("bad-deps", message, "Rename it there, with a patch if need be.")
        pinned = self._pinned.get(name)
        if pinned and (self._plan.source_set == "debian" or (name in overrides and overrides[name].url)):
            return pinned
        if self._plan.source_set == "debian":
            message = f"This build needs {name}, which the debian source set lacks."
            raise InputError("no-source-set", message, "Pass --source git.")
        if not (source := self._declared_source(name, declared, row) or pinned):
            raise InputError(
                "unpinned-dependency",
                f"The source's CMake files declare {name} with no SHA-1, SHA-256 or full commit hash.",
                f"Add [dependencies.{name}] to the recipe, with `extra = true`, a `url` and a `digest`.",
            )
        if pinned and _pin(pinned) != _pin(source):
            self._reporter.note(f"The source pins another {name} than the plan does. Using the source's")
        return pinned if pinned and _pin(pinned) == _pin(source) else source

    def _declared_source(self, name: str, declared: Declaration, row: Pin | None) -> Source | None:
        overrides = self._plan.overrides
        if declared.repository and re.fullmatch(r"[0-9a-fA-F]{40}", commit := declared.git_tag or ""):
            origin = GitCommit((declared.repository,), commit.lower())
            return deps.with_settings(Source(name, commit[:12], origin), overrides)
        urls = [url if "://" in url else (self._runtime / "cmake" / url).as_uri() for url in declared.urls]
        digest = declared.digest or (row and row.digest)
        if not digest and (local := self._local_path(declared)):
            digest = f"sha256:{hash_file(local)}"
        if not (
            urls and digest and (source := deps.web_source(name, Pin(url=urls[0], digest=digest), overrides))
        ):
            return None
        assert isinstance(source.origin, WebFile)
        return replace(source, origin=replace(source.origin, urls=(*source.origin.urls, *urls[1:])))

    def _local_path(self, declared: Declaration) -> Path | None:
        """A file or folder inside the runtime's tree, which that tree's pin covers."""
        paths = ((self._runtime / "cmake" / url).resolve() for url in declared.urls if "://" not in url)
        return next((p for p in paths if p.exists() and p.is_relative_to(self._runtime.resolve())), None)


def _pin(source: Source) -> object:
    return source.origin.digest.lower() if isinstance(source.origin, WebFile) else source.origin
