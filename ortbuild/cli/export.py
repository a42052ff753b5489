"""`ortbuild export`: builds in another form."""

from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.cli.options import (
    FILE,
    FOLDER,
    OUTPUT_FOLDER,
    json_option,
    print_json,
    print_result,
)
from ortbuild.exports.conan import export_conan
from ortbuild.exports.firefox import export_firefox
from ortbuild.exports.java import export_aar, export_jar
from ortbuild.exports.node import NODE_PACKAGE, export_node
from ortbuild.exports.npm import export_npm
from ortbuild.exports.swift import export_swift
from ortbuild.exports.web import export_web
from ortbuild.exports.wheel import export_wheel
from ortbuild.util.errors import InputError
from ortbuild.verify.web.package import WEB_PACKAGE

_archives = click.argument("archives", metavar="ARCHIVE...", type=FILE, nargs=-1, required=True)
_out = click.option(
    "--out", "--into", "out", type=OUTPUT_FOLDER, default="dist", show_default=True, help="Where it goes."
)
_version = click.option("--version", metavar="VERSION", help="The package's. Default: ONNX Runtime's.")


@click.group("export")
def command() -> None:
    """Write builds in another form."""


@command.command("web")
@_archives
@click.option("--into", type=OUTPUT_FOLDER, required=True, help="The folder to serve.")
@json_option
def web(archives: tuple[Path, ...], into: Path, as_json: bool) -> None:
    """Put WebAssembly modules and their loader into one folder.

    \f
    A build's folder has its id in its name, so a server may cache it for ever. Those of earlier exports stay,
    for pages that are still open.

    JSON: `folder` and `builds`.
    """

    builds = export_web(archives, into)
    text = f"{into / 'loader.mjs'} chooses among {', '.join(str(build['variant']) for build in builds)}"
    print_result({"folder": into, "builds": builds}, text, as_json=as_json)


@command.command("npm")
@_archives
@_out
@click.option("--name", help="The package's. Default: onnxruntime-wasm, or the one that it replaces.")
@_version
@click.option(
    "--replaces",
    type=click.Choice([WEB_PACKAGE, NODE_PACKAGE]),
    help="Have that package's interface, to stand in for it.",
)
@click.option(
    "--web-package", type=FOLDER, help=f"An installed {WEB_PACKAGE}, whose script a WebGPU build needs."
)
@click.option("--node-package", type=FOLDER, help=f"An installed {NODE_PACKAGE}, in place of npm's download.")
@json_option
def npm(
    archives: tuple[Path, ...],
    out: Path,
    name: str | None,
    version: str | None,
    replaces: str | None,
    web_package: Path | None,
    node_package: Path | None,
    as_json: bool,
) -> None:
    """Pack modules, or libraries for Node, for npm.

    \f
    A stand-in for `onnxruntime-web` ignores `wasmPaths` and `wasmBinary`, as libraries point those at
    Microsoft's files, and also `preferredOutputLocation` and the options of a single run. It has no `webgl`
    or `webnn`, and no script for a `<script>` tag.

    A stand-in for `onnxruntime-node` has the scripts and add-on of Microsoft's package, and downloads nothing
    at install. On Windows that add-on takes functions by number, so the build can have no provider besides
    DirectML that exports one, such as CUDA.

    JSON: `file` and `builds`.
    """

    is_for_node = (replaces or name) == NODE_PACKAGE
    if web_package if is_for_node else node_package:
        option, package = ("--web-package", WEB_PACKAGE) if is_for_node else ("--node-package", NODE_PACKAGE)
        raise InputError("usage", f"{option} serves a package that stands in for {package}.", "Leave it out.")
    if is_for_node:
        tarball, builds = export_node(archives, out, name, version, node_package)
    else:
        tarball, builds = export_npm(archives, out, name, version, replaces, web_package)
    print_result({"file": tarball, "builds": builds}, tarball, as_json=as_json)


