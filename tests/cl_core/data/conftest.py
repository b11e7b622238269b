"""A server on this machine that stands in for the benchmarks' own."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from cl_core.data.benchmarks import downloading
from cl_core.data.benchmarks.downloading import Published


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append((name, start))
        if server.refusals:
            status, seconds = server.refusals.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", str(seconds))
            self.send_header("Content-Length", "0")
            return self.end_headers()
        if name not in server.files:
            return self.send_error(404)
        start *= server.honours_ranges
        if start and start >= len(server.files[name]):
            return self.send_error(416)
        body = server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cuts.pop(0)] if server.cuts else body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/"
        self.files, self.asked, self.honours_ranges = {}, [], True
        self.refusals = []
        """For each coming request, a status to answer with, and its Retry-After."""
        self.cuts = []
        """For each coming answer, the bytes after which its connection is closed."""

    def publish(self, name, content, algorithm="sha256"):
        self.files[name] = content
        return Published(
            self.address + name, f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}", len(content)
        )

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def server(monkeypatch, tmp_path):
    server, send = Server(), requests.Session.send

    def send_to_this_server_only(session, request, **options):
        assert request.url.startswith(server.address)
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", send_to_this_server_only)
    monkeypatch.setattr(downloading, "_SECONDS_BETWEEN_TRIES", 0)
    monkeypatch.setenv("PERENNIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.stop()
