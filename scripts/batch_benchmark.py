"""Times `evenkeel batch run` against an instant provider on loopback, beside a plain SDK script.

Run it on Linux after `cargo build --release`, with a Python that has the `openai` package. PostgreSQL must be
installed; the benchmark starts a server of its own. A time covers the whole command: checking, loading, calling
and writing. It exits with 1 if SQLite misses a target.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

LEAST_ROWS_A_SECOND = 5_000
MOST_MIB = 100
# How much longer a row may take in the largest job than in the smallest, for time to count as linear.
MOST_SLOWDOWN = 1.25

COMPLETION = json.dumps(
    {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1700000000,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "positive"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 1, "total_tokens": 61},
    }
).encode()
REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
    len(COMPLETION),
    COMPLETION,
)


class InstantProvider(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.received = b""

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        if complete and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            self.received = b""
            self.transport.write(REPLY)


def serve(listener: socket.socket) -> None:
    async def forever() -> None:
        server = await asyncio.get_running_loop().create_server(InstantProvider, sock=listener, backlog=1024)
        await server.serve_forever()

    asyncio.run(forever())


@contextlib.contextmanager
def provider() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.Process(target=serve, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    """A server with its default settings, so each commit waits for the disk."""
    pg_ctl = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)

        def control(*words: str) -> None:
            subprocess.run([pg_ctl, "--silent", "-D", data, *words], user=user, cwd=data, check=True)

        control("initdb", "-o", "--username=postgres --auth=trust --no-sync")
        control("start", "--log=server.log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgres://postgres@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "--mode=immediate")


def write_input(path: Path, rows: int) -> None:
    with path.open("w") as file:
        for row in range(rows):
            prompt = f"Is review {row} positive or negative? " + "The kettle boils quickly and pours well. " * 5
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}
            request = {"custom_id": f"row-{row}", "method": "POST", "url": "/v1/chat/completions", "body": body}
            print(json.dumps(request), file=file)


@dataclass(frozen=True)
class Run:
    rows: int
    seconds: float
    cpu_seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


def measure(name: str, rows: int, output: Path, *command: str | Path) -> Run:
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        run = Run(rows, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        if status != 0:
            log.seek(0)
            sys.exit(f"{name} failed:\n{log.read()}")
    with output.open() as answers:
        if any(json.loads(line)["custom_id"] != f"row-{row}" for row, line in zip(range(rows), answers, strict=True)):
            sys.exit(f"{name} wrote its answers out of order")
    output.unlink()
    print(
        f"| {name} | {rows:,} | {run.seconds:.1f} | {run.rate:,.0f} | {run.cpu_seconds / rows * 1e6:,.0f} "
        f"| {run.peak_mib:.0f} |",
        flush=True,
    )
    return run


def main() -> int:
    runners = ["sqlite", "postgres", "sdk"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/evenkeel")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000], help="the SDK runs only the least")
    parser.add_argument("--only", choices=runners, nargs="+", default=runners)
    options = parser.parse_args()
    sizes = sorted(set(options.rows))

    print("| Runner | Rows | Seconds | Rows a second | CPU µs a row | Peak MiB |\n|---|--:|--:|--:|--:|--:|")
    on_sqlite: list[Run] = []
    with tempfile.TemporaryDirectory() as directory, provider() as url:
        for rows in sizes:
            source, output = Path(directory, f"{rows}.jsonl"), Path(directory, f"{rows}-answers.jsonl")
            write_input(source, rows)
            command = [options.binary, "batch", "run", source, "--upstream", url, "--output", output]
            if "sqlite" in options.only:
                on_sqlite.append(measure("evenkeel, SQLite", rows, output, *command))
            if "postgres" in options.only:
                with postgres() as store:
                    measure("evenkeel, PostgreSQL", rows, output, *command, "--store", store)
            if "sdk" in options.only and rows == sizes[0]:
                script = Path(__file__).with_name("batch_sdk_baseline.py")
                measure("Python, async SDK", rows, output, sys.executable, script, source, output, url)

    targets = {
        f"at least {LEAST_ROWS_A_SECOND:,} rows a second": all(run.rate >= LEAST_ROWS_A_SECOND for run in on_sqlite),
        f"under {MOST_MIB} MiB": all(run.peak_mib < MOST_MIB for run in on_sqlite),
        "linear time": all(run.rate * MOST_SLOWDOWN >= on_sqlite[0].rate for run in on_sqlite),
    }
    for target in (target for target, is_met in targets.items() if not is_met):
        print(f"SQLite missed a target: {target}", file=sys.stderr)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
