"""Options that the commands around manifests share."""

import re

import click

from ortbuild.cli.options import (
    Decorator,
    list_option,
    option_group,
)
from ortbuild.release.query import QueryOptions

host_option = click.option(
    "--host", required=True, metavar="NAME|FILE", help="The application, or its definition in TOML."
)
api_option = click.option(
    "--api", type=int, metavar="N", help="The ORT_API_VERSION that it was compiled against."
)
commit_option = click.option(
    "--commit", metavar="HEX", help="The ONNX Runtime commit that it was compiled against."
)
expires_option = click.option(
    "--expires", metavar="90d|DATE|never", help="When clients stop taking the manifest."
)


def key_option(help: str, *, required: bool = False) -> Decorator:
    return click.option("--key", "keys", multiple=True, required=required, metavar="FILE|env:NAME", help=help)


def companion_option(metavar: str, help: str) -> Decorator:
    def pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
        found = [
            re.fullmatch(r"\s*([\w@./-]{1,100}?)\s*(?:[=@ ](?![=<>])|=(?=[<>])|(?=[=<>]))(.+)", v)
            for v in values
        ]
        if not all(found):
            raise click.BadParameter(f"Write it as {metavar}.")
        return {each[1]: each[2] for each in found if each}

    return click.option(
        "--companion", "companions", multiple=True, metavar=metavar, callback=pairs, help=help
    )


query_options = option_group(
    "query_flags",
    QueryOptions,
    host_option,
    click.option("--version", required=True, metavar="VERSION", help="Its release, such as 141.0b3."),
    click.option("--platform", metavar="NAME", help="Default: this machine's."),
    click.option("--arch", metavar="NAME", help="Default: this machine's."),
    list_option("--ep", "eps", "NAME,...", "Providers, best first."),
    list_option(
        "--feature",
        "features",
        "NAME,...",
        "Features that the host asks for, such as static, minimal or simd.",
    ),
    click.option("--model-set", metavar="NAME", help="The models that a reduced build must be for."),
    click.option(
        "--glibc",
        metavar="VERSION",
        help="`none` for musl. Default: this machine's, if no platform or arch is named.",
    ),
    click.option(
        "--os", metavar="VERSION", help="Of macOS, iOS or Windows, or Android's API level. Likewise."
    ),
    click.option("--cpu", metavar="NAME", help="The processor, such as x86-64-v3 or cortex-a72. Likewise."),
    click.option("--driver", metavar="VERSION", help="NVIDIA's. Likewise."),
    click.option("--cuda-arch", metavar="NUMBER", help="The card's compute capability. Likewise."),
    list_option("--device", "devices", "KIND[:VENDOR],...", "Such as gpu:nvidia, npu or none. Likewise."),
    list_option(
        "--library",
        "libraries",
        "NAME,...",
        "The vendor's libraries that the machine has. Default: not checked.",
    ),
    companion_option("NAME=VERSION", "A library that the host uses with the runtime."),
    api_option,
    commit_option,
)
