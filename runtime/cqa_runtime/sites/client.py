"""HTTP to one site: the token stays there, reads are retried, and writes never are."""

import time
from collections.abc import Callable, Container, Mapping
from datetime import UTC, datetime
from typing import Any

import httpx

from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

TOKEN_VARIABLE = "CQA_SITE_TOKEN"
# What a site answers for something that is deleted, hidden from us, or not offered.
ABSENT = frozenset({403, 404, 410})

Check = Callable[[httpx.Response], None]

_MOVED = {301, 307, 308}
_TIMEOUT_SECONDS = 20
_RETRY_PAUSES = (0.5, 1, 2, 4)
_MOST_RATE_LIMITS = 20
_DEFAULT_LIMIT_SECONDS = 60
_QUIET_WAIT_SECONDS = 5
_SECONDS_BETWEEN_WRITES = 1
_QUOTED_CHARACTERS = 200


class SiteError(CqaError):
    """A request failed. If it was a write, the site may have acted on it all the same."""


class Refused(SiteError):
    """The site did not act on the request."""


class Unreachable(Refused):
    """No connection was made."""


class RateLimited(Refused):
    """The client's next request waits until the limit ends."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the site's rate limit ends in {seconds:.0f} s")
        self.seconds = seconds


class Clock:
    """Real time, which a replay replaces."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Client:
    """A site sets `base`, and `credentials`: the headers with the token, which go only to the origin of `base`."""

    def __init__(self, token: str = "", clock: Clock | None = None, transport: httpx.BaseTransport | None = None):
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise CqaError(f"{TOKEN_VARIABLE} holds a line break or a character that no token has")
        self.clock = clock or Clock()
        self.base = ""
        self.credentials: Mapping[str, str] = {}
        self.requests = 0
        self._limited_until = self._next_write = 0.0
        self._http = httpx.Client(
            headers={"User-Agent": "cqa", "Accept": "application/json"},
            timeout=_TIMEOUT_SECONDS,
            transport=transport,
            event_hooks={"request": [self._authorise]},
        )

    def get(self, path: str, absent: Container[int] = (), **params: Any) -> Any:
        """The JSON at `path`, or None if the status is one of `absent`."""
        response = self.read("GET", path, absent, params=params or None)
        return None if response is None else self.decode(response)

    def read(
        self, method: str, path: str, absent: Container[int] = (), check: Check | None = None, **request: Any
    ) -> httpx.Response | None:
        """A request that changes nothing, so it is repeated after failures and rate limits.

        `check` raises for those that a site reports inside a successful response.
        """
        pauses, limits = list(_RETRY_PAUSES), 0
        while True:
            self._wait_until(self._limited_until)
            try:
                response = self._send(method, path, absent, follow_redirects=True, **request)
                if response is not None and check:
                    check(response)
                return response
            except RateLimited:
                limits += 1
                if limits > _MOST_RATE_LIMITS:
                    raise
            except SiteError as error:
                if not pauses or type(error) is Refused:
                    raise
                self.clock.sleep(pauses.pop(0))

    def write(self, method: str, path: str, check: Check | None = None, **request: Any) -> Any:
        """One attempt, at once, so that no wait falls between a last check and the write. Call `await_turn` first."""
        if (seconds := self._limited_until - self._seconds()) > 0:
            raise RateLimited(seconds)
        try:
            response = self._send(method, path, (), **request)
        finally:
            self._next_write = self._seconds() + _SECONDS_BETWEEN_WRITES
        assert response is not None
        if check:
            check(response)
        return self.decode(response) if response.content else {}

    def await_turn(self) -> None:
        self._wait_until(max(self._next_write, self._limited_until))

    def decode(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise SiteError(f"{_named(response.request)} did not answer with JSON") from None

    def limit(self, response: httpx.Response) -> RateLimited:
        """Hold back later requests for as long as this response asks."""
        headers, seconds = response.headers, float(_DEFAULT_LIMIT_SECONDS)
        if headers.get("retry-after", "").replace(".", "", 1).isdecimal():
            seconds = float(headers["retry-after"])
        elif _quota_is_spent(response) and headers.get("x-ratelimit-reset", "").isdecimal():
            seconds = max(int(headers["x-ratelimit-reset"]) - self._seconds(), 0) + 1
        self._limited_until = self._seconds() + seconds
        return RateLimited(seconds)

    def _send(self, method: str, path: str, absent: Container[int], **request: Any) -> httpx.Response | None:
        url = path if path.startswith(("http://", "https://")) else self.base + path
        try:
            response = self._http.request(method, url, **request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"cannot connect to {self.base}: {error}") from None
        except httpx.HTTPError as error:
            raise SiteError(f"no answer to {method} {httpx.URL(url).path}: {type(error).__name__}") from None
        if _is_rate_limit(response):
            raise self.limit(response)
        if response.is_success:
            if _quota_is_spent(response):
                self.limit(response)
            return response
        at_home = self._is_home(response.url)
        if response.status_code in absent and at_home:
            return None
        text = response.text.replace(self.token, "[token]") if self.token else response.text
        said = " ".join(text[:_QUOTED_CHARACTERS].split())
        problem = f"{_named(response.request)} gave {response.status_code} {said}".rstrip()
        if not at_home:
            problem += f". The site sent us on to {response.url.netloc.decode()}, which gets no token"
        elif response.status_code in (401, 403):
            problem += f". Check {TOKEN_VARIABLE} and its rights"
        is_definite = response.is_client_error and response.status_code != httpx.codes.REQUEST_TIMEOUT
        raise (Refused if is_definite or response.status_code in _MOVED else SiteError)(problem)

    def _authorise(self, request: httpx.Request) -> None:
        """Runs for every hop of a redirect, which copies the headers of the hop before."""
        self.requests += 1
        for name in self.credentials:
            request.headers.pop(name, None)
        if self.token and self._is_home(request.url):
            request.headers.update(self.credentials)

    def _is_home(self, url: httpx.URL) -> bool:
        home = httpx.URL(self.base)
        return (url.host, url.port) == (home.host, home.port) and url.scheme in (home.scheme, "https")

    def _wait_until(self, moment: float) -> None:
        seconds = moment - self._seconds()
        if seconds > _QUIET_WAIT_SECONDS:
            log.info("Waiting %.0f s for the site's rate limit.", seconds)
        if seconds > 0:
            self.clock.sleep(seconds)
        self._limited_until = 0.0

    def _seconds(self) -> float:
        return self.clock.now().timestamp()


def _named(request: httpx.Request) -> str:
    return f"{request.method} {request.url.path}"


def _quota_is_spent(response: httpx.Response) -> bool:
    return bool(response.headers.get("x-ratelimit-remaining") == "0")


def _is_rate_limit(response: httpx.Response) -> bool:
    if response.status_code == httpx.codes.FORBIDDEN:  # As GitHub may report one.
        return "retry-after" in response.headers or _quota_is_spent(response) or "rate limit" in response.text.lower()
    return response.status_code == httpx.codes.TOO_MANY_REQUESTS
