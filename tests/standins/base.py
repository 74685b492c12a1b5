"""What the stand-ins share: routing, injected faults, and a real server to put them on."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

TOKEN = "made-up-token-0123"


class Killed(BaseException):
    """Stands for the death of the process that made the request."""


@dataclass
class Fault:
    kind: str  # 429, 502, 403, timeout or kill.
    hits: object  # Given a request, whether it is one to fail.
    acts: bool = False  # Whether the site acts on the request before the failure.
    times: int = 1


def reply(content=None, status=200, **headers):
    return httpx.Response(status, json=content, headers={name.replace("_", "-"): str(v) for name, v in headers.items()})


def stamp(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class StandIn:
    platform = path = ""
    routes = ()  # Each is a method, a pattern for the path, and the name of the method that answers.

    def __init__(self, community, origin="http://127.0.0.1:1"):
        self.community, self.origin = community, origin
        self.requests, self.faults = [], []
        self.missing = None  # A pattern for the paths that this site does not offer.
        self.before = lambda request: None
        self._lock = threading.RLock()

    @property
    def url(self):
        return self.origin + self.path

    def is_write(self, request):
        return request.method != "GET"

    def writes(self):
        return list(filter(self.is_write, self.requests))

    def __call__(self, request):
        with self._lock:
            self.requests.append(request)
            self.before(request)
            fault = next((fault for fault in self.faults if fault.times and fault.hits(request)), None)
            if fault is None:
                return self._answer(request)
            fault.times -= 1
            if fault.acts:
                self._answer(request)
        if fault.kind == "kill":
            raise Killed
        if fault.kind == "timeout":
            raise httpx.ReadTimeout("timed out", request=request)
        return self.rate_limit() if fault.kind == "429" else httpx.Response(int(fault.kind), text="<h1>No</h1>")

    def rate_limit(self):
        return httpx.Response(429, text="Slow down", headers={"Retry-After": "17"})

    def _answer(self, request):
        path = request.url.path
        if not (self.missing and re.search(self.missing, path)):
            for method, pattern, name in self.routes:
                if request.method == method and (found := re.fullmatch(pattern, path)):
                    return self.refusal(request) or getattr(self, name)(request, *found.groups())
        return reply({"message": "Not Found"}, 404)

    @contextmanager
    def served(self):
        with server_for(self) as self.origin:
            yield self


@contextmanager
def server_for(answer):
    """Serves a function from requests to responses on a free port of 127.0.0.1, and yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            response = answer(
                httpx.Request(self.command, origin + self.path, headers=self.headers.items(), content=body)
            )
            self.send_response(response.status_code)
            for header in response.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.content)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that is killed breaks its connection.
        origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield origin
        finally:
            server.shutdown()
