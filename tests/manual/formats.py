"""The blocks of docs/reference/formats.md and checks.md, from classes, constants and docstrings."""

import dataclasses
import inspect
import pkgutil
import typing

from pydantic import BaseModel

from ortbuild.archive.record import Record
from ortbuild.audit.rules import _RULES
from ortbuild.checks.result import Check
from ortbuild.release import model
from ortbuild.release.check import check_manifest
from tests.manual.markdown import attribute_docstrings, names, paragraphs, summary, table

RUNNING_CHECKS = {
    "contents": "verify.contents:check_contents",
    "load": "verify.loading:check_load",
    "providers": "verify.loading:check_providers",
    "known-answers": "verify.known_answers:check_known_answers",
    "unload": "verify.loading:check_unload",
    "processor": "verify.processor:check_processor",
    "cmake-consumer": "verify.consumer:check_consumer",
    "hosts": "verify.hosts:check_hosts",
    "module": "verify.web.standard:_check_module",
    "ep:NAME": "verify.providers:check_provider",
    "fallback": "verify.providers:check_fallback",
    "plugins": "verify.loading:check_plugins",
    "python": "verify.bindings.checks:_check_python",
    "java": "verify.bindings.checks:_check_java",
    "consumer:BINARY": "audit.consumers:check_consumer",
    "model:FILE": "verify.models:check_model",
    "conformance": "verify.conformance:check_conformance",
}
_BYTE_LIMITS = {
    "A recipe": "recipe.parse:_SIZE_LIMIT",
    "A patch": "sources.diff:MAX_BYTES",
    "An operator config": "pipeline.reduce.config:CONFIG_LIMIT",
    "A profile, unpacked": "recipe.profile:TEXT_LIMIT",
    "An `.npz` file of inputs": "verify.inputs:INPUTS_LIMIT",
    "A download, or a file to publish": "util.download:MAX_BYTES",
    "A source, unpacked": "util.unpack:MAX_BYTES",
    "A file in a git commit": "sources.snapshot:_MAX_OBJECT_BYTES",
    "An archive, unpacked": "archive.read:UNPACKED_LIMIT",
    "Its build record": "archive.read:RECORD_LIMIT",
    "Its compression window": "archive.containers:_WINDOW_LIMIT",
    "A file to audit": "binary.formats:_FILE_LIMIT",
    "A file to measure": "size.inputs:FILE_LIMIT",
    "A licence to import": "pipeline.importing.run:_LICENCE_LIMIT",
    "A manifest": "release.file:MANIFEST_LIMIT",
    "A host's definition": "release.hosts:DEFINITION_LIMIT",
    "A file of keys": "release.trust:_KEY_LIMIT",
    "A build that gets deltas, unpacked": "release.delta:_MAX_BYTES",
    "An entry of the shared cache": "stores.shared:LARGEST",
}
_COUNT_LIMITS = {
    "Recipes in a chain of `extends`": "recipe.load:DEPTH_LIMIT",
    "Depth of a folder of patches": "recipe.patch_folders:_MAX_DEPTH",
    "Files of a set of custom operators": "recipe.model:CUSTOM_FILES_LIMIT",
    "Members of a source": "util.unpack:MAX_MEMBERS",
    "Depth of its folders": "util.unpack:MAX_DEPTH",
    "Nodes of a model": "model.graph:NODE_LIMIT",
    "Depth of its graphs and functions": "model.graph:DEPTH_LIMIT",
    "Elements of a generated input": "verify.models:_ELEMENT_LIMIT",
    "Binaries in a folder to audit": "audit.run:BINARIES_LIMIT",
    "Characters of a version or range": "release.versions:_MAX_LENGTH",
    "Signatures of a manifest that are tried": "release.trust:_MAX_SIGNATURES",
}


def _named(path):
    return pkgutil.resolve_name(f"ortbuild.{path}")


def _keys(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind.model_fields) if inspect.isclass(kind) and issubclass(kind, BaseModel) else []


def _inner_keys(annotation):
    if arguments := typing.get_args(annotation):
        return next(filter(None, map(_inner_keys, arguments)), [])
    return _keys(annotation)


def _fields(kind, *, inner=False):
    """A row for each key that has something to say, and a line for those whose names say it."""
    own = [each for each in reversed(kind.__mro__) if each.__module__.startswith("ortbuild")]
    texts = {key: text for each in own for key, text in attribute_docstrings(each).items()}
    if inner:
        for key, field in kind.model_fields.items():
            if keys := _inner_keys(field.annotation):
                texts[key] = f"`{{{', '.join(keys)}}}`. {texts.get(key, '')}"
    plain = [key for key in _keys(kind) if key not in texts]
    rows = [(f"`{key}`", texts[key]) for key in _keys(kind) if key in texts]
    return table(("Key", "Meaning"), rows) + (f"\n\nIt also has {names(plain)}." if plain else "")


def _size(count):
    unit, size = next(each for each in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)) if count >= each[1])
    return f"{count / size:.0f} {unit}"


def format_blocks():
    parts = {
        "The file": model.Manifest,
        "`signed`": model.Signed,
        "A host": model.HostApp,
        "A row of its `api`": model.HostApi,
        "An entry": model.Entry,
        "Its `requires`": model.Requires,
        "One of its `deltas`": model.Delta,
        "Its `web`": model.WebFiles,
        "A member of `revoked`": model.Revocation,
    }
    limits = [(what, _size(_named(path))) for what, path in _BYTE_LIMITS.items()]
    limits += [(what, f"{_named(path):,}") for what, path in _COUNT_LIMITS.items()]
    opt_in = f"{names(model.OPT_IN_FEATURES)}, and for a static library {names(model.ABI_FEATURES)}"
    return {
        "record": _fields(Record, inner=True),
        "manifest": "\n\n".join(
            f"**{name}.** {summary(kind)}\n\n{_fields(kind)}" for name, kind in parts.items()
        ),
        "features": f"- Opt-in, which only a host that requests them gets: {opt_in}.\n"
        f"- Binding, without which a host that requests them gets no build: {names(model.BINDING_FEATURES)}.",
        "limits": table(("What", "Limit"), limits),
    }


def check_blocks():
    running = ((f"`{name}`", summary(_named(path))) for name, path in RUNNING_CHECKS.items())
    details = inspect.cleandoc(check_manifest.__doc__.replace("\f", "\0")).partition("\0")[2]
    return {
        "result": _fields(Check),
        "audit": table(("Check", "Rule"), ((f"`{name}`", summary(rule)) for name, rule in _RULES.items())),
        "verify": table(("Check", "Passes if"), running),
        "manifest": paragraphs(details),
    }
