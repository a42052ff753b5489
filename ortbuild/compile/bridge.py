"""A loopback server through which ccache's remote storage reaches the shared cache.

ccache itself speaks neither TLS nor S3, waits for a dead server again for each file, and would need the
credentials in every compiler's environment.
"""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ortbuild.stores.shared import SharedCache


@contextmanager
def serve_shared_cache(shared: SharedCache) -> Iterator[str]:
    """Yield the server's URL. A secret in its path keeps out the machine's other users."""
    token = secrets.token_hex(16)

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

        def do_GET(self) -> None:
            self._reply(shared.get(name) if (name := self._object_name()) else None)

        def do_HEAD(self) -> None:
            self._reply(b"" if (name := self._object_name()) and not shared.lacks(name) else None)

        def do_PUT(self) -> None:
            if name := self._object_name():
                size = int(self.headers.get("Content-Length", 0))
                if len(data := self.rfile.read(size)) == size:
                    shared.put(name, data)
            self._reply(b"" if name else None)

        def _object_name(self) -> str | None:
            match = re.fullmatch(rf"/{token}/([0-9a-z]{{2}})/([0-9a-z]{{20,100}})", self.path)
            return f"objects/{match[1]}{match[2]}" if match else None

        def _reply(self, data: bytes | None) -> None:
            self.send_response(404 if data is None else 200)
            self.send_header("Content-Length", str(len(data or b"")))
            self.end_headers()
            self.wfile.write(data or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{token}"
        finally:
            server.shutdown()
