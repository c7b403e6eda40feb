"""Measures what a fleet of gateways on one Redis does to a shared limit, and the latency that sharing adds.

Run it after `cargo build --release`, with `redis-server` installed. Everything runs on loopback. It exits with 1 if
the provider ever has more calls than the limit, or if less than 90% of the limit is used.
"""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from batch_rig import PLAIN_REPLY, provider

LIMIT = 8
LEAST_USE = 0.9
CALLERS_FOR_EACH_GATEWAY = 4

CHAT = b'{"model":"gpt-4o-mini","messages":[{"role":"user","content":"Hello"}]}'
REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (len(CHAT), CHAT)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for(what: str, is_ready: Callable[[], object]) -> None:
    for _ in range(600):
        with contextlib.suppress(OSError):
            if is_ready():
                return
        time.sleep(0.05)
    sys.exit(f"gave up waiting for {what}")


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def redis() -> Iterator[str]:
    port = free_port()
    with running("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""):
        yield f"redis://127.0.0.1:{port}"


def members_known(port: int) -> int:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/_evenkeel/status") as reply:
        fleet = json.load(reply)["fleet"]
    return 1 if fleet is None else int(fleet["members"] * fleet["connected"])


@contextlib.contextmanager
def gateways(binary: str, count: int, config: str, is_fleet: bool) -> Iterator[list[int]]:
    """The ports of gateways that are ready, and in a fleet have all found each other."""
    with contextlib.ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "evenkeel.toml")
        os.environ["XDG_STATE_HOME"] = str(file.parent)
        file.write_text(f'fleet.url = "{stack.enter_context(redis())}"\n{config}' if is_fleet else config)
        ports: list[int] = []
        for _ in range(count):
            ports.append(free_port())
            stack.enter_context(running(binary, "serve", "--config", file, "--listen", f"127.0.0.1:{ports[-1]}"))
            wait_for("a gateway", lambda: members_known(ports[-1]))
        wait_for("the fleet", lambda: not is_fleet or all(members_known(port) == count for port in ports))
        yield ports


async def read_message(reader: asyncio.StreamReader) -> bytes:
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
    return head


async def call_until(port: int, end: float) -> list[float]:
    """Calls over and over on one connection, and gives the seconds that each call took."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times = []
    while (start := time.perf_counter()) < end:
        writer.write(REQUEST)
        head = await read_message(reader)
        times.append(time.perf_counter() - start)
        if not head.startswith(b"HTTP/1.1 200"):
            sys.exit(f"a call failed:\n{head.decode()}")
    writer.close()
    return times


@dataclass
class SlowProvider:
    """Takes `seconds` over each call, and keeps count of how many it has."""

    seconds: float
    open_calls: int = 0
    peak: int = 0
    spans: list[tuple[float, float]] = field(default_factory=list)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
            while await read_message(reader):
                start = time.perf_counter()
                self.open_calls += 1
                self.peak = max(self.peak, self.open_calls)
                await asyncio.sleep(self.seconds)
                self.open_calls -= 1
                self.spans.append((start, time.perf_counter()))
                writer.write(PLAIN_REPLY)

    def mean_calls(self, start: float, end: float) -> float:
        return sum(max(0.0, min(end, left) - max(start, came)) for came, left in self.spans) / (end - start)


async def contend(binary: str, count: int, call_ms: int, seconds: float, is_fleet: bool) -> bool:
    """Prints how a crowd at every gateway used the limit, and says whether that was on target."""
    slow = SlowProvider(call_ms / 1000)
    server = await asyncio.start_server(slow.serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    with gateways(binary, count, f'[deployments.main]\nbase_url = "{url}"\nconcurrency = {LIMIT}', is_fleet) as ports:
        start = time.perf_counter()
        callers = (call_until(port, start + seconds) for port in ports * CALLERS_FOR_EACH_GATEWAY)
        calls = [len(times) for times in await asyncio.gather(*callers)]
    server.close()
    use = slow.mean_calls(start, start + seconds) / LIMIT
    each = [sum(calls[gateway::count]) for gateway in range(count)]
    name = "One fleet" if is_fleet else "Apart"
    print(f"| {name} | {call_ms} ms | {slow.peak} | {use:.1%} | {min(each):,} to {max(each):,} |", flush=True)
    return slow.peak <= LIMIT and use >= LEAST_USE


def compare_latency(binary: str, seconds: float) -> None:
    """One caller at one gateway. The setups take turns, so that a slow spell falls on them all."""
    limits = f"concurrency = {LIMIT}\nrequests_per_minute = 100000000\ntokens_per_minute = 100000000000\n"
    spend = '[spend]\nlimit = 1000000\nper = "1d"'
    setups = {
        "No fleet, with concurrency, rates and spend": (limits + spend, False),
        "Fleet, with no limit": ("", True),
        "Fleet, with concurrency": (f"concurrency = {LIMIT}", True),
        "Fleet, with concurrency, rates and spend": (limits + spend, True),
    }
    turns = 10
    times: dict[str, list[float]] = {name: [] for name in setups}
    with provider() as url, contextlib.ExitStack() as stack:
        ports = {
            name: stack.enter_context(gateways(binary, 1, f'[deployments.main]\nbase_url = "{url}"\n{more}', shares))[0]
            for name, (more, shares) in setups.items()
        }
        for name, port in list(ports.items()) * turns:
            times[name] += asyncio.run(call_until(port, time.perf_counter() + seconds / turns))
    print("\n| Gateway | Median ms | 99th percentile ms |\n|---|--:|--:|")
    for name, samples in times.items():
        cuts = statistics.quantiles(samples, n=100)
        print(f"| {name} | {cuts[49] * 1000:.2f} | {cuts[98] * 1000:.2f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/evenkeel")
    parser.add_argument("--gateways", type=int, default=20)
    parser.add_argument("--call-ms", type=int, nargs="+", default=[200, 50], help="how long the provider takes")
    parser.add_argument("--seconds", type=float, default=10, help="for each row")
    options = parser.parse_args()

    def row(call_ms: int, is_fleet: bool) -> bool:
        return asyncio.run(contend(options.binary, options.gateways, call_ms, options.seconds, is_fleet))

    print("| Gateways | A call takes | Most calls at once | Limit used | Calls for each gateway |")
    print("|---|--:|--:|--:|--:|")
    row(options.call_ms[0], is_fleet=False)
    results = [row(call_ms, is_fleet=True) for call_ms in options.call_ms]
    compare_latency(options.binary, options.seconds / 2)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
