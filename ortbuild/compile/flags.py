"""The flags that ortbuild adds to a Plan's, which depend on the toolchain."""

from collections.abc import Sequence

from ortbuild.compile.commands import folder_maps
from ortbuild.compile.workspace import Workspace
from ortbuild.recipe.plan import Flags, Plan
from ortbuild.recipe.tables import platform_row
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.units import version_numbers

_MSVC_FLAGS = Flags(("/Brepro", "/bigobj"), (), ("/Brepro", "/DEBUG", "/INCREMENTAL:NO", "/OPT:REF,ICF"))


def tuned_flags(plan: Plan, toolchain: Toolchain, *, plain: bool = False, link: Sequence[str] = ()) -> Flags:
    """A `plain` build gets only those that keep the archive's promises."""
    if toolchain.emscripten:
        return plan.flags
    base = _MSVC_FLAGS if toolchain.family == "msvc" else _gnu_flags(plan, toolchain, plain)
    code = () if plain else _code_flags(plan, toolchain)
    own = plan.flags
    return Flags((*base.compile, *code, *own.compile), (*base.cxx, *own.cxx), (*base.link, *link, *own.link))


def unrecorded_options(plan: Plan, workspace: Workspace) -> list[str]:
    """Options that come last, and stay out of the flags that upstream compiles into the library as text."""
    has_debug_info = bool({"debug-info", "breakpad"} & set(plan.features))
    options = ["-g0"] if plan.platform == "android" and not has_debug_info else []
    if workspace.toolchain.family == "msvc":
        return folder_maps(workspace)
    if workspace.is_plain:
        options.append(f"-ffile-prefix-map={workspace.root.as_posix()}=.")
    return options


def _code_flags(plan: Plan, toolchain: Toolchain) -> tuple[str, ...]:
    if toolchain.family == "msvc":
        return ()
    # A frame pointer makes unwind tables a fifth smaller, as they need not follow each push and pop.
    has_tables = plan.arch == "x86_64" and "ELF" in platform_row(plan.platform).formats
    frames = ("-fno-omit-frame-pointer", "-momit-leaf-frame-pointer") if has_tables else ()
    # Nothing reads errno after a square root, and setting it keeps the loop from being vectorized.
    return ("-fno-math-errno", *frames)


def _gnu_flags(plan: Plan, toolchain: Toolchain, plain: bool) -> Flags:
    # CMake's probe for LTO links with the compile flags alone, and GNU ld cannot read clang's objects.
    lto_probe = toolchain.all_link_flags if "lto" in plan.features and toolchain.lld else ()
    folding = ("-Wl,--icf=all",) if toolchain.lld and not plain else ()
    if platform_row(plan.platform).is_apple:
        # The library would name its objects by their absolute paths, and the one from LTO would be deleted.
        lto_objects = ("-Wl,-object_path_lto,lto-objects",) if "lto" in plan.features else ()
        return Flags(lto_probe, (), (*folding, "-Wl,-oso_prefix,.", *lto_objects))
    if platform_row(plan.platform).is_windows:
        return Flags(lto_probe, (), (*folding, "-Wl,--gc-sections,--strip-all,-Xlink=-Brepro"))
    # With its own C++ runtime the library loads beside any libstdc++, or none.
    link = ["-static-libstdc++", "-Wl,--as-needed,--build-id=sha1", *folding]
    if plain:
        return Flags(lto_probe, (), tuple(link))
    if toolchain.lld:
        link += ["-Wl,-O2", *_relocation_flags(plan, toolchain)]
    # Only the C API is exported, so no function can be interposed, and calls need not allow for it.
    return Flags(("-fno-semantic-interposition", *lto_probe), ("-fvisibility-inlines-hidden",), tuple(link))


def _relocation_flags(plan: Plan, toolchain: Toolchain) -> tuple[str, ...]:
    """Packed relocations, if the oldest system that must load the library reads them."""
    if not (packed := platform_row(plan.platform).packed_relocations):
        return ()
    oldest = {**toolchain.requires, **plan.requires}.get(packed.floor, "")
    return (packed.flag,) if version_numbers(oldest) >= version_numbers(packed.since) else ()
