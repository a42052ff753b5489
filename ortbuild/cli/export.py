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
    """Put WebAssembly modules and their loader into one folder."""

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
    """Pack WebAssembly modules and the loader, or native libraries for Node, into a tarball for npm."""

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
    """Write the wheel onnxruntime, or for a build without the feature python, one of the C library."""

    file = export_wheel(archive, out, name, version, tools=tools)
    print_result({"file": file, "tag": file.stem.split("-", 2)[2]}, file, as_json=as_json)


@command.command("jar")
@_archives
@_out
@json_option
def jar(archives: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Write a JAR of the Java binding, with the libraries of these desktop builds."""

    file = export_jar(archives, out)
    print_result({"file": file}, file, as_json=as_json)


@command.command("aar")
@_archives
@_out
@json_option
def aar(archives: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Write an AAR of these Android builds, for Java, Kotlin and Prefab."""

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
    """Write a Swift package with an iOS build's XCFramework."""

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
    """Put a build into Conan's cache as a binary package."""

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
    """Write onnxruntime-TRIPLE.tar.zst, as Firefox's build takes it."""

    file = export_firefox(archive, out)
    print_result({"file": file}, file, as_json=as_json)
