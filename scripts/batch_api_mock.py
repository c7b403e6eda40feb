"""An instant mock of OpenAI's files and batches, for `batch_benchmark.py`. It keeps only each row's id."""

import contextlib
import itertools
import json
import multiprocessing
import re
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROW = re.compile(rb'\{"custom_id":"([^"]+)"')


class Account(ThreadingHTTPServer):
    def __init__(self, answer: bytes) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.numbers = itertools.count()
        # An upload, its batch and its results share one id.
        self.rows: dict[str, list[bytes]] = {}


class Handler(BaseHTTPRequestHandler):
    server: Account

    def do_POST(self) -> None:
        left = int(self.headers["content-length"])
        if self.path == "/v1/batches":
            self.describe(json.loads(self.rfile.read(left))["input_file_id"])
            return
        if self.path != "/v1/files":
            self.send_error(404, "this job was to make no ordinary call")
            return
        ids = []
        while left and (line := self.rfile.readline(left)):
            left -= len(line)
            if row := ROW.match(line):
                ids.append(row[1])
        name = f"id-{next(self.server.numbers)}"
        self.server.rows[name] = ids
        self.send(json.dumps({"id": name}).encode())

    def do_GET(self) -> None:
        match self.path.split("/")[2:]:
            case ["batches", name]:
                self.describe(name)
            case ["files", name, "content"]:
                line = b'{"custom_id":"%s","response":{"status_code":200,"body":%s}}\n'
                self.send(b"".join(line % (row, self.server.answer) for row in reversed(self.server.rows[name])))
            case _:
                self.send(b'{"data": []}')

    def do_DELETE(self) -> None:
        self.server.rows.pop(self.path.rpartition("/")[2], None)
        self.send(b"{}")

    def describe(self, name: str) -> None:
        counts = dict.fromkeys(["total", "completed"], len(self.server.rows[name]))
        batch = {"id": name, "status": "completed", "output_file_id": name, "request_counts": counts}
        self.send(json.dumps(batch).encode())

    def send(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def batch_api(answer: bytes) -> Iterator[str]:
    """Gives the base URL of a provider whose batches give every row this reply."""
    with Account(answer) as account:
        process = multiprocessing.get_context("fork").Process(target=account.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{account.server_port}/v1"
        finally:
            process.kill()
