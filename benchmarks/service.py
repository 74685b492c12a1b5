"""Latency and throughput of cqa-serve on the physics model. The clients share the machine with it."""

import asyncio
import re
import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np

from benchmarks.common import arguments, command, hardware, print_table
from benchmarks.workloads import Workloads


@contextmanager
def serving(model, *options):
    """Yields the port of a service on the loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = map(str, [command("cqa-serve"), "--model", model, "--port", port, *options])
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield port
        finally:
            process.terminate()


def load(port, target, bodies, clients):
    """Send each body once. Returns requests a second, each one's milliseconds, and how many failed."""
    remaining, times, failures = iter(bodies), [], []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in remaining:
            head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            head += f"Content-Length: {len(body)}\r\n\r\n"
            started = time.perf_counter()
            writer.write(head.encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            times.append(1000 * (time.perf_counter() - started))
            failures.append(not reply.startswith(b"HTTP/1.1 200"))
        writer.close()

    async def together():
        await asyncio.wait_for(asyncio.gather(*(client() for _ in range(clients))), 300)

    started = time.perf_counter()
    asyncio.run(together())
    return len(times) / (time.perf_counter() - started), times, sum(failures)


def main():
    options = arguments(__doc__).parse_args()
    print(hardware())
    loads, rows = Workloads(options.data, options.work), []
    model, bodies = loads.trained("physics", "router"), loads.questions("physics").read_bytes().splitlines()
    (ledger := options.work / "ledger.sqlite").unlink(missing_ok=True)
    cases = {
        "plain": ("/route", []),
        "reasons": ("/route?explain=true", []),
        "daily cap": ("/route?top_k=3", ["--daily-cap", 20, "--ledger", ledger]),
    }
    for name, (target, extra) in cases.items():
        with serving(model, *extra) as port:
            for clients, part in ((1, bodies[:1000]), (32, bodies[1000 : 21_000 if name == "plain" else 5000])):
                rate, times, failed = load(port, target, part, clients)
                rows.append(
                    [
                        name,
                        clients,
                        f"{rate:,.0f}",
                        *(f"{value:.1f}" for value in np.percentile(times, [50, 99])),
                        failed,
                    ]
                )
    print_table("A distinct question per request", ["", "Clients", "Requests/s", "p50 ms", "p99 ms", "Errors"], rows)


if __name__ == "__main__":
    main()
