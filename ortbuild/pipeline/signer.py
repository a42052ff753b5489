"""Run the recipe's signing command on an archive's libraries, and pack the result as a build of its own."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ortbuild.archive.read import symbols_of, unpack_archive, unpack_symbols
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.recipe.plan import Signing
from ortbuild.recipe.tables import platform_row
from ortbuild.util import process
from ortbuild.util.errors import BuildError, InputError, MissingTool, Problem
from ortbuild.util.files import hash_file, hash_value
from ortbuild.util.secrets import scrub

_SECONDS = 1800
_PLACEHOLDER = re.compile(r"\{file\}|\$\{?(\w+)\}?")


@dataclass(frozen=True)
class Signer:
    command: tuple[str, ...]
    secrets: Mapping[str, str] = field(repr=False)

    def sign_archive(self, archive: Path, work: Path) -> tuple[Record, Path]:
        """Write the signed archive and its symbols into `work`."""
        record, top = unpack_archive(archive, work / "unpacked")
        if record.unsigned_id or record.is_static:
            what = (
                "is signed already" if record.unsigned_id else "is a static library, which takes no signature"
            )
            raise InputError("not-signable", f"{archive.name} {what}.", "Sign an unsigned shared build.")
        for name in record.binaries:
            # Apple signs a framework as a whole.
            self._sign(
                (top / name).parent if platform_row(record.platform).framework else top / name, top / name
            )
        digests = [hash_file(top / name) for name in record.binaries]
        signed = record.model_copy(update={"id": hash_value([record.id, digests]), "unsigned_id": record.id})
        if symbols_of(archive).is_file():
            unpack_symbols(symbols_of(archive), record, work / "symbols")
            write_symbols(work / "symbols", signed, work)
        return signed, write_archive(top, signed, work)

    def _sign(self, subject: Path, library: Path) -> None:
        def filled(word: re.Match[str]) -> str:
            return self.secrets.get(word[1], word[0]) if word[1] else str(subject)

        before = hash_file(library)
        finished = process.run(
            [_PLACEHOLDER.sub(filled, word) for word in self.command],
            env=process.clean_environment(network=True) | dict(self.secrets),
            timeout=_SECONDS,
        )
        if finished.ok and library.is_file() and hash_file(library) != before:
            return
        output = finished.output.strip()
        for name, value in sorted(self.secrets.items(), key=lambda pair: -len(pair[1])):
            output = output.replace(value, f"${name}")
        outcome = f"did not change {library.name}" if finished.ok else f"failed on {library.name}"
        raise BuildError(
            "signing-failed",
            f"The signing command {outcome}: {scrub(output)[-1000:]}".removesuffix(": "),
            "It must sign {file} in place. Fix it under [[signing]] in the recipe, or pass --no-sign.",
        )


def prepare_signer(signing: Signing) -> Signer:
    """Refuse now, and not after the compile, if the command cannot run."""
    advice = "or pass --no-sign."
    found = [
        Problem(
            "missing-variable", f"The signing command needs {name}, which is not set.", f"Set it, {advice}"
        )
        for name in signing.environment
        if not os.environ.get(name)
    ]
    if not shutil.which(signing.command[0]):
        message = f"The signing command {signing.command[0]} was not found."
        found.append(Problem("missing-tool", message, f"Install it, {advice}"))
    if found:
        raise MissingTool.of(found)
    return Signer(signing.command, {name: os.environ[name] for name in signing.environment})
