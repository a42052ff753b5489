"""An in-toto statement with SLSA provenance: what a build was made from, and by whom."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ortbuild import __version__
from ortbuild.archive.attestations.upstream import first_url
from ortbuild.archive.masking import masked
from ortbuild.archive.record import Record, SourceRecord
from ortbuild.recipe.plan import DebianFile, GitCommit, WheelFile
from ortbuild.util.secrets import scrub

BUILD_TYPE = "urn:ortbuild:build:1"
_Json = dict[str, Any]
_REQUEST = {
    *("recipe", "variant", "platform", "arch", "eps", "features", "source_set"),
    *("operators", "model_set", "flags", "slice_flags", "own_rows", "imported"),
}
_SETTINGS = {
    *("id", "unsigned_id", "slices", "cmake", "toolchain", "sdks"),
    *("unity", "plain", "skipped_patches", "custom_ops"),
}


def make_statement(
    record: Record,
    name: str,
    digest: str,
    recipe_files: Sequence[tuple[str, str]],
    sbom: _Json,
    environment: Mapping[str, str],
    *,
    cached: bool,
) -> _Json:
    builder, run = _builder(environment)
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(name, digest)],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": record.model_dump(mode="json", include=_REQUEST),
                "internalParameters": record.model_dump(mode="json", include=_SETTINGS) | {"cached": cached},
                "resolvedDependencies": [
                    *(_resource(f"recipe:{file}", sha256) for file, sha256 in recipe_files),
                    *map(_source, record.sources),
                    *(_resource(patch.name, patch.sha256) for patch in record.patches),
                ],
            },
            "runDetails": {
                "builder": {"id": builder, "version": {"ortbuild": __version__}},
                "metadata": {"invocationId": run} if run else {},
                "byproducts": [sbom],
            },
        },
    }


def sbom_byproduct(name: str, data: bytes) -> _Json:
    return _resource(name, hashlib.sha256(data).hexdigest())


def publishable(statement: _Json, record: Record, sbom: _Json) -> _Json:
    """A copy with no secret or local path, and without the hash of an SBOM that has since been replaced."""
    copy: _Json = json.loads(json.dumps(statement))
    definition, details = copy["predicate"]["buildDefinition"], copy["predicate"]["runDetails"]
    for key in ("externalParameters", "internalParameters"):
        definition[key] = _scrubbed(masked(definition[key], msvc=record.is_msvc))
    details["byproducts"] = [
        each for each in details["byproducts"] if each["name"] != sbom["name"] or each == sbom
    ]
    copy["predicate"]["runDetails"] = _scrubbed(details)
    return copy


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_scrubbed, value))
    return scrub(value) if isinstance(value, str) else value


def _resource(name: str, sha256: str) -> _Json:
    return {"name": name, "digest": {"sha256": sha256}}


def _source(source: SourceRecord) -> _Json:
    kind, _, value = source.pin.partition(":")
    algorithm = {"git": "gitCommit", "tree": "ortbuildTree"}.get(kind, kind)
    uri = _fetched_from(source)
    return {"name": source.name, "digest": {algorithm: value}} | ({"uri": uri} if uri else {})


def _fetched_from(source: SourceRecord) -> str | None:
    url = first_url(source)
    match source.origin:
        case DebianFile(package=package, version=version, file=file):
            arch = "" if file.endswith(".deb") else "arch=source&"
            file_name = quote(file.rpartition("/")[2])
            return f"pkg:deb/debian/{quote(package)}@{quote(version)}?{arch}file_name={file_name}"
        case WheelFile(file=file) as wheel:
            return "pkg:pypi/{}@{}?file_name={}".format(*map(quote, (*wheel.parts[:2], file)))
        case GitCommit(commit=commit) if url:
            return f"git+{url}@{commit}"
    return url


def _builder(environment: Mapping[str, str]) -> tuple[str, str | None]:
    """The builder's id and the URL of this CI run, if there is one."""
    get = environment.get
    if (server := get("GITHUB_SERVER_URL")) and (run_id := get("GITHUB_RUN_ID")):
        run = f"{get('GITHUB_REPOSITORY')}/actions/runs/{run_id}/attempts/{get('GITHUB_RUN_ATTEMPT')}"
        return f"{server}/{get('GITHUB_WORKFLOW_REF')}", f"{server}/{run}"
    if (root := get("TASKCLUSTER_ROOT_URL")) and get("TASK_ID"):
        return root, f"{root.rstrip('/')}/tasks/{get('TASK_ID')}/runs/{get('RUN_ID', '0')}"
    return "urn:ortbuild:builder:local", None
