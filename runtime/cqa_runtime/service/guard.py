"""Checks each request's host, token and size before the application sees it, and reads bodies against a deadline."""

import asyncio
import base64
import hmac
import ipaddress
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cqa_runtime.service.errors import refusal

_BASIC_CHALLENGE = 'Basic realm="cqa", charset="UTF-8"'
_SLOWEST_BYTES_PER_SECOND = 20_000


@dataclass(frozen=True)
class Access:
    token: str | None = None
    hosts: frozenset[str] = frozenset()  # Names besides localhost.
    max_body: int = 4_000_000
    max_queue: int = 256
    patience: float = 5  # Seconds for which a client may stall.


class Guard:
    """`observe` gets each request's path, status and seconds."""

    def __init__(self, app: ASGIApp, access: Access, observe: Callable[[str, int, float], None]) -> None:
        self._app, self._access, self._observe = RequestBodyLimitMiddleware(app, access.max_body), access, observe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            error = self._fault(dict(scope["headers"]))
            await (refusal(Request(scope), error) if error else self._app)(scope, receive, noting)
        finally:
            self._observe(scope["path"], status, time.perf_counter() - started)

    def _fault(self, headers: dict[bytes, bytes]) -> HTTPException | None:
        if not self._knows_host(headers.get(b"host", b"").decode("latin-1")):
            return HTTPException(400, "unknown Host header; start the service with --allow-host NAME")
        authorization = headers.get(b"authorization", b"")
        if self._access.token and not hmac.compare_digest(_secret(authorization), self._access.token.encode()):
            # A Basic challenge makes a browser ask for a password, which would hide the reply on the /docs page.
            challenge = "Bearer" if authorization.lower().startswith(b"bearer") else _BASIC_CHALLENGE
            return HTTPException(401, "send the token as Authorization: Bearer TOKEN", {"WWW-Authenticate": challenge})
        # Starlette's limit would refuse this too, but in words that name no limit, and never with a page.
        if int(headers.get(b"content-length", 0)) > self._access.max_body:
            return HTTPException(413, f"the body is past the limit of {self._access.max_body:,} bytes")
        return None

    def _knows_host(self, header: str) -> bool:
        """A foreign page can point its own name at this service, but it cannot pose as an address."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
            if name == "localhost" or name in self._access.hosts:
                return True
            return ipaddress.ip_address(name).is_loopback or self._access.token is not None
        except ValueError:
            return False


async def read_body(request: Request, patience: float) -> bytes:
    """Each piece that arrives puts the deadline off, by as long as a slow line would need for it."""
    clock, pieces = asyncio.get_running_loop().time, []
    deadline = clock() + patience
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            async for piece in request.stream():
                pieces.append(piece)
                deadline = min(deadline + len(piece) / _SLOWEST_BYTES_PER_SECOND, clock() + patience)
                timeout.reschedule(deadline)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body stopped arriving; send it again", {"Connection": "close"}) from None
    return b"".join(pieces)


def _secret(authorization: bytes) -> bytes:
    """A bearer token, or the password of basic authentication, which is what a browser can send."""
    scheme, _, value = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
