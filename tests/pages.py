"""A static host that can be made to misbehave, and a real browser on one of its pages."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

ISOLATED = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
INDEX_PAGE = (200, "text/html", b"<!doctype html><title>An application</title>")


class Host(ThreadingHTTPServer):
    """`answers[path]` replaces the next responses: None for the file, "stall", a path to redirect to,
    or `(status, type, body)`.
    """

    def __init__(self, folder, headers):
        super().__init__(("127.0.0.1", 0), lambda *request: _Handler(*request, directory=folder))
        self.headers, self.answers, self.requests = dict(headers), defaultdict(list), []
        self.results, self.ending = queue.Queue(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_request):
        """A browser that is stopped breaks its connections."""

    def count(self, suffix):
        return sum(path.endswith(suffix) for path in self.requests)

    def visit(self, engine, page, seconds=120):
        """What the page posts to `/result`. If that has `thrown`, the page failed."""
        server = SimpleNamespace(url=lambda _: page, server_port=self.server_port)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            command = engine.command(server, Path(home))
            with subprocess.Popen(
                command, env=os.environ | {"HOME": home}, start_new_session=True, **quiet
            ) as child:
                try:
                    result = self.results.get(timeout=seconds)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
        assert "thrown" not in result, result["thrown"]
        return result


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_message):
        pass

    def end_headers(self):
        always = {"Access-Control-Allow-Origin": "*", "Cache-Control": "no-store"}
        for name, value in (always | self.server.headers).items():
            self.send_header(name, value)
        super().end_headers()

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append(path)
        answer = server.answers[path].pop(0) if server.answers[path] else None
        if answer == "stall":
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bytes(100_000))
            server.ending.wait()
        elif isinstance(answer, str):
            self.send_response(302)
            self.send_header("Location", answer)
            self.end_headers()
        elif answer:
            self._send(*answer)
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/result":
            self.server.results.put(json.loads(body))
        self._send(200 if self.path == "/result" else 404, "text/plain", b"")


@contextmanager
def hosting(folder, headers=ISOLATED):
    with Host(folder, headers) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.ending.set()
            host.shutdown()
