"""Checks each request before the application sees it: host, token, body size and queue length."""

import base64
import hmac
import ipaddress
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


@dataclass(frozen=True)
class Access:
    token: str | None = None
    hosts: frozenset[str] = frozenset()  # Names besides localhost.
    max_body: int = 4_000_000
    max_queue: int = 256


class Guard:
    """`observe` gets each request's path, status and seconds."""

    def __init__(self, app: ASGIApp, access: Access, observe: Callable[[str, int, float], None]) -> None:
        self._app, self._access, self._observe = app, access, observe
        self._waiting = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            refusal = self._refusal(scope) or await self._pass_on(scope, receive, noting)
            if refusal is not None:
                await refusal(scope, receive, noting)
        finally:
            self._observe(scope["path"], status, time.perf_counter() - started)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> JSONResponse | None:
        self._waiting += 1
        try:
            body = bytearray()
            while True:
                message = await receive()
                body += message.get("body", b"")
                if len(body) > self._access.max_body:
                    return self._too_large()
                if not message.get("more_body"):
                    break
            pending = [message | {"body": bytes(body)}]  # type: ignore[operator]

            async def replay() -> Message:
                return pending.pop() if pending else await receive()

            await self._app(scope, replay, send)
            return None
        finally:
            self._waiting -= 1

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if not self._knows_host(headers.get(b"host", b"").decode("latin-1")):
            return _error(400, "unknown Host header; start the service with --allow-host NAME")
        if self._access.token and not hmac.compare_digest(
            _secret(headers.get(b"authorization", b"")), self._access.token.encode()
        ):
            return _error(
                401, "send the token as Authorization: Bearer TOKEN", {"WWW-Authenticate": 'Basic realm="cqa"'}
            )
        if int(headers.get(b"content-length", 0)) > self._access.max_body:
            return self._too_large()
        if scope["method"] == "POST" and self._waiting >= self._access.max_queue:
            return _error(503, "too many requests are waiting", {"Retry-After": "1"})
        return None

    def _too_large(self) -> JSONResponse:
        return _error(413, f"the body is past the limit of {self._access.max_body:,} bytes")

    def _knows_host(self, header: str) -> bool:
        """A foreign page can point its own name at this service, but it cannot pose as an address."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
            if name == "localhost" or name in self._access.hosts:
                return True
            return ipaddress.ip_address(name).is_loopback or self._access.token is not None
        except ValueError:
            return False


def _secret(authorization: bytes) -> bytes:
    """A bearer token, or the password of basic authentication, which is what a browser can send."""
    scheme, _, value = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""


def _error(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)
