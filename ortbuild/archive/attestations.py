"""The CycloneDX SBOM and SLSA provenance that are written beside an archive."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ortbuild import __version__
from ortbuild.archive.read import read_record
from ortbuild.archive.record import Record, SourceRecord
from ortbuild.recipe.plan import PROTOC, RUNTIME, DebianFile, GitCommit, WebFile, WheelFile
from ortbuild.recipe.rows import read_tables
from ortbuild.util.files import hash_file
from ortbuild.util.outputs import OutputKind

SBOM, PROVENANCE, SIGNED_PROVENANCE = ".cdx.json", ".intoto.json", ".intoto.jsonl"
_BUILD_TYPE = "urn:ortbuild:build:1"
SBOM_FILE = OutputKind.matching("an SBOM", rb'\{\s*"bomFormat":.*"ortbuild:id"')
PROVENANCE_FILE = OutputKind.matching("provenance", rb'\{\s*"_type":.*"%b"' % _BUILD_TYPE.encode())
_ALGORITHMS = {"sha256": "SHA-256", "sha1": "SHA-1"}
_SELECTION = {"recipe", "variant", "platform", "arch", "eps", "features", "source_set", "operators"}
_SETTINGS = {"cmake", "toolchain", "sdks", "unity", "custom_ops", "slices", "unsigned_id"}


def write_attestations(archive: Path, *, reused: bool) -> None:
    """Write both files. A reused archive keeps its provenance, which may be from the run that built it."""
    record, digest = read_record(archive), hash_file(archive)
    sbom = sbom_bytes(record, digest)
    SBOM_FILE.write(archive.with_name(archive.name + SBOM), sbom)
    if not (reused and read_provenance(archive, digest)):
        statement = _statement(record, archive.name, digest, sbom, reused, os.environ)
        PROVENANCE_FILE.write(archive.with_name(archive.name + PROVENANCE), _json_bytes(statement))


def read_provenance(archive: Path, digest: str) -> bytes | None:
    try:
        data = archive.with_name(archive.name + PROVENANCE).read_bytes()
        return data if json.loads(data)["subject"][0]["digest"]["sha256"] == digest else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def sbom_bytes(record: Record, digest: str) -> bytes:
    """The SBOM has no timestamp, so an archive always gets the same one."""
    # An empty source and the protobuf compiler contribute nothing to the library.
    linked = [s for s in record.sources if s.name == RUNTIME or (s.origin and s.name != PROTOC)]
    components = [_component(source, record) for source in linked]
    components += [
        {"type": "library", "bom-ref": f"toolchain:{name}", "name": name, "version": record.toolchain[name]}
        for name in ("libstdc++", "emscripten")
        if name in record.toolchain and not record.is_static
    ]
    components += [
        {"type": "library", "bom-ref": f"custom:{ops.name}", "name": ops.name} for ops in record.custom_ops
    ]
    components += [
        {
            "type": "library",
            "bom-ref": f"sdk:{name}",
            "name": name,
            "version": identity.partition(" ")[0],
            "scope": "optional",
        }
        for name, identity in record.sdks.items()
        if name != "dump-syms"
    ]
    subject = {
        "type": "library",
        "bom-ref": record.id,
        "name": f"onnxruntime-{record.variant}",
        "version": record.version,
        "hashes": [{"alg": "SHA-256", "content": digest}],
        "properties": [{"name": "ortbuild:id", "value": record.id}],
    }
    tools = {"components": [{"type": "application", "name": "ortbuild", "version": __version__}]}
    return _json_bytes(
        {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"sha256:{digest}").urn,
            "version": 1,
            "metadata": {"tools": tools, "component": subject},
            "components": components,
            "dependencies": [{"ref": record.id, "dependsOn": [each["bom-ref"] for each in components]}],
        }
    )


def _component(source: SourceRecord, record: Record) -> dict[str, Any]:
    tables = read_tables()
    row = tables["runtime"] if source.name == RUNTIME else tables["dependencies"].get(source.name, {})
    component: dict[str, Any] = {"type": "library", "bom-ref": source.name, "name": source.name}
    component |= {"version": source.version, "purl": _purl(source)}
    kind, _, value = source.pin.partition(":")
    if kind in _ALGORITHMS:
        component["hashes"] = [{"alg": _ALGORITHMS[kind], "content": value}]
    if "licence" in row:
        component["licenses"] = [{"expression": row["licence"]}]
    if patches := [patch for patch in record.patches if patch.source == source.name]:
        diffs = ({"text": {"content": f"{patch.name} sha256:{patch.sha256}"}} for patch in patches)
        component["pedigree"] = {"patches": [{"type": "unofficial", "diff": diff} for diff in diffs]}
    return component


def _purl(source: SourceRecord) -> str:
    generic = f"pkg:generic/{quote(source.name)}@{quote(source.version)}"
    match source.origin:
        case DebianFile(package=package, version=version, file=file):
            qualifier = "" if file.endswith(".deb") else "?arch=source"
            return f"pkg:deb/debian/{quote(package)}@{quote(version)}{qualifier}"
        case WheelFile() as wheel:
            return "pkg:pypi/{}@{}".format(*map(quote, wheel.parts[:2]))
        case GitCommit((url, *_), commit):
            return f"{generic}?vcs_url={quote(f'git+{url}@{commit}', safe='')}"
        case WebFile((url, *_)):
            return f"{generic}?download_url={quote(url, safe='')}"
    return generic


def _statement(
    record: Record, name: str, digest: str, sbom: bytes, reused: bool, environment: Mapping[str, str]
) -> dict[str, Any]:
    def dependency(source: SourceRecord) -> dict[str, Any]:
        kind, _, value = source.pin.partition(":")
        algorithm = {"git": "gitCommit", "tree": "ortbuildTree"}.get(kind, kind)
        return {"name": source.name, "uri": _purl(source), "digest": {algorithm: value}}

    builder, run = _builder(environment)
    patches = ({"name": patch.name, "digest": {"sha256": patch.sha256}} for patch in record.patches)
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": {"sha256": digest}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": _BUILD_TYPE,
                "externalParameters": record.model_dump(mode="json", include=_SELECTION),
                "internalParameters": record.model_dump(mode="json", include={"id", *_SETTINGS})
                | {"cached": reused},
                "resolvedDependencies": [*map(dependency, record.sources), *patches],
            },
            "runDetails": {
                "builder": {"id": builder, "version": {"ortbuild": __version__}},
                "metadata": {"invocationId": run} if run else {},
                "byproducts": [{"name": name + SBOM, "digest": {"sha256": hashlib.sha256(sbom).hexdigest()}}],
            },
        },
    }


def _builder(environment: Mapping[str, str]) -> tuple[str, str | None]:
    """The builder's id and the URL of this CI run, if there is one."""
    get = environment.get
    if (server := get("GITHUB_SERVER_URL")) and (run_id := get("GITHUB_RUN_ID")):
        run = f"{get('GITHUB_REPOSITORY')}/actions/runs/{run_id}/attempts/{get('GITHUB_RUN_ATTEMPT')}"
        return f"{server}/{get('GITHUB_WORKFLOW_REF')}", f"{server}/{run}"
    if (root := get("TASKCLUSTER_ROOT_URL")) and get("TASK_ID"):
        return root, f"{root.rstrip('/')}/tasks/{get('TASK_ID')}/runs/{get('RUN_ID', '0')}"
    return "urn:ortbuild:builder:local", None


def _json_bytes(document: object) -> bytes:
    return (json.dumps(document, indent=2, sort_keys=True) + "\n").encode()
