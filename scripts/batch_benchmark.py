"""Times `evenkeel batch run` and `batch ask` against an instant provider on loopback, beside a plain SDK script.

Run it on Linux after `cargo build --release`. The `sdk` runner needs a Python that has the `openai` package, and
`parquet`, `images`, `pages` and `embed` one that has `pyarrow`. The `postgres` runner needs PostgreSQL installed, and
starts a server of its own. A time covers the whole command: checking, loading, calling and writing. It exits with 1 if
SQLite misses a target.
"""

import argparse
import asyncio
import contextlib
import csv
import functools
import importlib
import json
import multiprocessing
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import cast

LEAST_ROWS_A_SECOND = 5_000
MOST_MIB = 100
# How much longer a row may take in the largest job than in the smallest, for time to count as linear.
MOST_SLOWDOWN = 1.25
# For `batch ask`: its rows a second on CSV as a share of `batch run`'s, and its memory on any format.
LEAST_SHARE_OF_RUN = 0.7
MOST_MIB_FOR_A_TABLE = 150
# On long rows it may take this many times the longest, beside `MOST_MIB`.
MOST_COPIES_OF_A_ROW = 8
LONG_TABLE_MIB = 180
# For `batch embed`: its store against the vectors' own size, and a run with nothing to ask against the first.
DIMENSIONS = 1536
MOST_STORE_GROWTH = 1.4
MOST_SHARE_OF_FIRST_RUN = 0.1

QUESTION = "Is review {{id}} positive or negative? {{text}}"
REVIEW = "The kettle boils quickly and pours well. " * 5
FIELDS = ("--field", "sentiment:positive|neutral|negative", "--field", "score:integer")


def reply(content: str) -> bytes:
    completion = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1700000000,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 1, "total_tokens": 61},
    }
    return with_head(json.dumps(completion).encode())