@command.command("wheel")
@click.argument("archive", type=FILE)
@_out
@click.option("--name", help="The package's. Default: onnxruntime with the binding, or else libonnxruntime.")
@_version
@click.option("--tools", is_flag=True, help="Add onnxruntime.quantization, .transformers and .tools.")
@json_option
def wheel(
    archive: Path, out: Path, name: str | None, version: str | None, tools: bool, as_json: bool
) -> None:
    """Write a wheel of the Python binding or the C library.

    \f
    The tag follows from an audit. On Linux it is `manylinux`, from the newest glibc symbol in use and at
    least 2.17, or plain `linux` if `glibc` or `needed-libraries` does not pass. From macOS 11 a tag has only
    a major version, so 13.3 gives `macosx_14_0`. No vendor's library is in the wheel.

    JSON: `file` and `tag`.
    """

    file = export_wheel(archive, out, name, version, tools=tools)
    print_result({"file": file, "tag": file.stem.split("-", 2)[2]}, file, as_json=as_json)


@command.command("jar")
@_archives
@_out
@json_option
def jar(archives: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Write a JAR of the Java binding for desktops.

    \f
    The classes are for Java 8, and the libraries go into `ai/onnxruntime/native/SYSTEM-ARCH`.

    JSON: `file`.
    """

    file = export_jar(archives, out)
    print_result({"file": file}, file, as_json=as_json)


@command.command("aar")
@_archives
@_out
@json_option
def aar(archives: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Write an AAR of Android builds, with Prefab.

    \f
    Without the feature `java` it has no classes, and serves native code alone. Its `minSdkVersion` is the
    highest of the builds'.

    JSON: `file`.
    """

    file = export_aar(archives, out)
    print_result({"file": file}, file, as_json=as_json)


@command.command("swift")
@click.argument("archive", type=FILE)
@_out
@click.option(
    "--url", metavar="URL", help="Where its zip file will be served. Default: the package holds it."
)
@json_option
def swift(archive: Path, out: Path, url: str | None, as_json: bool) -> None:
    """Write a Swift package with an iOS build's XCFramework.

    \f
    With `--url`, the zip file goes beside the package, for you to upload. For a static build, a second target
    names the system's libraries.

    JSON: `folder`, `file` and `checksum`.
    """

    package = export_swift(archive, out, url)
    text = f"{package.folder}\n{package.file} has the checksum {package.checksum}"
    print_result(asdict(package), text, as_json=as_json)


@command.command("conan")
@click.argument("archive", type=FILE)
@click.option(
    "--reference", metavar="NAME[/VERSION][@USER[/CHANNEL]]", help="Default: onnxruntime, at its version."
)
@click.option("--remote", metavar="NAME", help="Also upload it to this remote of Conan's.")
@json_option
def conan(archive: Path, reference: str | None, remote: str | None, as_json: bool) -> None:
    """Put a build into Conan's cache as a binary package.

    \f
    One binary serves every compiler and build type. Its options are `shared`, `providers`, by default `cpu`,
    and `features`, by default `none`, which lists `custom-ops` and those that a host must request. A consumer
    below the build's oldest system gets an error. A universal build also serves each of its architectures.
    For pkg-config it is `libonnxruntime`, or `onnxruntime`.

    Builds that differ in none of these, as by a patch, need a reference each. Conan looks only at the newest
    revision of a recipe, so after upgrading ortbuild, export all of a reference's builds again, or none. Log
    in to a remote first, as Conan never prompts.

    JSON: `reference`, `package_id`, `settings`, `options` and `remote`.
    """

    package = export_conan(archive, reference, remote)
    if as_json:
        print_json(asdict(package))
        return
    click.echo(f"{package.reference}:{package.package_id}" + (f", uploaded to {remote}" if remote else ""))
    for name, value in (package.settings | package.options).items():
        click.echo(f"  {name}={value}")


@command.command("firefox")
@click.argument("archive", type=FILE)
@_out
@json_option
def firefox(archive: Path, out: Path, as_json: bool) -> None:
    """Write onnxruntime-TRIPLE.tar.zst, as Firefox's build takes it.

    \f
    With the feature `breakpad`, it also writes `target.crashreporter-symbols-onnxruntime.tar.zst`. That name
    is the same for every target, so give each its own `--out`.

    JSON: `file`.
    """

    file = export_firefox(archive, out)
    print_result({"file": file}, file, as_json=as_json)
