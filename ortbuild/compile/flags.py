"""The flags that ortbuild adds to a Plan's, which depend on the toolchain."""

from __future__ import annotations

from ortbuild.compile.workspace import Workspace, takes_batches
from ortbuild.recipe.plan import Flags, Plan
from ortbuild.recipe.tables import platform_row
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.units import numbers


def tuned_flags(plan: Plan, toolchain: Toolchain) -> Flags:
    if toolchain.emscripten:
        return plan.flags
    own = _msvc() if toolchain.family == "msvc" else _gnu(plan, toolchain)
    return Flags(
        (*own.compile, *plan.flags.compile), (*own.cxx, *plan.flags.cxx), (*own.link, *plan.flags.link)
    )


def unrecorded_options(plan: Plan, workspace: Workspace) -> list[str]:
    """Options that come last, and stay out of the flags that upstream compiles into the library as text."""
    options = ["-g0"] if plan.platform == "android" and "debug-info" not in plan.features else []
    if workspace.toolchain.family == "msvc":
        return [f"/d1trimfile:{workspace.root.as_posix()}/", f"/d1trimfile:{workspace.root}"]
    if not takes_batches(workspace.toolchain, workspace.host):
        options.append(f"-ffile-prefix-map={workspace.root.as_posix()}=.")
    return options


def _msvc() -> Flags:
    return Flags(("/Brepro", "/bigobj"), (), ("/Brepro", "/DEBUG", "/INCREMENTAL:NO", "/OPT:REF,ICF"))


def _gnu(plan: Plan, toolchain: Toolchain) -> Flags:
    # CMake's probe for LTO links with the compile flags alone, and GNU ld cannot read clang's objects.
    probe = toolchain.linking if "lto" in plan.features and toolchain.lld else ()
    folding = ("-Wl,--icf=all",) if toolchain.lld else ()
    # Copy only tiny functions between files, and merge those that differ only in their types.
    shrinking = ("-Wl,-mllvm,-import-instr-limit=5,-mllvm,-enable-merge-functions",) if probe else ()
    if platform_row(plan.platform).is_apple:
        # The library would name its objects by their whole paths, and one made by LTO would be gone.
        objects = ("-Wl,-oso_prefix,.", *["-Wl,-object_path_lto,lto-objects"] * ("lto" in plan.features))
        return Flags(probe, (), (*folding, *objects))
    if platform_row(plan.platform).is_windows:
        return Flags(probe, (), (*folding, "-Wl,--gc-sections,--strip-all,-Xlink=-Brepro"))
    return Flags(
        # Only the C API is exported, so no function can be interposed, and calls need not allow for it.
        ("-fno-semantic-interposition", *probe),
        ("-fvisibility-inlines-hidden",),
        # With its own C++ runtime the library loads beside any libstdc++, or none.
        (
            "-static-libstdc++",
            "-Wl,--as-needed,--build-id=sha1",
            *folding,
            *["-Wl,-O2"] * toolchain.lld,
            *shrinking,
            *_packing(plan, toolchain),
        ),
    )


def _packing(plan: Plan, toolchain: Toolchain) -> tuple[str, ...]:
    """Packed relocations, if the oldest system that must load the library reads them."""
    if not (toolchain.lld and (packed := platform_row(plan.platform).packed_relocations)):
        return ()
    floor = {**toolchain.requires, **plan.requires}.get(packed.floor, "")
    return (packed.flag,) if numbers(floor) >= numbers(packed.since) else ()
