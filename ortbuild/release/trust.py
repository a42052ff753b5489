"""Ed25519 keys, and signatures of manifests. docs/reference/formats.md specifies the signed bytes."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ortbuild.release.model import Manifest, Signed, timestamp
from ortbuild.util.errors import CheckFailed, InputError, summarize
from ortbuild.util.files import read_text
from ortbuild.util.secrets import PASSWORD_VARIABLE

_PREFIX = b"ortbuild-manifest-1\n"
_KEY_LIMIT = 100_000
_MAX_SIGNATURES = 100
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----(.+?)-----END \1-----", re.DOTALL)
# What names no file or variable may be the key itself, or its password. Only these are surely names.
_FILE_NAME = re.compile(r".*\.(pem|pub|key)")
_VARIABLE_NAME = re.compile(r"([A-Z0-9]+_)*(KEYS?|PEM)(_[A-Z0-9]+)*")
_GENERATE_ADVICE = "Make one with `openssl genpkey -algorithm ed25519 -out private.pem`."
_EXTRACT_ADVICE = "Extract the public key with `openssl pkey -in private.pem -pubout -out public.pem`."

KeySource = str | Path | bytes
"""A file, `env:VARIABLE`, or the PEM text itself."""


def load_private_keys(sources: Iterable[KeySource]) -> list[Ed25519PrivateKey]:
    """Every key of each source, once. A public key may stand beside them."""
    keys = []
    for blocks in map(_read_pem, sources):
        keys += [
            _private_key(*block) for block in [each for each in blocks if "PRIVATE" in each[1]] or blocks
        ]
    return list({key_id(key.public_key()): key for key in keys}.values())


def load_public_keys(sources: Iterable[KeySource]) -> list[Ed25519PublicKey]:
    return [_public_key(*block) for source in sources for block in _read_pem(source)]


def _private_key(label: str, kind: str, pem: bytes) -> Ed25519PrivateKey:
    if "PRIVATE" not in kind:
        raise InputError(
            "bad-key", f"{label} is not a private key.", f"Signing needs one. {_GENERATE_ADVICE}"
        )
    password = os.environ.get(PASSWORD_VARIABLE, "").encode() if "ENCRYPTED" in kind else None
    try:
        key = serialization.load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if password is not None:
            advice = f"Set {PASSWORD_VARIABLE} to its password."
            raise InputError("bad-key", f"{label} cannot be decrypted.", advice) from None
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            "bad-key", f"{label} is not an Ed25519 key as OpenSSL writes them.", _GENERATE_ADVICE
        )
    return key


def _public_key(label: str, kind: str, pem: bytes) -> Ed25519PublicKey:
    if "PRIVATE" in kind:
        raise InputError(
            "bad-key", f"{label} is a private key, which a client must not hold.", _EXTRACT_ADVICE
        )
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(
            "bad-key", f"{label} is not an Ed25519 public key.", f"{_GENERATE_ADVICE} {_EXTRACT_ADVICE}"
        )
    return key


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def signed_bytes(signed: Signed) -> bytes:
    document = signed.model_dump(exclude_unset=True)
    return _PREFIX + json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def sign(manifest: Manifest, keys: Sequence[Ed25519PrivateKey]) -> Manifest:
    """Add a signature for each key, keeping those of other keys."""
    data = signed_bytes(manifest.signed)
    added = {key_id(key.public_key()): base64.b64encode(key.sign(data)).decode() for key in keys}
    others = [each for each in manifest.signatures if str(each.get("key")) not in added]
    signatures = [*others, *({"key": name, "signature": value} for name, value in added.items())]
    return manifest.model_copy(update={"signatures": signatures})


def signers(manifest: Manifest, keys: Sequence[Ed25519PublicKey]) -> set[str]:
    """The ids of those `keys` that have a valid signature."""
    trusted, data, valid = {key_id(key): key for key in keys}, signed_bytes(manifest.signed), set()
    for each in manifest.signatures[:_MAX_SIGNATURES]:
        try:
            trusted[each["key"]].verify(base64.b64decode(each["signature"], validate=True), data)
            valid.add(each["key"])
        except (InvalidSignature, KeyError, ValueError, TypeError):
            continue
    return valid


def verify(manifest: Manifest, keys: Sequence[Ed25519PublicKey], label: str) -> set[str]:
    if valid := signers(manifest, keys):
        return valid
    if not manifest.signatures:
        advice = "Its publisher signs it with `ortbuild manifest sign`."
        raise CheckFailed("missing-signature", f"{label} is not signed.", advice)
    signed_by = [str(each.get("key")) for each in manifest.signatures]
    if set(signed_by).isdisjoint(map(key_id, keys)):
        names = summarize(name[:16] for name in signed_by)
        message = f"{label} is signed only by keys that are not trusted: {names}."
        raise CheckFailed("wrong-key", message, "Check that these are the right manifest and the right keys.")
    message = f"{label} has been changed since it was signed."
    raise CheckFailed("bad-signature", message, "Do not use it. Download it again.")


def envelope(statement: bytes, keys: Sequence[Ed25519PrivateKey]) -> dict[str, object]:
    """Sign an in-toto statement in a DSSE envelope."""
    kind = b"application/vnd.in-toto+json"
    data = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(statement), statement)
    return {
        "payloadType": kind.decode(),
        "payload": base64.b64encode(statement).decode(),
        "signatures": [
            {"keyid": key_id(key.public_key()), "sig": base64.b64encode(key.sign(data)).decode()}
            for key in keys
        ],
    }


def parse_expiry(text: str, now: datetime) -> str | None:
    """Parse `90d`, `12h`, a date or a time into a timestamp. `never` gives None."""
    text = text.strip()
    if text.lower() == "never":
        return None
    try:
        if span := re.fullmatch(r"(\d{1,5})\s*([dh])", text.lower()):
            moment = now + timedelta(hours=int(span[1]) * (24 if span[2] == "d" else 1))
        else:
            moment = datetime.fromisoformat(text.upper())
        stamp = timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        advice = "Write it like 90d, 2030-01-31 or never."
        raise InputError("usage", f"{text!r} is not an expiry.", advice) from None
    if moment.year < now.year - 1 or stamp <= timestamp(now):
        raise InputError("usage", f"The expiry {text} has passed.", "Give a later one.")
    return stamp


def _read_pem(source: KeySource) -> list[tuple[str, str, bytes]]:
    """For each PEM block: a label that is safe to print, its type, and the block."""
    if isinstance(source, bytes) or "-----BEGIN" in str(source):
        label, text = "The key", source.decode(errors="replace") if isinstance(source, bytes) else str(source)
    elif isinstance(source, str) and source.startswith("env:"):
        label, text = f"The key in {source[4:]}", os.environ.get(source[4:], "")
        if not text.strip():
            name = source[4:] if _VARIABLE_NAME.fullmatch(source[4:]) else "The variable after `env:`"
            advice = "Set it to the key's PEM text, and give its name with no `$`."
            raise InputError("bad-key", f"{name} is not set.", advice)
    elif not (os.path.lexists(source) or _FILE_NAME.fullmatch(str(source))):
        advice = f"Give its file, or env:NAME. Its password goes in {PASSWORD_VARIABLE}."
        raise InputError("unreadable-file", "Cannot read a key: there is no such file.", advice)
    else:
        label, text = f"The key {source}", read_text(Path(source), limit=_KEY_LIMIT, what="key")
    blocks = _PEM.findall(text)
    if not blocks or len(blocks) != text.count("-----BEGIN"):
        raise InputError("bad-key", f"{label} is not in PEM.", "Give the key's file as OpenSSL wrote it.")
    # A secret store may have turned the line breaks into spaces, or into a backslash and an n.
    bodies = ((kind, "".join(body.replace("\\n", "").split())) for kind, body in blocks)
    return [
        (label, kind, f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n".encode())
        for kind, body in bodies
    ]
