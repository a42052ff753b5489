"""How a selection is built, and what comes of it."""

from dataclasses import dataclass
from pathlib import Path

from ortbuild.checks.result import Check
from ortbuild.recipe.budget import Budget


@dataclass(frozen=True)
class ManifestOffer:
    """The manifest that a build is added to, and the releases of the application that it is for."""

    manifest: Path
    host: str
    versions: str
    api: int | None = None


@dataclass(frozen=True)
class BuildOptions:
    """As the flags of `ortbuild build`."""

    out: Path = Path("dist")
    toolchain: str | None = None
    sdks: tuple[str, ...] = ()
    jobs: int | None = None
    unity: bool = True
    bundle: Path | None = None
    shared_cache: str | None = None
    write_cache: bool = False
    inputs: tuple[Path, ...] = ()
    budgets: tuple[Budget, ...] = ()
    against: Path | None = None
    sign: bool = True
    xz: bool = False
    keep_work: bool = False
    runtime: Path | None = None
    """The one that a plugin is verified in."""
    library_path: tuple[Path, ...] = ()
    """For the checks of an import, which has no SDK."""
    offer: ManifestOffer | None = None


@dataclass(frozen=True)
class BuildResult:
    id: str
    variant: str
    archive: Path
    symbols: Path
    checks: tuple[Check, ...]
    cached: bool
    log: Path | None
    """None for an import."""
    compile: dict[str, int] | None
    """What the compile stage did, if it ran."""
    skipped_patches: tuple[dict[str, str], ...] = ()
    plain: bool = False
    """Both as in the build record."""
    models: tuple[Path, ...] = ()
    """Those that were converted to .ort for it."""
    xz: Path | None = None
    """The archive as a `.tar.xz`, if that was asked for."""
    profile: Path | None = None
    """The one that was made for it."""
