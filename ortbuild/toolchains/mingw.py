"""The toolchain for Windows that needs nothing of Microsoft's: clang with MinGW-w64."""

from dataclasses import replace

from ortbuild.toolchains.sdks import Sdk
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.errors import MissingTool
from ortbuild.util.files import hash_file

LINKER = "ld.lld"
PROGRAMS = ("ar", "ranlib", "windres")
_TRIPLE = "x86_64-w64-mingw32"


def for_target(compiler: Toolchain, sdk: Sdk) -> Toolchain:
    # Debian's other flavour, win32, has no std::thread.
    runtimes = sorted(
        path
        for path in sdk.root.glob(f"lib/gcc/{_TRIPLE}/*/libstdc++.a")
        if not path.parent.name.endswith("-win32")
    )
    if not runtimes:
        raise MissingTool(
            "missing-sdk",
            f"The MinGW-w64 in {sdk.root} has no libstdc++.a with POSIX threads below lib/gcc/{_TRIPLE}.",
            "Install it: `apt-get install g++-mingw-w64-x86-64-posix`.",
        )
    runtime = runtimes[-1]
    libstdcxx = f"{runtime.parent.name} {hash_file(runtime)[:16]}"
    return replace(
        compiler,
        identity=compiler.identity_without_libraries
        | {"sdk": f"{sdk.name} {sdk.identity}", "libstdc++": libstdcxx},
        requires={},
        # GCC built that libstdc++, and keeps its thread-local variables in this way.
        driver_flags=(*compiler.driver_flags, f"--target={_TRIPLE}", "-femulated-tls"),
        link_flags=("-static", "-pthread"),
        cmake={
            "CMAKE_SYSTEM_NAME": "Windows",
            "CMAKE_SYSTEM_PROCESSOR": "x86_64",
            "CMAKE_RC_COMPILER": compiler.programs["windres"].as_posix(),
            "CMAKE_RC_FLAGS": f'--target={_TRIPLE} -I"{{sysroot}}/{_TRIPLE}/include"',
        },
        cross=True,
        sysroot=sdk.root,
        sysroot_parts=(_TRIPLE, runtime.parent.relative_to(sdk.root).as_posix()),
    )
