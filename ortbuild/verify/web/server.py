"""The loopback server that gives an engine its files, and passes requests to the harness in it.

The harness posts each reply to `exchange`, and the response is its next request. Both are four bytes with the
length of a JSON object, that object, and then the buffers whose lengths it lists under `sizes`.
"""

import json
import queue
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_TYPES = {
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
    ".html": "text/html",
    ".json": "application/json",
}
_ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
_LONG_POLL_SECONDS = 20


def pack(message: Mapping[str, object], buffers: Sequence[bytes]) -> bytes:
    head = json.dumps({**message, "sizes": list(map(len, buffers))}).encode()
    return b"".join([len(head).to_bytes(4, "little"), head, *buffers])


def unpack(data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    start = 4 + int.from_bytes(data[:4], "little")
    message = json.loads(data[4:start])
    return message, [data[begin:end] for begin, end in pairwise(accumulate(message["sizes"], initial=start))]


class HarnessServer(ThreadingHTTPServer):
    """Serves each of `folders` under its name, below a path that no other page on this host can guess."""

    def __init__(self, folders: Mapping[str, Path], *, isolated: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folders = folders
        self.isolated = isolated
        self.secret = secrets.token_urlsafe()
        self.requests: queue.Queue[bytes] = queue.Queue()
        self.replies: queue.Queue[bytes] = queue.Queue()
        self.served: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/{path}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_request: object) -> None:
        """An engine that is stopped breaks its connections."""


class _Handler(BaseHTTPRequestHandler):
    server: HarnessServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self._name()
        first, _, rest = name.partition("/")
        folder = self.server.folders.get(first)
        file = folder and (folder / rest).resolve()
        if not (folder and file and file.is_relative_to(folder.resolve()) and file.is_file()):
            self._send(HTTPStatus.NOT_FOUND)
            return
        self.server.served.append(name)
        self._send(HTTPStatus.OK, file.read_bytes(), _TYPES.get(file.suffix))

    def do_POST(self) -> None:
        if self._name() != "harness/exchange":
            self.close_connection = True
            self._send(HTTPStatus.NOT_FOUND)
            return
        if reply := self.rfile.read(int(self.headers.get("Content-Length", 0))):
            self.server.replies.put(reply)
        with suppress(queue.Empty):
            self._send(HTTPStatus.OK, self.server.requests.get(timeout=_LONG_POLL_SECONDS))
            return
        self._send(HTTPStatus.NO_CONTENT)

    def _name(self) -> str:
        top = f"/{self.server.secret}/"
        return unquote(self.path.removeprefix(top)) if self.path.startswith(top) else ""

    def _send(self, status: HTTPStatus, body: bytes = b"", kind: str | None = None) -> None:
        self.send_response(status)
        headers = {"Content-Type": kind or "application/octet-stream", "Content-Length": str(len(body))}
        for name, value in (headers | (_ISOLATION if self.server.isolated else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_message: object) -> None:
        pass