def with_head(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


@functools.cache
def vectors(count: int) -> bytes:
    """With as many digits as OpenAI sends."""
    data = [
        {"index": index, "embedding": [float(f"{random.gauss(0, 0.03):.8g}") for _ in range(DIMENSIONS)]}
        for index in range(count)
    ]
    return with_head(json.dumps({"data": data, "usage": {"prompt_tokens": 60 * count}}).encode())


PLAIN_REPLY = reply("positive")
TYPED_REPLY = reply('{"sentiment": "positive", "score": 5}')


class InstantProvider(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.received = bytearray()

    def data_received(self, data: bytes) -> None:
        self.received += data
        start = self.received.find(b"\r\n\r\n") + 4
        length = self.received[:start].lower().partition(b"content-length:")[2].split()
        if length and len(self.received) >= start + int(length[0]):
            if self.received.startswith(b"POST /v1/embeddings"):
                self.transport.write(vectors(len(json.loads(self.received[start:])["input"])))
            else:
                reply = TYPED_REPLY if b"response_format" in self.received else PLAIN_REPLY
                # A model takes its time over a picture, so that many calls are open at once.
                if b'"image_url"' in self.received[: start + 200]:
                    asyncio.get_running_loop().call_later(0.5, self.transport.write, reply)
                else:
                    self.transport.write(reply)
            self.received = bytearray()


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
            prompt = QUESTION.replace("{{id}}", str(row)).replace("{{text}}", REVIEW)
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}
            request = {"custom_id": f"row-{row}", "method": "POST", "url": "/v1/chat/completions", "body": body}
            print(json.dumps(request), file=file)


def write_table(path: Path, rows: int) -> None:
    if path.suffix == ".parquet":
        arrow, parquet = map(importlib.import_module, ["pyarrow", "pyarrow.parquet"])
        # One row group of texts that all differ, which is the most that a reader has to cope with.
        table = arrow.table({"id": range(rows), "text": [f"{REVIEW}{row}" for row in range(rows)]})
        parquet.write_table(table, path, row_group_size=rows)
        return
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        writer.writerows((row, REVIEW) for row in range(rows))


def write_long_rows(path: Path, rows: int) -> None:
    text = "x" * ((LONG_TABLE_MIB << 20) // rows)
    with path.open("w") as file:
        print("id,text", file=file)
        file.writelines(f"{row},{text}\n" for row in range(rows))


def image() -> bytes:
    return b"\x89PNG\r\n\x1a\n" + random.randbytes((1 << 20) - 8)


def write_images(path: Path, rows: int) -> None:
    """As files that a CSV table names, or in Parquet, where pyarrow puts 1,024 of them in a page."""
    if path.suffix == ".parquet":
        arrow, parquet = map(importlib.import_module, ["pyarrow", "pyarrow.parquet"])
        with parquet.ParquetWriter(path, arrow.schema({"id": arrow.int64(), "scan": arrow.binary()})) as writer:
            for first in range(0, rows, 1024):
                ids = range(first, min(first + 1024, rows))
                writer.write_table(arrow.table({"id": ids, "scan": [image() for _ in ids]}))
        return
    path.write_text("id,scan\n" + "".join(f"{row},{row}.png\n" for row in range(rows)))
    for row in range(rows):
        path.with_name(f"{row}.png").write_bytes(image())


def write_large_pages(path: Path, rows: int) -> None:
    """Texts of 256 KiB in one page."""
    arrow, parquet = map(importlib.import_module, ["pyarrow", "pyarrow.parquet"])
    texts = [random.randbytes(128 << 10).hex() for _ in range(rows)]
    parquet.write_table(arrow.table({"id": range(rows), "text": texts}), path, data_page_size=1 << 30)


def is_complete(output: Path, rows: int) -> bool:
    """Whether every row has its answer, in order."""
    if output.name == "vectors.parquet":
        lengths = importlib.import_module("pyarrow.parquet").read_table(output)["embedding"].combine_chunks()
        return bool(lengths.value_lengths().to_pylist() == [DIMENSIONS] * rows)
    if output.suffix == ".parquet":
        columns = importlib.import_module("pyarrow.parquet").read_table(output, columns=["id", "score"]).to_pydict()
        return bool(columns == {"id": list(range(rows)), "score": [5] * rows})
    csv.field_size_limit(sys.maxsize)
    with output.open(encoding="utf-8-sig", newline="") as file:
        if output.suffix == ".csv":
            return [(row["id"], row["score"]) for row in csv.DictReader(file)] == [(str(n), "5") for n in range(rows)]
        return [json.loads(line)["custom_id"] for line in file] == [f"row-{row}" for row in range(rows)]


def apart(work: Callable[[Path, int], object], path: Path, rows: int) -> object:
    """In another process, because a child's peak memory starts from that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work, path, rows).result()


@dataclass(frozen=True)
class Run:
    rows: int
    seconds: float
    cpu_seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


def measure(name: str, rows: int, output: Path, *command: str | Path, keeps_output: bool = False) -> Run:
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        run = Run(rows, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        if status != 0:
            log.seek(0)
            sys.exit(f"{name} failed:\n{log.read()}")
    if not apart(is_complete, output, rows):
        sys.exit(f"{name} left out answers, or wrote them out of order")
    if not keeps_output:
        output.unlink()
    print(
        f"| {name} | {rows:,} | {run.seconds:.1f} | {run.rate:,.0f} | {run.cpu_seconds / rows * 1e6:,.0f} "
        f"| {run.peak_mib:.0f} |",
        flush=True,
    )
    return run


def measure_large_cells(binary: str, url: str, only: list[str], images: int) -> dict[str, bool]:
    """Gives the targets, and whether each is met."""
    targets = {}
    ask = [binary, "batch", "ask", "--upstream", url, "--model", "gpt-4o-mini", *FIELDS]
    for ending in ["csv", "parquet"] if "images" in only else []:
        with tempfile.TemporaryDirectory() as directory:
            table, labelled = Path(directory, f"scans.{ending}"), Path(directory, f"labelled.{ending}")
            apart(write_images, table, images)
            flags = ["--output", str(labelled), "--prompt", "Rate this.", "--attach", "scan"]
            run = measure(f"`batch ask`, images of 1 MiB, {ending}", images, labelled, *ask, table, *flags)
            targets[f"images from {ending} under {MOST_MIB_FOR_A_TABLE} MiB"] = run.peak_mib < MOST_MIB_FOR_A_TABLE
    if "pages" in only:
        with tempfile.TemporaryDirectory() as directory:
            table, labelled, rows = Path(directory, "in.parquet"), Path(directory, "out.parquet"), LONG_TABLE_MIB * 4
            apart(write_large_pages, table, rows)
            flags = ["--output", str(labelled), "--prompt", QUESTION]
            run = measure(f"`batch ask`, a Parquet page of {LONG_TABLE_MIB} MiB", rows, labelled, *ask, table, *flags)
            targets["a large page within the bound for its rows"] = run.peak_mib < MOST_COPIES_OF_A_ROW / 4 + MOST_MIB
    return targets


def measure_vectors(binary: str, url: str, rows: int) -> dict[str, bool]:
    with tempfile.TemporaryDirectory() as directory:
        table, output = Path(directory, "texts.parquet"), Path(directory, "vectors.parquet")
        apart(write_table, table, rows)
        embed = [binary, "batch", "embed", str(table), "--upstream", url, "--output", str(output)]
        embed += ["--model", "text-embedding-3-small", "--column", "text"]
        first = measure("`batch embed`", rows, output, *embed, keeps_output=True)
        again = measure("`batch embed`, with nothing to ask", rows, output, *embed)
        growth = sum(file.stat().st_size for file in Path(directory).glob("*.db*")) / (rows * DIMENSIONS * 4)
    share = again.seconds / first.seconds
    return {
        f"a store of {growth:.2f} times its vectors, against {MOST_STORE_GROWTH}": growth <= MOST_STORE_GROWTH,
        f"a second run in {share:.0%} of the first's time": share <= MOST_SHARE_OF_FIRST_RUN,
    }


def main() -> int:
    runners = ["sqlite", "csv", "parquet", "long", "images", "pages", "embed", "postgres", "sdk"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/evenkeel")
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[50_000, 500_000], help="`sdk` and `embed` take the least"
    )
    parser.add_argument("--only", choices=runners, nargs="+", default=runners)
    parser.add_argument("--row-mib", type=int, nargs="+", default=[1, 4, 15, 60], help="for the `long` runner")
    parser.add_argument("--images", type=int, default=2_000, help="for the `images` runner")
    options = parser.parse_args()
    sizes = sorted(set(options.rows))

    print("| Runner | Rows | Seconds | Rows a second | CPU µs a row | Peak MiB |\n|---|--:|--:|--:|--:|--:|")
    on_sqlite: list[Run] = []
    on_tables: dict[str, list[Run]] = {"csv": [], "parquet": []}
    long_rows_fit = True
    with tempfile.TemporaryDirectory() as directory, provider() as url:
        other_targets = measure_large_cells(options.binary, url, options.only, options.images)
        if "embed" in options.only:
            other_targets |= measure_vectors(options.binary, url, sizes[0])
        for mib in options.row_mib if "long" in options.only else []:
            table, labelled, rows = Path(directory, "long.csv"), Path(directory, f"{mib}.csv"), LONG_TABLE_MIB // mib
            apart(write_long_rows, table, rows)
            ask = [options.binary, "batch", "ask", table, "--upstream", url, "--output", labelled]
            ask += ["--model", "gpt-4o-mini", "--prompt", QUESTION, *FIELDS]
            run = measure(f"`batch ask`, rows of {mib} MiB", rows, labelled, *ask)
            long_rows_fit &= run.peak_mib < MOST_COPIES_OF_A_ROW * mib + MOST_MIB
        for rows in sizes:
            source, output = Path(directory, f"{rows}.jsonl"), Path(directory, f"{rows}-answers.jsonl")
            write_input(source, rows)
            command = [options.binary, "batch", "run", source, "--upstream", url, "--output", output]
            if "sqlite" in options.only:
                on_sqlite.append(measure("evenkeel, SQLite", rows, output, *command))
            for ending in (ending for ending in on_tables if ending in options.only):
                table, labelled = Path(directory, f"{rows}.{ending}"), Path(directory, f"{rows}-{ending}.{ending}")
                apart(write_table, table, rows)
                ask = [options.binary, "batch", "ask", table, "--upstream", url, "--output", labelled]
                ask += ["--model", "gpt-4o-mini", "--prompt", QUESTION, *FIELDS]
                on_tables[ending].append(measure(f"`batch ask`, {ending}, SQLite", rows, labelled, *ask))
            if "postgres" in options.only:
                with postgres() as store:
                    measure("evenkeel, PostgreSQL", rows, output, *command, "--store", store)
            if "sdk" in options.only and rows == sizes[0]:
                script = Path(__file__).with_name("batch_sdk_baseline.py")
                measure("Python, async SDK", rows, output, sys.executable, script, source, output, url)

    shares = [table.rate / run.rate for table, run in zip(on_tables["csv"], on_sqlite, strict=False)]
    if shares:
        print(f"\n`batch ask` on CSV, as a share of `batch run`: {', '.join(f'{share:.0%}' for share in shares)}")
    table_peaks = [run.peak_mib for runs in on_tables.values() for run in runs]
    targets = other_targets | {
        f"`batch ask` at {LEAST_SHARE_OF_RUN:.0%} of `batch run`": min(shares, default=1) >= LEAST_SHARE_OF_RUN,
        f"`batch ask` under {MOST_MIB_FOR_A_TABLE} MiB": max(table_peaks, default=0) < MOST_MIB_FOR_A_TABLE,
        f"`batch ask` under {MOST_COPIES_OF_A_ROW} times its longest row plus {MOST_MIB} MiB": long_rows_fit,
        f"at least {LEAST_ROWS_A_SECOND:,} rows a second": all(run.rate >= LEAST_ROWS_A_SECOND for run in on_sqlite),
        f"under {MOST_MIB} MiB": all(run.peak_mib < MOST_MIB for run in on_sqlite),
        "linear time": all(run.rate * MOST_SLOWDOWN >= on_sqlite[0].rate for run in on_sqlite),
    }
    for target in (target for target, is_met in targets.items() if not is_met):
        print(f"SQLite missed a target: {target}", file=sys.stderr)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
