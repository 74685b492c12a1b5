import os
import socket
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest
from fastapi.testclient import TestClient

from cqa_runtime import Job, Policy
from cqa_runtime.service.app import create_app
from support import executable


@pytest.fixture
def start_service(model, tmp_path):
    """Starts cqa-serve on the loopback. Returns a client, with the process and its log attached."""
    with ExitStack() as stack:

        def started(*options, token=""):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            log = stack.enter_context((tmp_path / "service.log").open("a"))
            command = [executable("cqa-serve"), "--port", str(port), *options]
            process = subprocess.Popen(
                command, cwd=tmp_path, stdout=log, stderr=log, env=os.environ | {"CQA_TOKEN": token}
            )
            stack.callback(process.wait)
            stack.callback(process.terminate)
            client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
            client.process, client.log = process, tmp_path / "service.log"
            while process.poll() is None:
                try:
                    client.get("/health")
                    return client
                except httpx.ConnectError:
                    time.sleep(0.05)
            pytest.fail(client.log.read_text())

        yield started


@pytest.fixture
def open_service(model, tmp_path):
    """The service in this process. It looks at its files only when a test calls `refresh`."""

    def opened(people=None, access=None, **policy):
        if people is not None:
            (tmp_path / "people.csv").write_text(people)
        job = Job(model, Policy(**policy), people=people and tmp_path / "people.csv", ledger=tmp_path / "ledger.sqlite")
        client = TestClient(create_app(job, access), "http://localhost")
        # A people file is read once two looks have found it the same.
        client.refresh = lambda: [client.app.state.current.refresh() for _ in range(2)]
        return client

    return opened
