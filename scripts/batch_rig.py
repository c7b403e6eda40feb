"""The instant provider, the database and the inputs of `batch_benchmark.py`."""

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
from collections.abc import Iterator
from pathlib import Path
from typing import cast

LONG_TABLE_MIB = 180
DIMENSIONS = 1536
QUESTION = "Is review {{id}} positive or negative? {{text}}"
REVIEW = "The kettle boils quickly and pours well. " * 5


def completion(content: str) -> bytes:
    body = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1700000000,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 1, "total_tokens": 61},
    }
    return json.dumps(body).encode()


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


TYPED_ANSWER = completion('{"sentiment": "positive", "score": 5}')
PLAIN_REPLY = with_head(completion("positive"))
TYPED_REPLY = with_head(TYPED_ANSWER)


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
