"""Run the recipe's signing command on an archive's libraries, and pack the result as a build of its own."""

import base64
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ortbuild.archive.apple import XCFRAMEWORK
from ortbuild.archive.read import symbols_of, unpack_archive, unpack_symbols
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.binary.timestamp import library_lacks_timestamp, signature_lacks_timestamp
from ortbuild.recipe.plan import Signing
from ortbuild.recipe.tables import platform_row
from ortbuild.util import process
from ortbuild.util.errors import BuildError, InputError, MissingTool, Problem, summarize
from ortbuild.util.files import hash_file, hash_value, temporary_folder
from ortbuild.util.reporter import Reporter
from ortbuild.util.secrets import SIGNING_VARIABLES, scrub

_SECONDS = 1800
# A bundle with no executable has its signature in files: a list of hashes, and beside it the certificate.
_BUNDLE_SEAL, _BUNDLE_SIGNATURE = "_CodeSignature/CodeResources", "CodeSignature"
_PLACEHOLDER = re.compile(r"\{file\}|\$\{?(\w+)\}?")


@dataclass(frozen=True)
class Signer:
    command: tuple[str, ...]
    secrets: Mapping[str, str] = field(repr=False)
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def sign_archive(
        self,
        archive: Path,
        work: Path,
        reporter: Reporter = Reporter(),  # noqa: B008
    ) -> tuple[Record, Path]:
        """Write the signed archive and its symbols into `work`."""
        record, top = unpack_archive(archive, work / "unpacked")
        subjects = _subjects(record, top)
        if record.unsigned_id or not subjects:
            what = (
                "is signed already" if record.unsigned_id else "is a static library, which takes no signature"
            )
            advice = "Sign an unsigned shared build, or an XCFramework."
            raise InputError("not-signable", f"{archive.name} {what}.", advice)
        for subject, holder in subjects.items():
            self._sign(subject, holder)
        if undated := [subject.name for subject, holder in subjects.items() if _lacks_timestamp(holder)]:
            reporter.note(
                f"The signature of {summarize(dict.fromkeys(undated))} has no timestamp, so it lapses with "
                "its certificate. Add `--timestamp` for codesign, or `/tr URL /td sha256` for signtool"
            )
        # Every file, as a static XCFramework's seal is the same whoever signs it.
        digests = [hash_file(file) for file in sorted(top.rglob("*"), key=Path.as_posix) if file.is_file()]
        signed = record.model_copy(update={"id": hash_value([record.id, digests]), "unsigned_id": record.id})
        if symbols_of(archive).is_file():
            unpack_symbols(symbols_of(archive), record, work / "symbols")
            write_symbols(work / "symbols", signed, work)
        return signed, write_archive(top, signed, work)

    def _sign(self, subject: Path, holder: Path) -> None:
        before = holder.is_file() and hash_file(holder)
        # Only this user can enter it, and it is outside the cache, which CI may upload.
        with temporary_folder() as private:
            variables = dict(self.secrets) | {name: str(private / name) for name in self.files}
            for name, data in self.files.items():
                (private / name).write_bytes(data)

            def filled(word: re.Match[str]) -> str:
                return variables.get(word[1], word[0]) if word[1] else str(subject)

            finished = process.run(
                [_PLACEHOLDER.sub(filled, word) for word in self.command],
                env=process.clean_environment(network=True) | variables,
                timeout=_SECONDS,
            )
        if finished.ok and holder.is_file() and hash_file(holder) != before:
            return
        output = finished.output.strip()
        for name, value in sorted(self.secrets.items(), key=lambda pair: -len(pair[1])):
            output = output.replace(value, f"${name}")
        outcome = f"did not change {holder.name}" if finished.ok else f"failed on {subject.name}"
        raise BuildError(
            "signing-failed",
            f"The signing command {outcome}: {scrub(output)[-1000:]}".removesuffix(": "),
            "It must sign {file} in place. Fix it under [[signing]] in the recipe, or pass --no-sign.",
        )


def _subjects(record: Record, top: Path) -> dict[Path, Path]:
    """What to sign, from the inside out, each with the file that must change."""
    libraries = [] if record.is_static else [top / name for name in record.binaries_and_bindings]
    if not platform_row(record.platform).framework:
        return {library: library for library in libraries}
    # Apple signs a framework as a whole. Xcode checks the XCFramework's signature, which seals all in it.
    bundle = top / XCFRAMEWORK
    return {library.parent: library for library in libraries} | {bundle: bundle / _BUNDLE_SEAL}


def _lacks_timestamp(holder: Path) -> bool:
    if not holder.match(_BUNDLE_SEAL):
        return library_lacks_timestamp(holder.read_bytes(), holder.name)
    signature = holder.with_name(_BUNDLE_SIGNATURE)
    return signature.is_file() and signature_lacks_timestamp(signature.read_bytes())


def prepare_signer(signing: Signing) -> Signer:
    """Refuse now, and not after the compile, if the command cannot run."""
    advice = "or pass --no-sign."
    rows = (line.partition("=") for line in os.environ.get(SIGNING_VARIABLES, "").splitlines())
    table = {name.strip(): value for name, _, value in rows}
    values = {
        name: os.environ.get(name) or table.get(name, "") for name in (*signing.environment, *signing.files)
    }
    found = [
        Problem(
            "missing-variable",
            f"The signing command needs {name}, which is not set.",
            f"Set it, or give {SIGNING_VARIABLES} a line {name}=VALUE, {advice}",
        )
        for name, value in values.items()
        if not value
    ]
    if not shutil.which(signing.command[0]):
        message = f"The signing command {signing.command[0]} was not found."
        found.append(Problem("missing-tool", message, f"Install it, {advice}"))
    if found:
        raise MissingTool.of(found)
    files = {name: _decoded(name, values[name]) for name in signing.files}
    return Signer(signing.command, {name: values[name] for name in signing.environment}, files)


def _decoded(name: str, text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InputError("bad-secret", f"{name} is not base64.", "Set it to `base64 -w0 FILE`.") from None
