"""What caps and reasons cost, in cqa-serve and for a batch in Python. The clients share the machine with it."""

import asyncio
import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import arguments, command, fastest, hardware, print_table
from benchmarks.workloads import Workloads
from cqa_runtime import Dispatcher, Policy, Router

_SENT_ALONE, _SENT_TOGETHER, _CLIENTS = 500, 5000, 32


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


def service_rows(model, bodies, work):
    """Each case has its own service and ledger, and gets the same distinct questions."""
    cases = {
        "plain": ("/route?top_k=3", []),
        "daily cap of 20": ("/route?top_k=3", ["--daily-cap", 20]),
        "weekly cap of 20": ("/route?top_k=3", ["--weekly-cap", 20]),
        "plain, top 10": ("/route", []),
        "reasons, top 10": ("/route?explain=true", []),
    }
    alone, together = bodies[:_SENT_ALONE], bodies[_SENT_ALONE:]
    for name, (target, options) in cases.items():
        with TemporaryDirectory(dir=work) as place, serving(model, "--ledger", f"{place}/ledger", *options) as port:
            _, lone_times, lone_failures = load(port, target, alone, 1)
            rate, times, failures = load(port, target, together, _CLIENTS)
        if name.startswith("plain"):
            plain_rate = rate
        latencies = [*np.percentile(lone_times, [50, 99]), np.percentile(times, 99)]
        rates = f"{rate:,.0f}", f"{rate / plain_rate:.0%}"
        yield [name, *(f"{value:.1f}" for value in latencies), *rates, lone_failures + failures]


def batch_rows(model, questions):
    router = Router(model)

    def seconds(batch, policy):
        return fastest(lambda: list(Dispatcher(router).route_many(batch, policy)), 2)

    for size, cap in ((1000, 50), (1000, 5), (10_000, 500), (10_000, 50)):
        batch = questions[:size]
        plain, capped = seconds(batch, Policy()), seconds(batch, Policy(top_k=3, cap=cap))
        yield [f"{len(batch):,}", cap, f"{plain:.3f}", f"{capped:.3f}", f"{capped / plain:.1f}x"]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--community", default="physics")
    options = parser.parse_args()
    print(hardware())
    loads = Workloads(options.data, options.work)
    model = loads.trained(options.community, "router")
    # Under new ids the model does not know them as answered, just as with questions that arrive at a live site.
    lines = loads.questions(options.community, 10_000).read_bytes().splitlines()
    questions = [json.loads(line) | {"id": f"new-{number}"} for number, line in enumerate(lines)]
    bodies = [json.dumps(question).encode() for question in questions[: _SENT_ALONE + _SENT_TOGETHER]]
    many = f"{_CLIENTS} clients"
    header = ["", "One client, p50 ms", "p99 ms", f"{many}, p99 ms", "Requests/s", "Of plain", "Errors"]
    print_table("The service, a question per request", header, list(service_rows(model, bodies, options.work)))
    header = ["Questions", "Cap", "Plain top 10, s", "Top 3 under the cap, s", "Ratio"]
    print_table("A batch in Python", header, list(batch_rows(model, questions)))


if __name__ == "__main__":
    main()
