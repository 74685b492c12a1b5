"""Runs the service."""

import ipaddress
import socket
from contextlib import suppress

from cqa_runtime.jobs.job import Job
from cqa_runtime.support.console import conclude, counted, log
from cqa_runtime.support.errors import CqaError, require

_SECONDS_TO_FINISH = 8


def serve(
    job: Job,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    allowed_hosts: list[str] | None = None,
) -> None:
    """Serve until interrupted. Any address but the loopback needs a token."""
    if not token and not _is_loopback(host):
        raise CqaError(f"listening on {host} lets other machines in, so it needs a token: set CQA_TOKEN")
    require("serve", "fastapi", "fastapi_offline", "httptools", "uvicorn", "jinja2", "prometheus_client")
    import uvicorn

    from cqa_runtime.service.app import create_app
    from cqa_runtime.service.connections import WatchedConnection
    from cqa_runtime.service.guard import Access

    app = create_app(job, Access(token or None, frozenset(name.lower() for name in [host, *(allowed_hosts or [])])))
    if warning := app.state.current.age_warning():
        log.warning("%s", warning)
    people, address = counted(len(app.state.current.dispatcher.router.users), "person", "people"), _address(host, port)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            conclude(f"Serving {job.model}, with {people}.", f"try a question at {address}/ or see {address}/docs")

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await super().shutdown(sockets)
            conclude(f"Stopped serving {job.model}.")

    config = uvicorn.Config(
        app,
        host=host,
        port=port,
        http=WatchedConnection,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        # With no access log, nothing that a client sent is ever written down.
        access_log=False,
        log_level="warning",
        server_header=False,
    )
    # Once it has stopped, uvicorn raises the signal that stopped it, which for a service is no failure.
    with suppress(KeyboardInterrupt):
        Server(config).run()


def _address(host: str, port: int) -> str:
    name = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
