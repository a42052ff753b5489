"""A recipe's file, as a whole."""

# ruff: noqa: RUF012 (pydantic copies defaults, but ruff does not see that Table is a model)

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ortbuild.recipe.model import (
    AuditEntry,
    BudgetEntry,
    Case,
    Ci,
    CustomOpsEntry,
    Debian,
    FeatureName,
    Git,
    InvalidValue,
    Lock,
    Name,
    Override,
    PatchEntry,
    Settings,
    SigningEntry,
    SourceSetName,
    Table,
    ToolchainEntry,
    Variant,
    Version,
    beside_recipe,
)
from ortbuild.recipe.tables import EpRow, FeatureRow, Row, SdkRow

# Each of these refers to code or files inside ortbuild.
_SHIPPED_ONLY = {"notices", "browser", "toolchain", "pinned"}


def _own_row(row: Row | SdkRow) -> Row | SdkRow:
    if keys := sorted(row.model_fields_set & _SHIPPED_ONLY):
        raise InvalidValue(f"Only ortbuild's own rows can have `{keys[0]}`.", "Remove that key.")
    if isinstance(row, SdkRow) and not row.markers:
        raise InvalidValue("An SDK needs a file to be known by.", 'Add markers = ["include/acme.h"].')
    return row


def _own_name(name: str) -> str:
    if name == "cpu" or "_" in name:
        raise InvalidValue(f"{name!r} cannot name a row of yours.", 'Write it like "acme-npu".')
    return name


_OwnName = Annotated[Name, AfterValidator(_own_name)]


class Definitions(Table):
    """Providers, features and SDKs of your fork, as rows like those in `recipes/tables`."""

    eps: dict[_OwnName, Annotated[EpRow, AfterValidator(_own_row)]] = {}
    features: dict[_OwnName, Annotated[FeatureRow, AfterValidator(_own_row)]] = {}
    sdks: dict[_OwnName, Annotated[SdkRow, AfterValidator(_own_row)]] = {}


class RecipeFile(Settings):
    """An ortbuild recipe: one release or fork of ONNX Runtime, and how to build it."""

    format: Literal[1] = Field(default=1, description="The version of this file format.")
    extends: str | None = Field(default=None, description="A release, a shipped recipe or a file.")
    description: str = Field(default="", description="A line for `ortbuild list`. It is not inherited.")
    version: Version | None = Field(default=None, description="As in the commit's VERSION_NUMBER.")
    api_version: int | None = Field(default=None, gt=0, description="The commit's ORT_API_VERSION.")
    snapshot: bool | None = Field(
        default=None,
        description="Whether the commit is a development snapshot, which guarantees only the API version "
        "before its own.",
    )
    source: SourceSetName | None = Field(
        default=None, description="The source set, unless --source names one."
    )
    features: list[FeatureName] = Field(default=[], description="Features of every build.")
    no_features: list[FeatureName] = Field(
        default=[], description="Inherited or implied features to take away."
    )
    git: Git = Field(default_factory=Git)
    lock: Lock | None = None
    debian: Debian | None = None
    dependencies: dict[Name, Override] = {}
    cases: list[Case] = []
    patches: list[PatchEntry] = Field(default=[], description="Applied in order, after the inherited ones.")
    patch_folders: list[Annotated[str, beside_recipe("folder", Path.is_dir)]] = Field(
        default=[],
        description="Folders whose .patch and .diff files apply in order of name, after `patches`. A "
        "subfolder's go to the source of its name. Start a name with a dot to turn it off.",
    )
    no_patches: list[str] = Field(default=[], description="File names of inherited patches to leave out.")
    fallback: bool | None = Field(default=None, description="False is as --no-fallback.")
    define: Definitions = Field(default_factory=Definitions)
    custom_ops: dict[Name, CustomOpsEntry] = {}
    toolchains: list[ToolchainEntry] = Field(default=[], description="A later entry's keys win.")
    signing: list[SigningEntry] = Field(default=[], description="The last entry that holds is used.")
    audit: AuditEntry = Field(default_factory=AuditEntry)
    budgets: list[BudgetEntry] = Field(default=[], description="Every entry that holds applies.")
    variants: dict[Name, Variant] = {}
    ci: Ci = Field(default_factory=Ci)
