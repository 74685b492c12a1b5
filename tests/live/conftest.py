import os
import socket
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest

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
