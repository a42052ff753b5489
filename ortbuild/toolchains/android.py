"""The toolchain for Android: the user's NDK."""

import shutil
from pathlib import Path

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.tables import arch_name, arch_row, platform_row
from ortbuild.toolchains.protoc import protocs_on_path
from ortbuild.toolchains.sdks import Sdk
from ortbuild.toolchains.system import ccache_on_path, tool_output
from ortbuild.toolchains.toolchain import Toolchain, ToolchainTarget
from ortbuild.util.errors import MissingTool
from ortbuild.util.files import hash_value


def probe(target: ToolchainTarget, ndk: Sdk, host: BuildHost) -> Toolchain:
    # The Mac's folder is named for x86_64, and holds programs for both.
    prebuilt = ndk.root / f"toolchains/llvm/prebuilt/{platform_row(host.platform).names.get('ndk')}-x86_64"
    advice = f"Install the NDK for {host.platform} again."

    def program(name: str) -> Path:
        if path := shutil.which(name, path=prebuilt / "bin"):
            return Path(path)
        raise MissingTool("missing-compiler", f"The NDK has no {name} in {prebuilt / 'bin'}.", advice)

    version = tool_output(program("clang"), "--version", advice=advice).splitlines()[0]
    triple = f"{arch_name(target.arch, 'ndk')}-linux-android{arch_row(target.arch).abi}"
    level = target.requires["os"]
    return Toolchain(
        family="clang",
        identity={
            "name": "system",
            "compiler": f"clang {version.partition('version ')[2].partition(' ')[0]}",
            "linker": "the NDK's lld",
            "sdk": f"{ndk.name} {ndk.identity}",
            "digest": hash_value([version, ndk.digest]),
        },
        cc=program("clang"),
        cxx=program("clang++"),
        programs={name: program(f"llvm-{name}") for name in ("ar", "ranlib", "objcopy")},
        lld=True,
        driver_flags=(f"--target={triple}{level}",),
        cmake={
            "CMAKE_TOOLCHAIN_FILE": (ndk.root / "build/cmake/android.toolchain.cmake").as_posix(),
            "ANDROID_ABI": arch_name(target.arch, "android"),
            "ANDROID_PLATFORM": f"android-{level}",
        },
        cross=True,
        ccache=ccache_on_path(),
        protocs=protocs_on_path(),
    )
