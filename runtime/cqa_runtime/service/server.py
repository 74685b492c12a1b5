"""Runs the service."""

import ipaddress

from cqa_runtime.jobs.scoring import Job
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError, require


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
    require("serve", "fastapi", "uvicorn", "jinja2", "prometheus_client")
    import uvicorn

    from cqa_runtime.service.app import create_app
    from cqa_runtime.service.guard import Access

    app = create_app(job, Access(token or None, frozenset(name.lower() for name in [host, *(allowed_hosts or [])])))
    log.info("Serving on http://%s:%d", host, port)
    # With no access log, nothing that a client sent is ever written down.
    uvicorn.run(app, host=host, port=port, access_log=False, log_level="warning", server_header=False, ws="none")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
