"""Kinds of URL, and keeping their credentials out of messages and records."""

import re

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(?<=\S)\?[^\s'\"]*=[^\s'\"]*")


def redact(text: str) -> str:
    """Remove the user, password and query from each URL. A signed URL has its token in the query."""
    return _QUERY.sub("", _USER.sub("", text))


def is_remote(url: str) -> bool:
    """False for a path or a `file:` URL. `user@host:path` is git's short form for ssh."""
    return not url.lower().startswith("file:") and re.match(r"[\w.@+-]{2,}:", url) is not None


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def content_type(name: str) -> str:
    """Browsers run a module only if it is served as one."""
    types = {"json": "application/json", "mjs": "text/javascript", "wasm": "application/wasm"}
    return types.get(name.rpartition(".")[2], "application/octet-stream")
