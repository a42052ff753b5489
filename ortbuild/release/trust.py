"""Ed25519 keys, and signatures of manifests. docs/trust.md specifies the bytes that are signed."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ortbuild.release.model import Manifest, Signed, timestamp
from ortbuild.util.errors import CheckFailed, InputError, some
from ortbuild.util.files import read_text

PASSWORD = "ORTBUILD_KEY_PASSWORD"
_PREFIX = b"ortbuild-manifest-1\n"
_KEY_LIMIT = 100_000
_MOST_SIGNATURES = 100
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----(.+?)-----END \1-----", re.DOTALL)
_MAKE = "Make one with `openssl genpkey -algorithm ed25519 -out private.pem`."
_EXTRACT = "Write its public half with `openssl pkey -in private.pem -pubout -out public.pem`."

KeySource = str | Path | bytes
"""A file, `env:VARIABLE`, or the PEM text itself."""


def load_private(source: KeySource) -> Ed25519PrivateKey:
    label, kind, pem = _read(source)
    if "PRIVATE" not in kind:
        raise InputError(
            "bad-key", f"{label} is not a private key.", f"Signing needs the private half. {_MAKE}"
        )
    password = os.environ.get(PASSWORD, "").encode() if "ENCRYPTED" in kind else None
    try:
        key = serialization.load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if password is not None:
            raise InputError(
                "bad-key", f"{label} cannot be decrypted.", f"Set {PASSWORD} to its password."
            ) from None
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError("bad-key", f"{label} is not an Ed25519 key as OpenSSL writes them.", _MAKE)
    return key


def load_public(source: KeySource) -> Ed25519PublicKey:
    label, kind, pem = _read(source)
    if "PRIVATE" in kind:
        raise InputError("bad-key", f"{label} is a private key, which a client must not hold.", _EXTRACT)
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError("bad-key", f"{label} is not an Ed25519 public key.", f"{_MAKE} {_EXTRACT}")
    return key


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def signed_bytes(signed: Signed) -> bytes:
    document = signed.model_dump(exclude_unset=True)
    return _PREFIX + json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def sign(manifest: Manifest, keys: Sequence[Ed25519PrivateKey]) -> Manifest:
    """The signatures of other keys stay."""
    data = signed_bytes(manifest.signed)
    own = {key_id(key.public_key()): base64.b64encode(key.sign(data)).decode() for key in keys}
    others = [each for each in manifest.signatures if str(each.get("key")) not in own]
    signatures = [*others, *({"key": name, "signature": value} for name, value in own.items())]
    return manifest.model_copy(update={"signatures": signatures})


def signers(manifest: Manifest, keys: Sequence[Ed25519PublicKey]) -> set[str]:
    """The ids of those keys whose signatures hold."""
    trusted, data, found = {key_id(key): key for key in keys}, signed_bytes(manifest.signed), set()
    for each in manifest.signatures[:_MOST_SIGNATURES]:
        try:
            trusted[each["key"]].verify(base64.b64decode(each["signature"], validate=True), data)
            found.add(each["key"])
        except (InvalidSignature, KeyError, ValueError, TypeError):
            continue
    return found


def verify(manifest: Manifest, keys: Sequence[Ed25519PublicKey], label: str) -> set[str]:
    if found := signers(manifest, keys):
        return found
    if not manifest.signatures:
        raise CheckFailed(
            "missing-signature",
            f"{label} is not signed.",
            "Its publisher signs it with `ortbuild manifest sign`.",
        )
    named = [str(each.get("key")) for each in manifest.signatures]
    if set(named).isdisjoint(map(key_id, keys)):
        message = f"{label} is signed only by keys that are not trusted: {some(name[:16] for name in named)}."
        raise CheckFailed("wrong-key", message, "Check that these are the right manifest and the right keys.")
    raise CheckFailed(
        "bad-signature", f"{label} has been changed since it was signed.", "Do not use it. Get it again."
    )


def envelope(statement: bytes, keys: Sequence[Ed25519PrivateKey]) -> dict[str, object]:
    """An in-toto statement, signed in DSSE."""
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
    """From `90d`, `12h`, a date, a time, or `never`."""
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
        raise InputError(
            "usage", f"{text!r} is not an expiry.", "Write it like 90d, 2030-01-31 or never."
        ) from None
    if moment.year < now.year - 1 or stamp <= timestamp(now):
        raise InputError("usage", f"The expiry {text} has passed.", "Give a later one.")
    return stamp


def _read(source: KeySource) -> tuple[str, str, bytes]:
    """A label that holds nothing of the key, the kind of PEM block, and the block."""
    if isinstance(source, bytes) or "-----BEGIN" in str(source):
        label, text = "The key", source.decode(errors="replace") if isinstance(source, bytes) else str(source)
    elif isinstance(source, str) and source.startswith("env:"):
        label, text = f"The key in {source[4:]}", os.environ.get(source[4:], "")
        if not text.strip():
            raise InputError("bad-key", f"{source[4:]} is not set.", "Set it to the key's PEM text.")
    else:
        label, text = f"The key {source}", read_text(Path(source), limit=_KEY_LIMIT, what="key")
    if not (block := _PEM.search(text)):
        raise InputError("bad-key", f"{label} is not in PEM.", "Give the key's file as OpenSSL wrote it.")
    # A secret store may have turned its line ends into spaces, or into a backslash and an n.
    body = "".join(block[2].replace("\\n", "").split())
    return label, block[1], f"-----BEGIN {block[1]}-----\n{body}\n-----END {block[1]}-----\n".encode()
