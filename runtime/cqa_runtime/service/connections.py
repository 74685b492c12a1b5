"""Closes connections that stall where the application cannot see it, for which uvicorn has no timeout."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class WatchedConnection(HttpToolsProtocol):
    """A client may stall before its headers end, in a body that was refused, or while it reads the reply."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._progress: object = None
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        being_served = self.cycle is not None and not self.cycle.response_started
        progress = self.cycle, being_served, unsent
        if progress == self._progress and not being_served:
            return self.transport.abort()
        self._progress = progress
        self._next_check = self.loop.call_later(self.timeout_keep_alive, self._check)
